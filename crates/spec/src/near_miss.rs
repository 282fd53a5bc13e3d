//! Whether a name is another one, misspelt.

/// A shorter word is an abbreviation or an index, and its neighbours mean other things: `ctr`, `cvr`.
const SHORTEST_WORD: usize = 4;

/// The name in `present` that was most likely meant as `wanted`.
///
/// It differs in letter case, in separators, or by one typo. Siblings, such as `C1` and `C2` or
/// `pos_x` and `pos_y`, are no near miss. Pass only names that the model does not read.
pub fn near_miss<'a>(wanted: &str, present: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let ours = words(wanted);
    let mut mistyped = None;
    for name in present {
        if name == wanted {
            continue;
        }
        let theirs = words(name);
        if theirs.is_empty() || !numbers(&ours).eq(numbers(&theirs)) {
            continue;
        }
        if ours.iter().flatten().eq(theirs.iter().flatten()) {
            return Some(name);
        }
        if mistyped.is_none() && is_one_typo(&ours, &theirs) {
            mistyped = Some(name);
        }
    }
    mistyped
}

/// Lower-case letters, or digits.
type Word = Vec<char>;

/// `histItem_7d` has the words `hist`, `item`, `7` and `d`.
fn words(name: &str) -> Vec<Word> {
    let mut words: Vec<Word> = Vec::new();
    let mut previous = ' ';
    for letter in name.chars() {
        let goes_on = previous.is_alphanumeric()
            && previous.is_numeric() == letter.is_numeric()
            && !(previous.is_lowercase() && letter.is_uppercase());
        previous = letter;
        if !letter.is_alphanumeric() {
            continue;
        }
        match words.last_mut() {
            Some(word) if goes_on => word.extend(letter.to_lowercase()),
            _ => words.push(letter.to_lowercase().collect()),
        }
    }
    words
}

fn numbers(words: &[Word]) -> impl Iterator<Item = &Word> {
    words.iter().filter(|word| word[0].is_numeric())
}

/// Whether two neighbours are swapped, or one letter is added, left out or replaced.
fn is_one_typo(one: &[Word], other: &[Word]) -> bool {
    let length = |words: &[Word]| words.iter().map(Vec::len).sum::<usize>();
    let (shorter, longer) = if length(one) <= length(other) { (one, other) } else { (other, one) };
    if length(longer) > length(shorter) + 1 || length(longer) < 3 {
        return false;
    }
    let short = shorter.concat();
    let long = longer.concat();
    let at = short.iter().zip(&long).take_while(|(a, b)| a == b).count();
    let mut places =
        longer.iter().flat_map(|word| (0..word.len()).map(move |place| (word.len(), place)));
    let Some((word_length, place)) = places.nth(at) else { return false };
    // Another first letter mostly makes another short word: `age`, `page`; `date`, `rate`.
    if place == 0 && word_length <= SHORTEST_WORD {
        let is_doubled = at > 0 && short.len() < long.len() && long[at] == long[at - 1];
        if !is_doubled && !is_swap(&short[at..], &long[at..]) {
            return false;
        }
    }
    if short.len() < long.len() {
        long.len() >= SHORTEST_WORD && short[at..] == long[at + 1..]
    } else if short[at + 1..] == long[at + 1..] {
        word_length >= SHORTEST_WORD
    } else {
        is_swap(&short[at..], &long[at..])
    }
}

fn is_swap(one: &[char], other: &[char]) -> bool {
    matches!((one, other), ([a, b, rest @ ..], [c, d, more @ ..]) if a == d && b == c && rest == more)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_separators_and_one_typo_are_near() {
        for (wanted, present) in [
            ("user_id", "User_ID"),
            ("user_id", "userId"),
            ("user_id", "user-id"),
            ("user_id", "user_id "),
            ("user_id", "usr_id"),
            ("user_id", "user_ids"),
            ("user_id", "UsreId"),
            ("user_id", "user_di"),
            ("country", "countri"),
            ("country", "ountry"),
            ("item", "itme"),
            ("item", "itm"),
            ("age", "aeg"),
            ("C1", "c_1"),
            ("clicks_7d", "click_7d"),
            ("größe", "GRÖßE"),
        ] {
            assert_eq!(near_miss(wanted, ["label", present]), Some(present), "{wanted}");
            assert_eq!(near_miss(present, [wanted]), Some(wanted), "{present}");
        }
    }

    #[test]
    fn siblings_and_other_words_are_not() {
        for (wanted, present) in [
            ("C1", "C2"),
            ("C1", "C11"),
            ("C1", "I1"),
            ("feature_12", "feature_21"),
            ("f_1_1", "f_11"),
            ("price", "price2"),
            ("price", "price_x"),
            ("pos_x", "pos_y"),
            ("ctr_7d", "cvr_7d"),
            ("clicks_7d", "clicks_7h"),
            ("uid", "iid"),
            ("id", "uid"),
            ("age", "page"),
            ("date", "rate"),
            ("min_price", "max_price"),
            ("item", "item"),
            ("_", "-"),
            ("x", ""),
        ] {
            assert_eq!(near_miss(wanted, [present]), None, "{wanted} {present}");
            assert_eq!(near_miss(present, [wanted]), None, "{present} {wanted}");
        }
    }

    #[test]
    fn another_spelling_comes_before_a_typo() {
        assert_eq!(near_miss("item_id", ["item_ids", "ItemId"]), Some("ItemId"));
    }
}

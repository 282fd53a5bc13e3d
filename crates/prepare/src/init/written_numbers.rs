//! Strings that are numbers with something around them: `$4.50`, `12%`, a dash, a totals row.

use ahash::AHashSet;
use arrow_array::LargeStringArray;
use xdl_batch::id::padded_integer;
use xdl_data::Amount;

use super::words::{AMOUNTS, IDS, says};

/// Plain decimals with no more values than this may be versions, and do as well as ids.
const FEW_VALUES: usize = 16;
/// Whole numbers beside more different words than this are codes.
const MOST_WORDS: usize = 2;

pub(super) struct WrittenNumbers {
    pub numbers: Vec<Option<f64>>,
    /// Otherwise they are whole, and may still name things.
    pub are_amounts: bool,
    /// A value that training cannot read as a number.
    pub unreadable: Option<String>,
}

/// Such as `1,200`, `3,5 €` and `(4.00)`, whose reading depends on the country.
fn is_local_number(text: &str) -> bool {
    let digits = text.trim_matches(|letter| Amount::is_unit(letter) || " -()".contains(letter));
    let is_marked = digits.contains(',') || digits.len() < text.len();
    is_marked
        && digits.starts_with(|letter: char| letter.is_ascii_digit())
        && digits.chars().all(|letter| letter.is_ascii_digit() || ",. ".contains(letter))
}

/// A list of ids has no item such as the `050` of `1,050`.
fn has_thousands(text: &str) -> bool {
    let mut groups = text.split(',').skip(1);
    groups.clone().all(|group| group.len() == 3) && groups.any(|group| group.starts_with('0'))
}

/// How many of a column's strings are of each kind.
#[derive(Default)]
struct Counts {
    /// Numbers in any spelling. The next four counts are of some of these.
    numeric: usize,
    /// Numbers whose reading depends on the country.
    local: usize,
    units: usize,
    decimals: usize,
    thousands: usize,
    /// Strings that stand for no value.
    dashes: usize,
    others: usize,
}

impl WrittenNumbers {
    /// `None` if the strings are better taken as ids. `name` has the words of the column's name.
    pub fn of(name: &[String], texts: &LargeStringArray) -> Option<WrittenNumbers> {
        let mut numbers = Vec::new();
        let mut unreadable = None;
        let mut distinct = AHashSet::new();
        let mut words = AHashSet::new();
        let mut count = Counts::default();
        for text in texts.iter().map(|text| text.unwrap_or_default().trim()) {
            let amount = Amount::parse(text);
            numbers.push(if let Amount::Number(number) = amount { Some(number) } else { None });
            match amount {
                Amount::Absent => count.dashes += usize::from(!text.is_empty()),
                Amount::Number(_) if padded_integer(text).is_some() => return None,
                Amount::Invalid if !is_local_number(text) => {
                    count.others += 1;
                    words.insert(text);
                    unreadable = Some(text);
                }
                _ => {
                    count.numeric += 1;
                    distinct.insert(text);
                    count.units += usize::from(text.contains(Amount::is_unit));
                    count.decimals += usize::from(text.contains('.'));
                    count.thousands += usize::from(has_thousands(text));
                    if amount == Amount::Invalid {
                        count.local += 1;
                        unreadable = unreadable.or(Some(text));
                    }
                }
            }
        }
        let Counts { numeric, local, units, decimals, thousands, dashes, others } = count;
        if numeric == 0 || numeric < 9 * others {
            return None;
        }
        let is_named_amount = says(name, AMOUNTS);
        let may_be_amounts = is_named_amount || (!says(name, IDS) && distinct.len() > FEW_VALUES);
        let are_amounts = 10 * units > numeric
            || (may_be_amounts && (10 * decimals > numeric || 200 * thousands > numeric))
            || (is_named_amount && local > 0 && texts.iter().flatten().all(has_one_comma));
        let is_untidy = dashes > 0 || others > 0;
        let may_be_counts =
            local == 0 && words.len() <= MOST_WORDS && (is_named_amount || is_untidy);
        let unreadable = unreadable.map(str::to_owned);
        (are_amounts || may_be_counts).then_some(WrittenNumbers {
            numbers,
            are_amounts,
            unreadable,
        })
    }
}

fn has_one_comma(text: &str) -> bool {
    text.matches(',').count() <= 1
}

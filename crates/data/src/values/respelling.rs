//! Tells ids that are spelt in another way from ids that are merely new.
//!
//! Some ids are sought in a column. One that is not there may have a *twin* there, which differs only
//! in letter case, punctuation, leading zeros or a ".0"; or in that one of the two is the other's bare
//! number. Many twins mean that one side has changed its spelling, and that no id would find its row.

use ahash::AHashMap;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray};
use arrow_schema::DataType;

use super::convert::cast;

/// Fewer twins may be chance.
const FEWEST_TWINS: usize = 10;
/// Among the ids that are there in any spelling, the share of twins that shows a respelling. Padding
/// changes only the short numbers.
const TWIN_SHARE: f64 = 0.1;
/// The same for bare numbers, which meet by chance wherever two sources count from 1.
const NUMBER_SHARE: f64 = 0.9;
/// An id with this many letters and digits, such as a UUID, is the same however they are grouped.
const LONG_ID: usize = 16;
const MOST_SOUGHT: usize = 4096;

/// Writes what an id has in common with its twins: `SKU-007` and `sku7` give `sku7.`
fn write_plain(id: &str, plain: &mut String) {
    plain.clear();
    let characters = || id.strip_suffix(".0").unwrap_or(id).chars();
    let letters_and_digits = || characters().filter(|own| own.is_alphanumeric());
    if letters_and_digits().count() >= LONG_ID && characters().any(char::is_alphabetic) {
        return plain.extend(letters_and_digits().flat_map(char::to_lowercase));
    }
    let mut is_in_number = false;
    let mut has_digit = false;
    for character in characters().chain([' ']) {
        if character.is_ascii_digit() {
            is_in_number = true;
            has_digit |= character != '0';
            plain.extend(has_digit.then_some(character));
            continue;
        }
        plain.extend(is_in_number.then_some('.'));
        is_in_number = false;
        has_digit = false;
        if character.is_alphanumeric() {
            plain.extend(character.to_lowercase());
        }
    }
}

/// For a plain id of letters and then one number, that number.
fn number_after_letters(plain: &str) -> Option<&str> {
    let number = plain.trim_start_matches(char::is_alphabetic);
    let is_number = number.strip_suffix('.')?.bytes().all(|own| own.is_ascii_digit());
    (is_number && number.len() < plain.len()).then_some(number)
}

/// The type of a dictionary's values, and any other as it is.
pub fn plain_type(kind: &DataType) -> &DataType {
    match kind {
        DataType::Dictionary(_, kind) => kind,
        kind => kind,
    }
}

/// Only text and integers have a spelling.
fn texts(values: &ArrayRef) -> Option<LargeStringArray> {
    let kind = plain_type(values.data_type());
    let texts = (kind.is_string() || kind.is_integer()).then(|| cast(values, &DataType::LargeUtf8));
    Some(texts?.ok()?.as_string().clone())
}

#[derive(Default)]
struct Sought {
    id: String,
    is_found: bool,
    twin: Option<String>,
    /// A twin by the number alone.
    number_twin: Option<String>,
}

/// One id as it is sought, and as the column has it.
pub struct Respelling {
    pub sought: String,
    pub found: String,
}

/// A search for a sample of ids.
#[derive(Default)]
pub struct TwinSearch {
    sought: Vec<Sought>,
    is_of_text: bool,
    /// The places in `sought`: by the id, by its plain form, and by the number after its letters.
    by_id: AHashMap<String, usize>,
    by_plain: AHashMap<String, usize>,
    by_number: AHashMap<String, usize>,
    found: usize,
}

impl TwinSearch {
    pub fn new(sample: &ArrayRef) -> TwinSearch {
        let is_of_text = plain_type(sample.data_type()).is_string();
        let mut search = TwinSearch { is_of_text, ..TwinSearch::default() };
        let mut plain = String::new();
        for id in texts(sample).iter().flatten().flatten() {
            let place = search.sought.len();
            if place == MOST_SOUGHT {
                break;
            }
            if *search.by_id.entry(id.to_owned()).or_insert(place) != place {
                continue;
            }
            search.sought.push(Sought { id: id.to_owned(), ..Sought::default() });
            write_plain(id, &mut plain);
            search.by_plain.insert(plain.clone(), place);
            if let Some(number) = number_after_letters(&plain) {
                search.by_number.insert(number.to_owned(), place);
            }
        }
        search
    }

    /// Whether more values of this type could show a respelling. Integers have one spelling.
    pub fn needs(&self, kind: &DataType) -> bool {
        let has_text = self.is_of_text || plain_type(kind).is_string();
        has_text && self.sought.len() - self.found >= FEWEST_TWINS
    }

    /// Takes the column's next values.
    pub fn look_in(&mut self, values: &ArrayRef) {
        let mut plain = String::new();
        for id in texts(values).iter().flatten().flatten() {
            if let Some(&place) = self.by_id.get(id) {
                let was_found = std::mem::replace(&mut self.sought[place].is_found, true);
                self.found += usize::from(!was_found);
                continue;
            }
            write_plain(id, &mut plain);
            if let Some(&place) = self.by_plain.get(&plain) {
                self.sought[place].twin.get_or_insert_with(|| id.to_owned());
            }
            let by_number = match number_after_letters(&plain) {
                Some(number) => self.by_plain.get(number),
                None => self.by_number.get(&plain),
            };
            if let Some(&place) = by_number {
                self.sought[place].number_twin.get_or_insert_with(|| id.to_owned());
            }
        }
    }

    /// An example, if the column spells the ids in another way.
    pub fn respelling(&self) -> Option<Respelling> {
        self.example(|own| &own.twin, TWIN_SHARE)
            .or_else(|| self.example(|own| &own.number_twin, NUMBER_SHARE))
    }

    fn example(&self, twin: fn(&Sought) -> &Option<String>, share: f64) -> Option<Respelling> {
        let missing = self.sought.iter().filter(|own| !own.is_found);
        let twins: Vec<_> =
            missing.filter_map(|own| Some((&own.id, twin(own).as_ref()?))).collect();
        let least = (share * (twins.len() + self.found) as f64).max(FEWEST_TWINS as f64);
        let &(sought, found) = twins.first().filter(|_| twins.len() as f64 >= least)?;
        Some(Respelling { sought: sought.clone(), found: found.clone() })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::Arc;

    use arrow_array::{Int64Array, StringArray};
    use uuid::Uuid;
    use xdl_batch::id;

    use super::*;

    type Spell = fn(u64) -> String;

    fn ids(numbers: Range<u64>, spell: Spell) -> ArrayRef {
        Arc::new(StringArray::from_iter_values(numbers.map(spell)))
    }

    fn is_respelt(sought: &ArrayRef, blocks: &[ArrayRef]) -> bool {
        let mut search = TwinSearch::new(sought);
        for block in blocks {
            search.look_in(block);
        }
        search.respelling().is_some()
    }

    fn uuid(number: u64) -> Uuid {
        Uuid::from_u64_pair(id::hash(number), id::hash(!number))
    }

    #[test]
    fn each_spelling_of_the_same_ids_differs_from_all_others() {
        let numbers: &[Spell] = &[
            |number| format!("{number}"),
            |number| format!("{number:04}"),
            |number| format!("{number}.0"),
            |number| format!("sku-{number}"),
            |number| format!("SKU-{number}"),
            |number| format!("SKU-{number:05}"),
            |number| format!(" SKU{number}"),
        ];
        let uuids: &[Spell] = &[
            |number| uuid(number).to_string(),
            |number| uuid(number).simple().to_string(),
            |number| uuid(number).to_string().to_uppercase(),
        ];
        for spellings in [numbers, uuids] {
            for (one, &earlier) in spellings.iter().enumerate() {
                for (other, &now) in spellings.iter().enumerate() {
                    let found = is_respelt(&ids(0..3000, earlier), &[ids(100..4000, now)]);
                    assert_eq!(found, one != other, "{one} and then {other}");
                }
            }
        }
    }

    #[test]
    fn new_ids_are_no_respelling() {
        let cases: [[Spell; 2]; 4] = [
            [|number| format!("A{number}"), |number| format!("B{number}")],
            [|number| format!("mar26_{number}"), |number| format!("apr26_{number}")],
            [|number| format!("1-1{number}"), |number| format!("11-{number}")],
            [|number| format!("sku-{number}"), |number| format!("SKU-{}", number + 500)],
        ];
        for [earlier, now] in cases {
            assert!(!is_respelt(&ids(0..500, earlier), &[ids(0..500, now)]), "{}", now(1));
        }
    }

    #[test]
    fn ids_that_are_still_there_may_have_twins() {
        let integers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..200));
        let others = ids(0..5000, |number| format!("MKT-{number}"));
        assert!(!is_respelt(&integers, &[others.clone(), ids(50..200, |own| own.to_string())]));
        assert!(is_respelt(&integers, &[others]));
        assert!(!TwinSearch::new(&integers).needs(&DataType::Int32));
    }
}

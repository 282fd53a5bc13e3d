//! How a column's ids look, to tell ids that are spelt in another way from ids that are merely new.
//!
//! New ids are made of the same characters as the old ones. `SKU-7` after `sku-7`, `7` after `U7` and
//! `0007` after `7` are not, and none of them would find its stored row.

use ahash::AHashSet;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::convert::cast;

/// Fewer different ids say nothing of their style.
const FEWEST_IDS: usize = 20;
/// "Nearly all" is this many tenths, so that a `guest` among the ids changes nothing.
const NEARLY_ALL_TENTHS: usize = 9;

/// A bit for each ASCII character, with one for all digits.
type Characters = u128;

const DIGIT: Characters = 1 << b'0';
/// The other digits' bits are free for these.
const LEADING_ZERO: Characters = 1 << b'1';
const BEYOND_ASCII: Characters = 1 << b'2';

fn characters(id: &str) -> Characters {
    let bit = |byte: u8| match byte {
        b'0'..=b'9' => DIGIT,
        128.. => BEYOND_ASCII,
        _ => 1 << byte,
    };
    let is_padded =
        id.len() > 1 && id.starts_with('0') && id.bytes().all(|own| own.is_ascii_digit());
    id.bytes().map(bit).fold(if is_padded { LEADING_ZERO } else { 0 }, |all, own| all | own)
}

fn is_nearly_all(some: usize, all: usize) -> bool {
    10 * some >= NEARLY_ALL_TENTHS * all
}

/// The different ids of a sample.
pub struct IdStyle {
    ids: Vec<(String, Characters)>,
}

/// One id as it was spelt, and one as it is now.
pub struct Respelling {
    pub earlier: String,
    pub now: String,
}

impl IdStyle {
    /// Only text and integers have a style.
    pub fn of(values: &ArrayRef) -> IdStyle {
        let kind = match values.data_type() {
            DataType::Dictionary(_, kind) => kind,
            kind => kind,
        };
        let has_style = kind.is_string() || kind.is_integer();
        let Some(texts) = cast(values, &DataType::LargeUtf8).ok().filter(|_| has_style) else {
            return IdStyle { ids: Vec::new() };
        };
        let mut seen = AHashSet::new();
        let ids = texts.as_string::<i64>().iter().flatten().filter(|id| seen.insert(*id));
        IdStyle { ids: ids.map(|id| (id.to_owned(), characters(id))).collect() }
    }

    /// An example, if nearly every id has a character that no `earlier` one has, or lacks one that
    /// nearly all of those have.
    pub fn respelling_of(&self, earlier: &IdStyle) -> Option<Respelling> {
        if self.ids.len().min(earlier.ids.len()) < FEWEST_IDS {
            return None;
        }
        let mut known = 0;
        let mut usual = 0;
        for bit in (0..Characters::BITS).map(|place| 1 << place) {
            let count = earlier.ids.iter().filter(|(_, own)| own & bit != 0).count();
            if count > 0 {
                known |= bit;
            }
            if is_nearly_all(count, earlier.ids.len()) {
                usual |= bit;
            }
        }
        // Padded numbers lose their zeros as they grow.
        if self.has_width_of(earlier) {
            usual &= !LEADING_ZERO;
        }
        let is_foreign = |own: Characters| own & !known != 0 || usual & !own != 0;
        let foreign: Vec<_> = self.ids.iter().filter(|(_, own)| is_foreign(*own)).collect();
        if !is_nearly_all(foreign.len(), self.ids.len()) {
            return None;
        }
        let (typical, _) = earlier.ids.iter().find(|(_, own)| !is_foreign(*own))?;
        Some(Respelling { earlier: typical.clone(), now: foreign[0].0.clone() })
    }

    fn has_width_of(&self, earlier: &IdStyle) -> bool {
        let widths: AHashSet<_> = earlier.ids.iter().map(|(id, _)| id.len()).collect();
        let alike = self.ids.iter().filter(|(id, _)| widths.contains(&id.len())).count();
        is_nearly_all(alike, self.ids.len())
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

    fn style(numbers: Range<u64>, spell: Spell) -> IdStyle {
        let ids = numbers.map(spell).chain(["guest".into()]);
        IdStyle::of(&(Arc::new(StringArray::from_iter_values(ids)) as ArrayRef))
    }

    fn uuid(number: u64) -> Uuid {
        Uuid::from_u64_pair(id::hash(number), id::hash(!number))
    }

    #[test]
    fn each_spelling_differs_from_all_others_and_not_from_its_own_later_ids() {
        let spellings: [Spell; 9] = [
            |number| format!("{number}"),
            |number| format!("{number:08}"),
            |number| format!("{number}.0"),
            |number| format!("sku-{number}"),
            |number| format!("SKU-{number}"),
            |number| format!("SKU{number}"),
            |number| uuid(number).to_string(),
            |number| uuid(number).simple().to_string(),
            |number| uuid(number).to_string().to_uppercase(),
        ];
        for (one, earlier) in spellings.into_iter().enumerate() {
            for (other, now) in spellings.into_iter().enumerate() {
                let found = style(5000..5040, now).respelling_of(&style(0..300, earlier));
                // Decimal numbers could be among hexadecimal ones.
                if (one, other) != (7, 0) {
                    assert_eq!(found.is_some(), one != other, "{one} and then {other}");
                }
            }
        }
    }

    #[test]
    fn integers_are_their_text_and_padded_numbers_may_fill_their_width() {
        let integers = IdStyle::of(&(Arc::new(Int64Array::from_iter_values(0..50)) as ArrayRef));
        assert!(style(50..100, |number| format!("{number}")).respelling_of(&integers).is_none());
        let found = style(50..100, |number| format!("U{number}")).respelling_of(&integers).unwrap();
        assert_eq!((&*found.earlier, &*found.now), ("0", "U50"));

        let padded: Spell = |number| format!("{number:04}");
        assert!(style(1000..1050, padded).respelling_of(&style(0..1000, padded)).is_none());
        assert!(style(0..10, padded).respelling_of(&integers).is_none());
    }
}

//! One data page of a column of lists, which is written anew with its repeated rows empty.
//!
//! ```text
//! rows               [7 9 4]  [7 9 4]  [7 9 4]  [5]          [7 9 4]  []  []  [5]
//! repetition levels   0 1 1    0 1 1    0 1 1    0     ->     0 1 1   0   0    0
//! definition levels   3 3 3    3 3 3    3 3 3    3            3 3 3   1   1    3
//! values              7 9 4    7 9 4    7 9 4    5            7 9 4            5
//! ```
//!
//! Rows are compared on the bits of their levels and of their values or dictionary indices, so the
//! values' type does not matter, and a repeat is never decoded.

use std::ops::Range;

use parquet::basic::{Encoding, Repetition, Type};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::bits::Bits;

/// A larger page is left as it is, since a few bytes can stand for any number of levels.
const MOST_LEVELS: usize = 1 << 24;
const MOST_ROWS: usize = 1 << 20;

/// How a leaf column stores its lists.
#[derive(Clone, Copy)]
pub(super) struct ListLayout {
    /// The definition levels of a value and of an empty list.
    value_level: u64,
    empty_level: u64,
    /// The bits of a plain value. Strings have none, since each begins with its length.
    plain_width: Option<usize>,
}

impl ListLayout {
    /// `None` unless the leaf holds the items of one list for each row.
    pub fn of(leaf: &ColumnDescriptor) -> Option<ListLayout> {
        let value_level = u64::try_from(leaf.max_def_level()).ok()?;
        if leaf.max_rep_level() != 1 || value_level > 3 {
            return None;
        }
        let has_null_items = leaf.self_type().get_basic_info().repetition() == Repetition::OPTIONAL;
        let plain_width = match leaf.physical_type() {
            Type::INT32 | Type::FLOAT => Some(32),
            Type::INT64 | Type::DOUBLE => Some(64),
            Type::FIXED_LEN_BYTE_ARRAY => Some(8 * usize::try_from(leaf.type_length()).ok()?),
            Type::BYTE_ARRAY => None,
            Type::BOOLEAN | Type::INT96 => return None,
        };
        let empty_level = value_level.checked_sub(1 + u64::from(has_null_items))?;
        Some(ListLayout { value_level, empty_level, plain_width })
    }

    fn level_width(&self) -> usize {
        if self.value_level == 1 { 1 } else { 2 }
    }
}

/// The three parts of a data page.
struct Sections<'a> {
    repetitions: &'a [u8],
    definitions: &'a [u8],
    values: &'a [u8],
}

impl Sections<'_> {
    fn of(page: &Page) -> Option<Sections<'_>> {
        let mut rest = &page.buffer()[..];
        let mut levels = |length: Option<u32>| {
            let length = match length {
                Some(length) => length,
                None => u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?),
            };
            rest.split_off(..length as usize)
        };
        let (repetitions, definitions) = match page {
            Page::DataPage {
                rep_level_encoding: Encoding::RLE,
                def_level_encoding: Encoding::RLE,
                ..
            } => (levels(None)?, levels(None)?),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                (levels(Some(*rep_levels_byte_len))?, levels(Some(*def_levels_byte_len))?)
            }
            _ => return None,
        };
        Some(Sections { repetitions, definitions, values: rest })
    }
}

/// A place in a page: so many levels, and so many bits of values, come before it.
#[derive(Clone, Copy)]
struct Place {
    level: usize,
    value_bit: usize,
}

pub(super) struct ListPage {
    layout: ListLayout,
    encoding: Encoding,
    /// The bits of a dictionary index. Plain values have none.
    index_width: Option<usize>,
    repetitions: Bits,
    definitions: Bits,
    values: Bits,
    /// Where each row begins, and then the page's end. What comes before the first belongs to a row
    /// of the page before.
    starts: Vec<Place>,
}

impl ListPage {
    /// `None` for a page in another encoding, or a damaged one, which the decoder will report.
    pub fn parse(page: &Page, layout: ListLayout) -> Option<ListPage> {
        let levels = page.num_values() as usize;
        let encoding = page.encoding();
        let is_plain = encoding == Encoding::PLAIN;
        let is_indexed = matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
        if levels == 0 || levels > MOST_LEVELS || !(is_plain || is_indexed) {
            return None;
        }
        let sections = Sections::of(page)?;
        let level_width = layout.level_width();
        let repetitions = Bits::of_runs(sections.repetitions, 1, levels)?;
        if repetitions.count(0..levels, 0, 1) > MOST_ROWS {
            return None;
        }
        let definitions = Bits::of_runs(sections.definitions, level_width, levels)?;
        let mut index_width = None;
        if is_indexed {
            let width = usize::from(*sections.values.first()?);
            index_width = Some((1..=32).contains(&width).then_some(width)?);
        }

        let mut starts = Vec::new();
        let mut place = Place { level: 0, value_bit: 0 };
        for level in repetitions.zeros(levels).into_iter().chain([levels]) {
            let bits = place.level * level_width..level * level_width;
            let values = definitions.count(bits, layout.value_level, level_width);
            let value_bit = match index_width.or(layout.plain_width) {
                Some(width) => place.value_bit + values * width,
                None => 8 * after_strings(sections.values, place.value_bit / 8, values)?,
            };
            place = Place { level, value_bit };
            starts.push(place);
        }
        let values = match index_width {
            Some(width) => Bits::of_runs(&sections.values[1..], width, place.value_bit / width)?,
            None => Bits::of_bytes(sections.values.get(..place.value_bit / 8)?),
        };
        Some(ListPage { layout, encoding, index_width, repetitions, definitions, values, starts })
    }

    /// How many rows begin in it.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    fn definition_bits(&self, places: &Range<Place>) -> Range<usize> {
        let width = self.layout.level_width();
        places.start.level * width..places.end.level * width
    }

    /// Whether a row is known to equal the one before it. The last may go on in the next page.
    pub fn is_repeat(&self, row: usize) -> bool {
        if row == 0 || row + 1 == self.rows() {
            return false;
        }
        let before = self.starts[row - 1]..self.starts[row];
        let own = self.starts[row]..self.starts[row + 1];
        self.definitions.are_equal(self.definition_bits(&before), self.definition_bits(&own))
            && self.values.are_equal(value_bits(&before), value_bits(&own))
    }

    /// The page with an empty list in place of each of these rising ranges' rows.
    pub fn without(&self, emptied: &[Range<usize>]) -> Page {
        let level_width = self.layout.level_width();
        let mut repetitions = Bits::default();
        let mut definitions = Bits::default();
        let mut values = Bits::default();
        let mut next = Place { level: 0, value_bit: 0 };
        for rows in emptied.iter().chain([&(self.rows()..self.rows())]) {
            let kept = next..self.starts[rows.start];
            repetitions.extend(&self.repetitions, kept.start.level..kept.end.level);
            definitions.extend(&self.definitions, self.definition_bits(&kept));
            values.extend(&self.values, value_bits(&kept));
            for _ in rows.clone() {
                repetitions.push(0, 1);
                definitions.push(self.layout.empty_level, level_width);
            }
            next = self.starts[rows.end];
        }

        let mut bytes = Vec::new();
        write_levels(&repetitions, 1, &mut bytes);
        write_levels(&definitions, level_width, &mut bytes);
        if let Some(width) = self.index_width {
            bytes.push(width as u8);
            values.write_run(width, &mut bytes);
        } else {
            values.write(values.len() / 8, &mut bytes);
        }
        Page::DataPage {
            buf: bytes.into(),
            num_values: repetitions.len() as u32,
            encoding: self.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        }
    }
}

fn value_bits(places: &Range<Place>) -> Range<usize> {
    places.start.value_bit..places.end.value_bit
}

/// The byte after `count` plain strings that begin at `at`.
fn after_strings(bytes: &[u8], mut at: usize, count: usize) -> Option<usize> {
    for _ in 0..count {
        at += 4 + u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize;
    }
    Some(at)
}

/// Writes the levels' length in bytes, and then them.
fn write_levels(levels: &Bits, width: usize, out: &mut Vec<u8>) {
    let mut run = Vec::new();
    levels.write_run(width, &mut run);
    out.extend((run.len() as u32).to_le_bytes());
    out.extend(run);
}

//! Each field's own distinct ids in a batch, and which fields repeat enough for their part of the
//! first layer to be computed once for each id.
//!
//! The choice changes the order of sums, so it depends on the batch and the graph alone.

use std::cell::RefCell;
use std::ops::Range;

use xdl_graph::Graph;
use xdl_graph::passes::{SplittableField, splittable_fields};
use xdl_kernels::{Bags, Isa, Matrix, Pool, Pooling, View};

use crate::inputs::Inputs;

/// The place of a row that has no id.
const NO_ID: u32 = u32::MAX;

// Times are counted in tenths of a multiply-add for each unit of the layer.
/// The three products of one column of an embedding, for one row.
const FOR_EACH_ROW: usize = 30;
/// The same for one distinct id. They are slower, since they are narrow and skip no zeros.
const FOR_EACH_ID: usize = 36;
/// Adding an id's product to a row, and the row's gradient to the id's.
const GATHERING: usize = 80;
/// What a row pays for the layer being split at all.
const SPLITTING: usize = 200;
/// More products than these would not stay in any cache.
const MOST_PRODUCT_FLOATS: usize = 1 << 22;

thread_local! {
    /// For each slot of a table, its place among one field's ids. All are `NO_ID` between uses.
    static PLACES: RefCell<Vec<u32>> = RefCell::default();
}

/// One sparse feature in one batch.
#[derive(Default)]
pub(crate) struct FieldIds {
    /// Its distinct ids as slots of its table: those that repeat, and then the lone ones, each in
    /// order of appearance.
    pub slots: Vec<u32>,
    /// How many of them repeat.
    pub repeated: usize,
    /// For each row, the place of its id in `slots`.
    pub places: Vec<u32>,
    /// The rows, sorted by the place of their id.
    pub rows: Vec<u32>,
    /// For each id, where its rows start, and then where the last one's end.
    pub bounds: Vec<u32>,
}

pub(crate) struct Fields {
    candidates: Vec<SplittableField>,
    /// For each candidate.
    ids: Vec<FieldIds>,
}

impl FieldIds {
    /// Returns the places of the lone ids that these rows have, and lists the rows that have one,
    /// counted from the first.
    pub fn lone_in(&self, rows: Range<usize>, lone_rows: &mut Vec<usize>) -> Range<usize> {
        let places = &self.places[rows];
        lone_rows.resize(places.len(), 0);
        let mut count = 0;
        for (row, &place) in places.iter().enumerate() {
            lone_rows[count] = row;
            count += usize::from((self.repeated..self.slots.len()).contains(&(place as usize)));
        }
        lone_rows.truncate(count);
        let first = lone_rows.first().map_or(0, |&row| places[row] as usize);
        first..first + count
    }

    /// Copies the embeddings of the ids at these places out of their table's rows.
    pub fn gather(&self, isa: Isa, places: Range<usize>, table_rows: View, out: &mut Matrix) {
        out.resize(places.len(), table_rows.ncols());
        let bags = Bags { bounds: None, slots: Some(&self.slots[places]), weights: &[] };
        isa.pool(Pooling::Sum, bags, table_rows, out.view_mut());
    }

    /// Fills itself, and returns the time that it would save, if any.
    fn find(&mut self, inputs: Inputs, feature: usize, table: usize, dim: usize) -> Option<usize> {
        let sparse = &inputs.batch.sparse[feature];
        let lengths = || sparse.segments.windows(2).map(|pair| pair[1] - pair[0]);
        let is_plain = sparse.values.is_empty() && lengths().max() <= Some(1);
        if inputs.is_shared(feature) || !is_plain {
            return None;
        }
        let slots = &inputs.unique.slots[feature];
        self.find_places(&sparse.segments, slots, inputs.rows[table].len() / dim);
        let plain = inputs.batch.rows * dim * FOR_EACH_ROW;
        let saved =
            plain.checked_sub(self.slots.len() * dim * FOR_EACH_ID + slots.len() * GATHERING)?;
        self.put_repeated_first();
        self.sort_rows();
        Some(saved)
    }

    fn find_places(&mut self, segments: &[u32], slots: &[u32], table_ids: usize) {
        // It has room for one id more, so that each can be written before it is known to be new.
        self.slots.resize(slots.len() + 1, 0);
        let mut count = 0;
        PLACES.with_borrow_mut(|places| {
            places.resize(table_ids.max(places.len()), NO_ID);
            self.places.clear();
            self.places.extend(segments.windows(2).map(|pair| {
                if pair[0] == pair[1] {
                    return NO_ID;
                }
                let slot = slots[pair[0] as usize];
                let place = places[slot as usize].min(count);
                places[slot as usize] = place;
                self.slots[count as usize] = slot;
                count += u32::from(place == count);
                place
            }));
            self.slots.truncate(count as usize);
            for &slot in &self.slots {
                places[slot as usize] = NO_ID;
            }
        });
    }

    /// Also leaves each id's count in `bounds`, after a zero.
    fn put_repeated_first(&mut self) {
        let mut counts = vec![0; self.slots.len()];
        for &place in self.places.iter().filter(|&&place| place != NO_ID) {
            counts[place as usize] += 1;
        }
        self.repeated = counts.iter().filter(|&&count| count > 1).count();
        self.bounds.resize(counts.len() + 1, 0);
        // The next place for an id that repeats, and for a lone one.
        let mut next = [0, self.repeated as u32];
        let mut new_places = self.slots.clone();
        for (entry, count) in new_places.iter_mut().zip(counts) {
            let next = &mut next[usize::from(count == 1)];
            self.slots[*next as usize] = *entry;
            self.bounds[*next as usize + 1] = count;
            *entry = *next;
            *next += 1;
        }
        for place in self.places.iter_mut().filter(|place| **place != NO_ID) {
            *place = new_places[*place as usize];
        }
    }

    /// A counting sort.
    fn sort_rows(&mut self) {
        // Each id's count becomes its start, and then moves up to its end.
        let mut total = 0;
        let ends = &mut self.bounds[1..];
        for end in ends.iter_mut() {
            total += std::mem::replace(end, total);
        }
        self.rows.resize(total as usize, 0);
        for (row, &place) in self.places.iter().enumerate().filter(|(_, place)| **place != NO_ID) {
            let end = &mut ends[place as usize];
            self.rows[*end as usize] = row as u32;
            *end += 1;
        }
    }
}

impl Fields {
    pub fn new(graph: &Graph) -> Fields {
        let candidates = splittable_fields(graph);
        Fields { ids: candidates.iter().map(|_| FieldIds::default()).collect(), candidates }
    }

    /// Returns for each sparse feature whether to multiply it once for each distinct id.
    pub fn choose(&mut self, pool: &Pool, graph: &Graph, inputs: Inputs) -> Vec<bool> {
        let savings = pool.map(self.candidates.iter().zip(&mut self.ids), |(candidate, ids)| {
            ids.find(inputs, candidate.feature, candidate.table, graph.tables[candidate.table].dim)
        });
        let mut paying: Vec<_> = (0..savings.len()).filter(|&at| savings[at].is_some()).collect();
        paying.sort_by_key(|&at| self.ids[at].slots.len());

        let mut per_id = vec![false; inputs.batch.sparse.len()];
        let mut floats = 0;
        let mut saved = 0;
        for at in paying {
            floats += self.ids[at].repeated * self.candidates[at].units;
            if floats > MOST_PRODUCT_FLOATS {
                break;
            }
            per_id[self.candidates[at].feature] = true;
            saved += savings[at].unwrap_or(0);
        }
        if saved < inputs.batch.rows * SPLITTING {
            per_id.fill(false);
        }
        per_id
    }

    /// The ids of a feature that the last call of [`Fields::choose`] has chosen.
    pub fn of(&self, feature: usize) -> &FieldIds {
        let at = self.candidates.binary_search_by_key(&feature, |candidate| candidate.feature);
        &self.ids[at.expect("a chosen feature")]
    }
}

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
/// What a field pays in each layer, for all of its units together: once, and for each row.
const FOR_EACH_LAYER: usize = 4_000_000;
const FOR_EACH_LAYER_AND_ROW: usize = 7_000;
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
    fn find(&mut self, inputs: Inputs, field: SplittableField, dim: usize) -> Option<usize> {
        if !has_single_ids(inputs, field.feature) {
            return None;
        }
        let gathering = inputs.unique.slots[field.feature].len() * GATHERING;
        let most = most_saved(field, inputs.batch.rows, dim).checked_sub(gathering)?;
        self.find_places(inputs, field, dim);
        let saved = most.checked_sub(self.slots.len() * dim * FOR_EACH_ID)?;
        self.put_repeated_first();
        self.sort_rows();
        Some(saved)
    }

    fn find_places(&mut self, inputs: Inputs, field: SplittableField, dim: usize) {
        let segments = &inputs.batch.sparse[field.feature].segments;
        let slots = &inputs.unique.slots[field.feature];
        let table_ids = inputs.rows[field.table].len() / dim;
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

/// Whether each row has at most one id of its own in the feature, with no weight.
fn has_single_ids(inputs: Inputs, feature: usize) -> bool {
    let sparse = &inputs.batch.sparse[feature];
    let lengths = sparse.segments.windows(2).map(|pair| pair[1] - pair[0]);
    !inputs.is_shared(feature) && sparse.values.is_empty() && lengths.max() <= Some(1)
}

/// What a field would save if its ids cost nothing.
fn most_saved(field: SplittableField, rows: usize, dim: usize) -> usize {
    let overhead = field.layers * (FOR_EACH_LAYER + rows * FOR_EACH_LAYER_AND_ROW) / field.units;
    (rows * dim * FOR_EACH_ROW).saturating_sub(overhead)
}

impl Fields {
    pub fn new(graph: &Graph) -> Fields {
        let candidates = splittable_fields(graph);
        Fields { ids: candidates.iter().map(|_| FieldIds::default()).collect(), candidates }
    }

    /// Returns for each sparse feature whether to multiply it once for each distinct id.
    pub fn choose(&mut self, pool: &Pool, graph: &Graph, inputs: Inputs) -> Vec<bool> {
        let rows = inputs.batch.rows;
        let dim = |field: &SplittableField| graph.tables[field.table].dim;
        let mut per_id = vec![false; inputs.batch.sparse.len()];
        let at_best = |field: &SplittableField| {
            most_saved(*field, rows, dim(field)).saturating_sub(rows * GATHERING)
        };
        if self.candidates.iter().map(at_best).sum::<usize>() < rows * SPLITTING {
            return per_id;
        }
        let fields = self.candidates.iter().zip(&mut self.ids);
        let savings = pool.map(fields, |(field, ids)| ids.find(inputs, *field, dim(field)));
        let mut paying: Vec<_> = (0..savings.len()).filter(|&at| savings[at].is_some()).collect();
        paying.sort_by_key(|&at| self.ids[at].slots.len());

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
        if saved < rows * SPLITTING {
            per_id.fill(false);
        }
        per_id
    }

    /// Prepares every field that could be multiplied by id, whether or not that pays.
    #[cfg(test)]
    pub fn choose_all(&mut self, graph: &Graph, inputs: Inputs) {
        for (field, ids) in self.candidates.iter().zip(&mut self.ids) {
            if has_single_ids(inputs, field.feature) {
                ids.find_places(inputs, *field, graph.tables[field.table].dim);
                ids.put_repeated_first();
                ids.sort_rows();
            }
        }
    }

    /// The ids of a feature that the last call of [`Fields::choose`] has chosen.
    pub fn of(&self, feature: usize) -> &FieldIds {
        let at = self.candidates.binary_search_by_key(&feature, |candidate| candidate.feature);
        &self.ids[at.expect("a chosen feature")]
    }
}

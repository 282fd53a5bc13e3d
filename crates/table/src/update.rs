//! Trains rows. [`PartitionRange::update`] first finds all of its rows, and then runs the optimiser
//! on each while the next ones are fetched.

use xdl_batch::{Precision, id};
use xdl_kernels::Isa;
use xdl_optim::Update;

use crate::index::RowMetadata;
use crate::range::Target;
use crate::{Bookmark, Full, PartitionRange};

/// What one step has for some ids, which are distinct.
#[derive(Clone, Copy, Default)]
pub struct RowGradients<'a> {
    pub ids: &'a [u64],
    /// It is `[ids, dim]`.
    pub gradients: &'a [f32],
    /// Each id's occurrences, if the bounds count them.
    pub counts: &'a [u32],
    /// What a read of the same ids left, if there was one. They change only the speed.
    pub bookmarks: &'a [Bookmark],
}

impl PartitionRange<'_> {
    /// Takes the table's next step, after which the caller adds one to [`Table::step`](crate::Table).
    /// An id with no row first gets its initial one, once it has been admitted.
    ///
    /// A penalty on the whole table is lazy: a row pays for all steps since its last update when its
    /// next one comes, and a new row for all steps so far.
    pub fn update(&mut self, isa: Isa, step: RowGradients, update: &Update) -> Result<(), Full> {
        assert_eq!(step.gradients.len(), step.ids.len() * self.rows.dim);
        let mut idle_steps = vec![0; if self.rows.l2 > 0.0 { step.ids.len() } else { 0 }];
        let targets = isa.vectorize(
            #[inline(always)]
            || self.find_trained_rows(step, &mut idle_steps),
        )?;
        isa.vectorize(
            #[inline(always)]
            || self.optimize(&targets, step, &idle_steps, *update),
        );
        self.step += 1;
        self.trim(true)
    }

    /// Brings each id's entry up to date, and finds or makes its row. `idle_steps`, unless it is
    /// empty, gets the steps since each id's last update.
    #[inline(always)]
    fn find_trained_rows(
        &mut self,
        RowGradients { ids, counts, bookmarks, .. }: RowGradients,
        idle_steps: &mut [u32],
    ) -> Result<Vec<Target>, Full> {
        let rows = self.rows;
        let edition = rows.edition.get();
        let own = self.partitions();
        let mut targets = vec![Target::NONE; ids.len()];
        let mut unknown = vec![0; ids.len()];
        let mut unknowns = 0;
        // New ids come at random, so this loop is written with no branch on them.
        for (at, (&id, target)) in ids.iter().zip(&mut targets).enumerate() {
            let bookmark = bookmarks.get(at).copied().unwrap_or_default();
            let is_known = bookmark.holds(id, edition) & own.contains(&id::partition(id));
            target.row = rows.slab.row(bookmark.slot);
            unknown[unknowns] = at;
            unknowns += usize::from(!is_known);
        }

        let step = self.step;
        let now = RowMetadata::seen_at(step + 1);
        let admit_after = rows.bounds.admit_after.unwrap_or(0);
        self.find_rows(
            ids,
            &unknown[..unknowns],
            &mut targets,
            #[inline(always)]
            |partition, at, entry| {
                if rows.metadata_words == 0 {
                    return true;
                }
                if rows.has_expired(entry.metadata, step) {
                    partition.free_row(entry);
                    entry.metadata.count = 0;
                }
                let metadata = &mut entry.metadata;
                let is_lasting = metadata.is_lasting();
                if let Some(idle) = idle_steps.get_mut(at) {
                    *idle = if is_lasting { 1 } else { now.wrapping_sub(metadata.seen) };
                }
                let occurrences = counts.get(at).copied().unwrap_or(1);
                metadata.count = metadata.count.saturating_add(occurrences);
                if !is_lasting {
                    metadata.seen = now;
                }
                entry.slot.is_some() || metadata.count >= admit_after
            },
        )?;
        Ok(targets)
    }

    /// Has the optimiser move each row's weights and their state.
    #[inline(always)]
    fn optimize(
        &mut self,
        targets: &[Target],
        RowGradients { ids, gradients, .. }: RowGradients,
        idle_steps: &[u32],
        update: Update,
    ) {
        let rows = self.rows;
        let dim = rows.dim;
        let words = rows.precision.words(dim);
        let rounding = rows.initializer.random.fork(!self.step);
        // A 16-bit row is updated in an `f32` copy, and rounded back.
        let is_half = rows.precision != Precision::F32;
        let mut f32_copy = vec![0.0; if is_half { dim + rows.initial_state.len() } else { 0 }];
        let f32_copy = &mut f32_copy[..];
        self.fill_rows(
            targets,
            #[inline(always)]
            move |at, row, is_new| {
                if is_half && !is_new {
                    rows.precision.unpack(&row[..words], &mut f32_copy[..dim]);
                    f32_copy[dim..].copy_from_slice(&row[words..]);
                }
                let weights_and_state = if is_half { &mut *f32_copy } else { &mut *row };
                if is_new {
                    rows.initializer.fill(ids[at], &mut weights_and_state[..dim]);
                    weights_and_state[dim..].copy_from_slice(&rows.initial_state);
                }
                update.apply(weights_and_state, &gradients[at * dim..][..dim]);
                if let Some(&idle) = idle_steps.get(at) {
                    update.shrink(weights_and_state, dim, rows.l2, idle);
                }
                if is_half {
                    let (weights, state) = f32_copy.split_at_mut(dim);
                    Precision::halve_at_random(weights, rounding.fork(ids[at]), &mut row[..words]);
                    row[words..].copy_from_slice(state);
                }
            },
        );
    }
}

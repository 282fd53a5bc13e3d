//! Copies the weights of a batch of ids out of a table.

use xdl_batch::{Precision, id};
use xdl_kernels::Isa;

use crate::bookmark::Edition;
use crate::partition::{GROUP, hashes};
use crate::{Bookmark, Table};

/// What an id with no row reads as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    /// Its initial value, if its next update would give it a row in any case, and otherwise zeros.
    Initial,
    Zeros,
    /// Zeros, but for a NaN in front, which no row holds. It tells the reader that the id is unseen.
    Marked,
}

impl Absent {
    /// Fills the row of an id that has no initial value.
    #[inline(always)]
    pub fn fill(self, row: &mut [f32]) {
        row.fill(0.0);
        if self == Absent::Marked {
            row[0] = f32::NAN;
        }
    }
}

/// What the index says of one id.
#[derive(Clone, Copy)]
struct Found {
    /// It is null if the id has no row.
    row: *const f32,
    has_entry: bool,
}

const NO_ENTRY: Found = Found { row: std::ptr::null(), has_entry: false };

impl Table {
    /// Copies each id's weights into `out`, which is `[ids, dim]`.
    pub fn read(&self, isa: Isa, ids: &[u64], absent: Absent, out: &mut [f32]) {
        self.read_and_bookmark(isa, ids, absent, out, &mut []);
    }

    /// Also leaves a bookmark for each id, as far as `bookmarks` reaches, which speeds up its update.
    pub fn read_and_bookmark(
        &self,
        isa: Isa,
        ids: &[u64],
        absent: Absent,
        out: &mut [f32],
        bookmarks: &mut [Bookmark],
    ) {
        let rows = &self.rows;
        let is_initial = absent == Absent::Initial
            && rows.optimizer.is_some()
            && rows.bounds.admit_after.is_none();
        self.copy_rows(
            isa,
            ids,
            out,
            bookmarks,
            #[inline(always)]
            |at, _, out| {
                if is_initial { rows.initializer.fill(ids[at], out) } else { absent.fill(out) }
            },
        )
    }

    /// Copies the weights of the ids that have a row. For each other, `lacking` gets its position,
    /// whether it has an entry, and its part of `out`.
    #[inline(always)]
    pub fn look_up(
        &self,
        isa: Isa,
        ids: &[u64],
        out: &mut [f32],
        lacking: impl FnMut(usize, bool, &mut [f32]),
    ) {
        self.copy_rows(isa, ids, out, &mut [], lacking)
    }

    #[inline(always)]
    fn copy_rows(
        &self,
        isa: Isa,
        ids: &[u64],
        out: &mut [f32],
        bookmarks: &mut [Bookmark],
        mut lacking: impl FnMut(usize, bool, &mut [f32]),
    ) {
        let dim = self.rows.dim;
        let precision = self.rows.precision;
        let words = precision.words(dim);
        assert_eq!(out.len(), ids.len() * dim);
        let mut bookmarks = bookmarks.chunks_mut(GROUP);
        let groups = ids.chunks(GROUP).zip(out.chunks_mut(GROUP * dim));
        isa.vectorize(
            #[inline(always)]
            || {
                for (group, (ids, out)) in groups.enumerate() {
                    let found = self.find_group(ids, bookmarks.next().unwrap_or_default());
                    for (at, (found, out)) in found.iter().zip(out.chunks_mut(dim)).enumerate() {
                        if found.row.is_null() {
                            lacking(group * GROUP + at, found.has_entry, out);
                            continue;
                        }
                        // SAFETY: the row is from an index, and `&self` excludes writers.
                        let weights = unsafe { std::slice::from_raw_parts(found.row, words) };
                        if precision == Precision::F32 {
                            copy_row(weights, out);
                        } else {
                            precision.unpack(weights, out);
                        }
                    }
                }
            },
        )
    }

    /// Looks up a group of ids, and asks for their weights.
    #[inline(always)]
    fn find_group(&self, ids: &[u64], bookmarks: &mut [Bookmark]) -> [Found; GROUP] {
        let rows = &self.rows;
        let fetch = rows.fetch(rows.precision.words(rows.dim));
        let has_metadata = rows.metadata_words > 0;
        // Every update changes an entry's metadata.
        let edition = if has_metadata { Edition::NONE } else { rows.edition.get() };
        let hashes = hashes(0, &self.partitions, ids.iter().copied(), false);
        let mut found = [NO_ENTRY; GROUP];
        for (at, ((found, &hash), &id)) in found.iter_mut().zip(&hashes).zip(ids).enumerate() {
            let partition = &self.partitions[id::partition_of_hash(hash)];
            let index = &partition.index;
            let Some(place) = index.find(id, hash) else { continue };
            if has_metadata && rows.has_expired(index.metadata(place), self.step) {
                continue;
            }
            found.has_entry = true;
            let Some(slot) = index.slot(place) else { continue };
            found.row = rows.slab.row(slot);
            fetch.row(found.row);
            if let Some(bookmark) = bookmarks.get_mut(at) {
                let is_settled = index.is_settled(place, partition.parity, rows.saves_increments);
                let edition = if is_settled { edition } else { Edition::NONE };
                *bookmark = Bookmark { id, slot, edition };
            }
        }
        found
    }
}

/// Copies a short row as its two ends, which may overlap. A call of `memcpy` would take longer.
#[inline(always)]
fn copy_row(from: &[f32], to: &mut [f32]) {
    #[inline(always)]
    fn ends<const N: usize>(from: &[f32], to: &mut [f32]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    match from.len() {
        1..=2 => ends::<1>(from, to),
        4..=7 => ends::<4>(from, to),
        8..=16 => ends::<8>(from, to),
        _ => to.copy_from_slice(from),
    }
}

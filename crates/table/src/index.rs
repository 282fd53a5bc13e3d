//! One partition's map from id to entry: open addressing over buckets of one cache line.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use xdl_batch::id::{self, PARTITIONS};

use crate::Full;
use crate::pages::{Pages, Zeroable};

const ENTRIES: usize = 5;

/// `rowless`, `changed` and `parity` have a bit for each entry. A save sets the last two beside
/// readers.
#[derive(Default)]
#[repr(C, align(64))]
struct Bucket {
    ids: [u64; ENTRIES],
    slots: [u32; ENTRIES],
    /// With a count there is no reserved id. A search ends at the first bucket that is not full.
    len: u8,
    rowless: u8,
    changed: AtomicU8,
    parity: AtomicU8,
}

// SAFETY: numbers only.
unsafe impl Zeroable for Bucket {}

/// What a bounded table knows of an id.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RowMetadata {
    /// The last step that trained on it, modulo 2^32, or [`RowMetadata::LASTING`].
    pub seen: u32,
    /// Its occurrences in training.
    pub count: u32,
}

impl RowMetadata {
    /// In place of a step: the row never expires, and is the last to be evicted.
    pub const LASTING: u32 = u32::MAX;

    pub fn is_lasting(self) -> bool {
        self.seen == RowMetadata::LASTING
    }

    /// What `seen` is for an id that is trained on at this step.
    #[inline(always)]
    pub fn seen_at(step: u64) -> u32 {
        (step as u32).min(RowMetadata::LASTING - 1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Entry {
    pub id: u64,
    pub slot: Option<u32>,
    pub metadata: RowMetadata,
    /// Whether it has changed since the last snapshot.
    pub is_changed: bool,
    /// It differs from the partition's until the save of the last snapshot has visited the entry.
    pub parity: bool,
}

/// Where an entry is, until the next insertion or removal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    bucket: u32,
    entry: u32,
}

#[derive(Default)]
pub(crate) struct Index {
    buckets: Pages<Bucket>,
    /// Beside the buckets and not in the rows, so that looking for old ids reads in sequence.
    metadata: Pages<u32>,
    /// How many fields of a [`RowMetadata`] are kept.
    metadata_words: u8,
    len: u32,
}

#[inline(always)]
fn with_bit(bits: u8, at: u32, is_set: bool) -> u8 {
    bits & !(1 << at) | u8::from(is_set) << at
}

#[inline(always)]
fn holds(buckets: usize, ids: usize) -> bool {
    ids * 20 <= buckets * ENTRIES * 17
}

/// Small steps keep the index under 21 bytes a row. Partitions fill at the same pace, so each has
/// its own factor, from 1.25 to 1.375, and they do not all grow in the same step.
fn grown(buckets: usize, partition: usize) -> usize {
    buckets + 2 + buckets * (2 * PARTITIONS + partition) / (8 * PARTITIONS)
}

impl Index {
    pub const SIZED_BYTES_A_ROW: usize = size_of::<Bucket>() / (ENTRIES - 1);

    pub fn new(metadata_words: usize) -> Index {
        Index { metadata_words: metadata_words as u8, ..Index::default() }
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn buckets(&self) -> usize {
        self.buckets.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.buckets) + size_of_val(&*self.metadata)
    }

    /// Scales the hash's low half onto the buckets. That allows any number of them, and keeps
    /// their order when it changes, so that growing reads and writes in sequence.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    #[inline(always)]
    fn metadata_start(&self, Place { bucket, entry }: Place) -> usize {
        (bucket as usize * ENTRIES + entry as usize) * usize::from(self.metadata_words)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        let home = self.home(hash);
        xdl_kernels::prefetch(self.buckets.as_ptr().wrapping_add(home));
        if self.metadata_words > 0 {
            let middle = self.metadata_start(Place { bucket: home as u32, entry: 2 });
            xdl_kernels::prefetch(self.metadata.as_ptr().wrapping_add(middle));
        }
    }

    #[inline(always)]
    pub fn find(&self, id: u64, hash: u64) -> Option<Place> {
        let mut at = self.home(hash);
        loop {
            let bucket = self.buckets.get(at)?;
            let mut equal = 0u32;
            for entry in 0..ENTRIES {
                equal |= u32::from(bucket.ids[entry] == id) << entry;
            }
            let entry = equal.trailing_zeros();
            if entry < u32::from(bucket.len) {
                return Some(Place { bucket: at as u32, entry });
            } else if usize::from(bucket.len) < ENTRIES {
                return None;
            }
            at = self.after(at);
        }
    }

    #[inline(always)]
    pub fn slot(&self, Place { bucket, entry }: Place) -> Option<u32> {
        let bucket = &self.buckets[bucket as usize];
        (bucket.rowless >> entry & 1 == 0).then_some(bucket.slots[entry as usize])
    }

    #[inline(always)]
    pub fn metadata(&self, place: Place) -> RowMetadata {
        let word = |at| {
            if at < usize::from(self.metadata_words) {
                self.metadata[self.metadata_start(place) + at]
            } else {
                0
            }
        };
        RowMetadata { seen: word(0), count: word(1) }
    }

    #[inline(always)]
    pub fn get(&self, place: Place) -> Entry {
        let bucket = &self.buckets[place.bucket as usize];
        let at = place.entry;
        Entry {
            id: bucket.ids[at as usize],
            slot: self.slot(place),
            metadata: self.metadata(place),
            is_changed: bucket.changed.load(Relaxed) >> at & 1 == 1,
            parity: bucket.parity.load(Relaxed) >> at & 1 == 1,
        }
    }

    /// Whether a change to an entry's row is nothing to a save until the next snapshot: the entry has
    /// `parity` and, if changes `are_tracked`, counts as changed already.
    #[inline(always)]
    pub fn is_settled(&self, place: Place, parity: bool, are_tracked: bool) -> bool {
        let bucket = &self.buckets[place.bucket as usize];
        let visited = bucket.parity.load(Acquire) ^ u8::from(parity).wrapping_sub(1);
        let noted = bucket.changed.load(Relaxed) | u8::from(are_tracked).wrapping_sub(1);
        (visited & noted) >> place.entry & 1 == 1
    }

    #[inline(always)]
    pub fn set(&mut self, place: Place, entry: Entry) {
        let start = self.metadata_start(place);
        let bucket = &mut self.buckets[place.bucket as usize];
        let at = place.entry;
        bucket.ids[at as usize] = entry.id;
        bucket.slots[at as usize] = entry.slot.unwrap_or(0);
        bucket.rowless = with_bit(bucket.rowless, at, entry.slot.is_none());
        for (bits, is_set) in
            [(&mut bucket.changed, entry.is_changed), (&mut bucket.parity, entry.parity)]
        {
            *bits.get_mut() = with_bit(*bits.get_mut(), at, is_set);
        }
        if self.metadata_words > 0 {
            self.metadata[start] = entry.metadata.seen;
        }
        if self.metadata_words > 1 {
            self.metadata[start + 1] = entry.metadata.count;
        }
    }

    /// Gives all of a bucket's entries `parity`, and takes those that lacked it for unchanged.
    /// Returns the places of those, and of the changed among them. One thread at a time may call it.
    #[inline(always)]
    pub fn visit(&self, at: usize, parity: bool) -> [Places; 2] {
        let bucket = &self.buckets[at];
        let wanted = 0u8.wrapping_sub(parity.into());
        let due = (bucket.parity.load(Relaxed) ^ wanted) & ((1 << bucket.len) - 1);
        let changed = bucket.changed.load(Relaxed);
        // In this order, a reader that sees the new parity also sees the entry as unchanged.
        bucket.changed.store(changed & !due, Relaxed);
        bucket.parity.store(wanted, Release);
        [due, due & changed].map(|bits| Places { bucket: at as u32, bits })
    }

    /// Adds an id that is not there yet.
    #[inline(always)]
    pub fn insert(&mut self, hash: u64, entry: Entry) -> Result<(), Full> {
        if !holds(self.buckets.len(), self.len() + 1) {
            self.resize(grown(self.buckets.len(), id::partition_of_hash(hash)))?;
        }
        self.len = self.len.checked_add(1).ok_or(Full)?;
        self.place(hash, entry);
        Ok(())
    }

    #[inline(always)]
    fn place(&mut self, hash: u64, entry: Entry) {
        let mut at = self.home(hash);
        while usize::from(self.buckets[at].len) == ENTRIES {
            at = self.after(at);
        }
        self.append(at, entry);
    }

    #[inline(always)]
    fn append(&mut self, bucket: usize, entry: Entry) {
        let place = Place { bucket: bucket as u32, entry: self.buckets[bucket].len.into() };
        self.buckets[bucket].len += 1;
        self.set(place, entry);
    }

    /// Takes an entry out of its bucket, and returns whether that was full.
    fn unlink(&mut self, place: Place) -> bool {
        let len = &mut self.buckets[place.bucket as usize].len;
        *len -= 1;
        let last = Place { entry: (*len).into(), ..place };
        self.set(place, self.get(last));
        last.entry as usize + 1 == ENTRIES
    }

    /// Entries that had spilt past the gap move back into it, so no tombstone slows a later search.
    pub fn remove(&mut self, place: Place) {
        self.len -= 1;
        let mut gap = place.bucket as usize;
        let mut at = place.bucket as usize;
        let mut may_spill = self.unlink(place);
        let buckets = self.buckets.len();
        while may_spill {
            at = self.after(at);
            let back = |to: usize| if to <= at { at - to } else { at + buckets - to };
            let spilt = self.places_in(at).find(|place| {
                back(self.home(id::hash(self.buckets[at].ids[place.entry as usize]))) >= back(gap)
            });
            may_spill = usize::from(self.buckets[at].len) == ENTRIES;
            if let Some(spilt) = spilt.filter(|_| at != gap) {
                self.append(gap, self.get(spilt));
                self.unlink(spilt);
                gap = at;
            }
        }
    }

    /// Makes room for `ids` in all: as this partition would by growing, or else for four entries of
    /// five.
    pub fn reserve(&mut self, ids: usize, partition: Option<usize>) -> Result<(), Full> {
        let mut buckets = if partition.is_some() { 0 } else { ids.div_ceil(ENTRIES - 1) };
        while !holds(buckets, ids) {
            buckets = grown(buckets, partition.unwrap_or(0));
        }
        if buckets > self.buckets.len() { self.resize(buckets) } else { Ok(()) }
    }

    /// Gives memory back once under two fifths of the entries are taken.
    pub fn shrink(&mut self) -> Result<(), Full> {
        let is_sparse = (self.len() + 16) * 5 < self.buckets.len() * ENTRIES * 2;
        if is_sparse { self.resize(self.len() / 3 + 2) } else { Ok(()) }
    }

    #[cold]
    fn resize(&mut self, buckets: usize) -> Result<(), Full> {
        let metadata = Pages::new(buckets * ENTRIES * usize::from(self.metadata_words))?;
        let new = Index { buckets: Pages::new(buckets)?, metadata, ..*self };
        let old = std::mem::replace(self, new);
        for place in old.places() {
            let entry = old.get(place);
            self.place(id::hash(entry.id), entry);
        }
        Ok(())
    }

    #[inline(always)]
    fn places_in(&self, bucket: usize) -> Places {
        Places { bucket: bucket as u32, bits: (1 << self.buckets[bucket].len) - 1 }
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        (0..self.buckets.len()).flat_map(|bucket| self.places_in(bucket))
    }
}

/// Some of one bucket's places.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    bucket: u32,
    bits: u8,
}

impl Places {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.bits.count_ones() as usize
    }
}

impl Iterator for Places {
    type Item = Place;

    #[inline(always)]
    fn next(&mut self) -> Option<Place> {
        let entry = (self.bits != 0).then(|| self.bits.trailing_zeros())?;
        self.bits &= self.bits - 1;
        Some(Place { bucket: self.bucket, entry })
    }
}

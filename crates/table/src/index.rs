//! One partition's map from id to slot: open addressing over buckets of one cache line.

use xdl_batch::id;

const ENTRIES: usize = 5;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    ids: [u64; ENTRIES],
    slots: [u32; ENTRIES],
    /// With a count there is no reserved id. A search ends at the first bucket that is not full.
    len: u32,
}

#[derive(Default)]
pub(crate) struct Index {
    buckets: Box<[Bucket]>,
    len: usize,
}

impl Index {
    pub const SIZED_BYTES_A_ROW: usize = size_of::<Bucket>() / (ENTRIES - 1);

    /// Four of five entries will be taken, which leaves room for a partition above the mean.
    pub fn with_capacity(ids: usize) -> Index {
        Index { buckets: vec![Bucket::default(); ids / (ENTRIES - 1)].into(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.buckets)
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
    pub fn prefetch(&self, hash: u64) {
        xdl_kernels::prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    #[inline(always)]
    pub fn get(&self, id: u64, hash: u64) -> Option<u32> {
        let mut at = self.home(hash);
        loop {
            let bucket = self.buckets.get(at)?;
            let mut equal = 0u32;
            for entry in 0..ENTRIES {
                equal |= u32::from(bucket.ids[entry] == id) << entry;
            }
            let entry = equal.trailing_zeros();
            if entry < bucket.len {
                return Some(bucket.slots[entry as usize]);
            } else if (bucket.len as usize) < ENTRIES {
                return None;
            }
            at = self.after(at);
        }
    }

    /// Adds an id that is not there yet.
    #[inline]
    pub fn insert(&mut self, id: u64, hash: u64, slot: u32) {
        if (self.len + 1) * 20 > self.buckets.len() * ENTRIES * 17 {
            self.grow(id::partition_of_hash(hash));
        }
        self.place(id, hash, slot);
        self.len += 1;
    }

    #[inline(always)]
    fn place(&mut self, id: u64, hash: u64, slot: u32) {
        let mut at = self.home(hash);
        while self.buckets[at].len as usize == ENTRIES {
            at = self.after(at);
        }
        let bucket = &mut self.buckets[at];
        bucket.ids[bucket.len as usize] = id;
        bucket.slots[bucket.len as usize] = slot;
        bucket.len += 1;
    }

    /// Small steps keep the index under 21 bytes a row. Partitions fill at the same pace, so each
    /// has its own factor, from 1.25 to 1.375, and they do not all grow in the same step.
    #[cold]
    fn grow(&mut self, partition: usize) {
        let buckets = self.buckets.len();
        let grown = buckets + 2 + buckets * (2 * id::PARTITIONS + partition) / (8 * id::PARTITIONS);
        let old = Index {
            buckets: std::mem::replace(&mut self.buckets, vec![Bucket::default(); grown].into()),
            len: self.len,
        };
        old.entries().for_each(|(id, slot)| self.place(id, id::hash(id), slot));
    }

    pub fn entries(&self) -> impl Iterator<Item = (u64, u32)> {
        self.buckets
            .iter()
            .flat_map(|bucket| bucket.ids.into_iter().zip(bucket.slots).take(bucket.len as usize))
    }
}

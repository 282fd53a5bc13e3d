//! Rows by number, in memory that never moves.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use memmap2::MmapMut;

use crate::{Full, pages};

/// The first segment holds `2^FIRST_BITS` rows, and each later one as many as all before it.
const FIRST_BITS: u32 = 10;
const SEGMENTS: usize = (u32::BITS - FIRST_BITS + 1) as usize;
/// Segments from this size on ask for huge pages, which would be wasted on a small table.
const HUGE_PAGES_FROM_BYTES: usize = 8 << 20;

/// Segments are mapped, not allocated: a page costs memory only once a row on it is written.
pub(crate) struct Slab {
    row_floats: usize,
    len: AtomicUsize,
    starts: [AtomicPtr<f32>; SEGMENTS],
    maps: Mutex<Vec<MmapMut>>,
}

/// The segment that holds `slot`, and the slot of that segment's first row.
#[inline(always)]
fn locate(slot: u32) -> (usize, u32) {
    let segment = u32::BITS - (slot >> FIRST_BITS).leading_zeros();
    (segment as usize, ((1u32 << segment) >> 1) << FIRST_BITS)
}

impl Slab {
    pub fn new(row_floats: usize) -> Slab {
        Slab {
            row_floats,
            len: AtomicUsize::new(0),
            starts: Default::default(),
            maps: Mutex::default(),
        }
    }

    /// Reserves `count` new rows, which is at least one, and returns their slots.
    pub fn reserve(&self, count: usize) -> Result<Range<u32>, Full> {
        let first = self.len.fetch_add(count, Ordering::Relaxed);
        let last = u32::try_from(first + count).map_err(|_| Full)? - 1;
        let (needed, _) = locate(last);
        if self.starts[needed].load(Ordering::Acquire).is_null() {
            let mut maps = self.maps.lock().map_err(|_| Full)?;
            for segment in maps.len()..=needed {
                let bytes = (self.row_floats * size_of::<f32>())
                    << (FIRST_BITS as usize + segment.saturating_sub(1));
                let mut map = pages::map(bytes, bytes >= HUGE_PAGES_FROM_BYTES)?;
                self.starts[segment].store(map.as_mut_ptr().cast(), Ordering::Release);
                maps.push(map);
            }
        }
        Ok(first as u32..last + 1)
    }

    /// Where a row starts. The pointer is valid if [`Slab::reserve`] gave out `slot`.
    #[inline(always)]
    pub fn row(&self, slot: u32) -> *mut f32 {
        let (segment, first) = locate(slot);
        self.starts[segment]
            .load(Ordering::Acquire)
            .wrapping_add((slot - first) as usize * self.row_floats)
    }
}

//! Zeroed arrays. A large one has pages of its own, which go back to the system when it is dropped;
//! an allocator would keep every size that an index has grown through.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use memmap2::MmapMut;

use crate::Full;

const MAPPED_FROM_BYTES: usize = 64 << 10;

/// # Safety
/// All zeros must be a valid value, and the type must need no `Drop`.
pub(crate) unsafe trait Zeroable: Default + Send + Sync {}

// SAFETY: a number.
unsafe impl Zeroable for u32 {}

pub(crate) struct Pages<T> {
    items: NonNull<[T]>,
    /// Without one, `items` is a `Box`'s. It is boxed so that an index fits a cache line.
    map: Option<Box<MmapMut>>,
}

// SAFETY: it owns its items, as a `Box` does.
unsafe impl<T: Send> Send for Pages<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Pages<T> {}

/// `is_dense` memory will all be touched, so huge pages waste none of it.
pub(crate) fn map(bytes: usize, is_dense: bool) -> Result<MmapMut, Full> {
    let map = MmapMut::map_anon(bytes).map_err(|_| Full)?;
    #[cfg(target_os = "linux")]
    if is_dense {
        // Only advice: a kernel without huge pages refuses it, and nothing is lost.
        let _ = map.advise(memmap2::Advice::HugePage);
    }
    Ok(map)
}

impl<T: Zeroable> Pages<T> {
    pub fn new(len: usize) -> Result<Pages<T>, Full> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or(Full)?;
        if bytes < MAPPED_FROM_BYTES {
            let items: Box<[T]> = (0..len).map(|_| T::default()).collect();
            return Ok(Pages { items: Box::leak(items).into(), map: None });
        }
        let mut map = map(bytes, true)?;
        // An index reads a page before it writes it, which would take two faults and interrupt every
        // other thread. An old kernel refuses this advice, and takes those.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::PopulateWrite);
        let start = NonNull::new(map.as_mut_ptr().cast()).ok_or(Full)?;
        Ok(Pages { items: NonNull::slice_from_raw_parts(start, len), map: Some(Box::new(map)) })
    }
}

impl<T: Zeroable> Default for Pages<T> {
    fn default() -> Pages<T> {
        Pages::new(0).expect("it takes no memory")
    }
}

impl<T> Deref for Pages<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the memory is owned, aligned to a page or by `Box`, and holds valid values.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Pages<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above.
        unsafe { self.items.as_mut() }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        if self.map.is_none() {
            // SAFETY: it is the box that `new` leaked.
            drop(unsafe { Box::from_raw(self.items.as_ptr()) });
        }
    }
}

//! Counts the multiply-adds that matrix products really do.

use std::cell::Cell;

thread_local! {
    static MULTIPLY_ADDS: Cell<u64> = const { Cell::new(0) };
}

/// Those of this thread so far, with those that other threads have done in its loops.
pub fn multiply_adds() -> u64 {
    MULTIPLY_ADDS.get()
}

#[inline]
pub(crate) fn add(count: usize) {
    MULTIPLY_ADDS.set(MULTIPLY_ADDS.get() + count as u64);
}

/// Runs `work`, and returns its multiply-adds in place of counting them for this thread.
pub(crate) fn apart(work: impl FnOnce()) -> usize {
    let before = MULTIPLY_ADDS.replace(0);
    work();
    MULTIPLY_ADDS.replace(before) as usize
}

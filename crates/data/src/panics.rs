//! Marks the work whose panics are caught and reported as a damaged file.

use std::cell::Cell;

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread will come back as an error about a damaged file, so that a panic
/// hook can keep quiet about it.
pub fn is_decoding() -> bool {
    DECODING.get()
}

/// Runs work that catches a decoder's panics.
pub(crate) fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let before = DECODING.replace(true);
    let result = work();
    DECODING.set(before);
    result
}

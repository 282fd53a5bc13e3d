//! Finds the bad rows among many that fail together.

use std::ops::ControlFlow;

use crate::error::Fault;

pub(super) enum Sifted<T, R> {
    /// What some adjacent rows have given.
    Good(R),
    Bad(T, Fault),
}

/// Tries all `rows` at once, and then each half of those that fail. `visit` sees the outcomes in order.
pub(super) fn sift<T: Copy, R, B>(
    rows: &[T],
    attempt: &impl Fn(&[T]) -> Result<R, Fault>,
    visit: &mut impl FnMut(Sifted<T, R>) -> ControlFlow<B>,
) -> ControlFlow<B> {
    if rows.is_empty() {
        return ControlFlow::Continue(());
    }
    match (attempt(rows), rows) {
        (Ok(good), _) => visit(Sifted::Good(good)),
        (Err(fault), &[row]) => visit(Sifted::Bad(row, fault)),
        (Err(_), _) => {
            let (first, second) = rows.split_at(rows.len() / 2);
            sift(first, attempt, visit)?;
            sift(second, attempt, visit)
        }
    }
}

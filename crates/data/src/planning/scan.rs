//! Reads parts of the files while a plan is made.

use std::ops::ControlFlow;

use xdl_batch::Batch;
use xdl_kernels::Pool;
use xdl_storage::WAITERS;

use super::plan::{Plan, Span};
use crate::encoding::Encoder;
use crate::reading::Footer;

const SCAN_ROWS: usize = 16_384;

/// Runs `work` for each file. An object store's files take round trips, not processor time.
pub(crate) fn for_files<I: Send, T: Send>(
    pool: &Pool,
    is_remote: bool,
    items: Vec<I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let waiters = if is_remote { items.len().min(WAITERS) } else { 0 };
    let wider = if waiters > pool.threads() { Pool::new(waiters, pool.isa()).ok() } else { None };
    wider.as_ref().unwrap_or(pool).map(items, work)
}

impl Plan {
    /// Hands the encoded rows of a span to `visit`, with each one's request. It returns `None` at
    /// the first that do not read.
    pub(crate) fn visit_rows(
        &self,
        span: &Span,
        encoder: &Encoder,
        mut visit: impl FnMut(Batch, &[u64]),
    ) -> Option<()> {
        let footer = Footer::open(&self.listed(span.file)).ok()?;
        let columns = encoder.columns_of(&footer);
        let mut reader = footer.read(&columns, span.rows.clone(), SCAN_ROWS).ok()?;
        while !reader.rows.is_empty() {
            let rows = reader.next(u64::MAX).ok()?;
            let requests = encoder.request_ids(&rows).ok()?;
            let mut rest = &requests[..];
            let mut visit = |batch: Batch| {
                let own = rest.split_off(..batch.rows).expect("an id for each row");
                visit(batch, own);
                ControlFlow::Continue(())
            };
            let _ = encoder.encode_parts(&rows, &mut visit).ok()?;
        }
        Some(())
    }
}

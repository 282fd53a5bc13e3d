//! Notices that the tables are about to outgrow the process's memory.

use std::cmp::Reverse;

use xdl_storage::{MemoryUsage, memory_usage};
use xdl_table::Table;

use crate::{Parameters, Push};

/// What is kept free for a last save: this share of the limit and, unless the limit is tiny, this much.
const RESERVE_SHARE: u64 = 10;
const LEAST_RESERVE: u64 = 96 << 20;
/// The memory is looked at each time the tables have grown by this share of the limit.
const LOOKS: u64 = 256;

#[derive(Default)]
pub(crate) struct MemoryWatch {
    /// It is 0 before the first look.
    limit: u64,
    /// The tables' size at the last look, and the most that they can have now.
    looked_at: u64,
    at_most: u64,
}

impl MemoryWatch {
    /// After an update by `push`: why training must stop, if it must. Tables that have stopped
    /// growing never do.
    pub fn check(&mut self, parameters: &Parameters, push: &Push) -> Option<String> {
        let tables = &parameters.tables;
        let model = &parameters.model;
        let new = tables
            .iter()
            .zip(&push.unique.tables)
            .map(|(table, ids)| ids.ids.len() * table.most_row_bytes());
        self.at_most += new.sum::<usize>() as u64;
        if self.at_most < self.looked_at + self.limit / LOOKS {
            return None;
        }
        let bytes = tables.iter().map(Table::bytes).sum::<usize>() as u64;
        // Counted from here, so that tables just short of the next look are not summed in every step.
        self.at_most = self.looked_at.min(bytes);
        if bytes < self.looked_at + self.limit / LOOKS {
            return None;
        }
        let is_first = self.limit == 0;
        let MemoryUsage { used, limit } = memory_usage(model.train.memory_limit)
            .unwrap_or(MemoryUsage { used: 0, limit: u64::MAX });
        *self = MemoryWatch { limit, looked_at: bytes, at_most: bytes };
        if is_first || used < limit - (limit / RESERVE_SHARE).max(LEAST_RESERVE.min(limit / 3)) {
            return None;
        }
        let mut sizes: Vec<_> = model.tables.iter().zip(parameters.table_sizes()).collect();
        sizes.sort_by_key(|(_, size)| Reverse(size.bytes));
        let largest = sizes.iter().take(3).map(|(table, size)| {
            format!("`{}` ({} rows, {} MiB)", table.name, size.rows, size.bytes >> 20)
        });
        Some(format!(
            "{} of {} MiB of memory are in use, so the run has been saved and stopped; the largest tables are {}\n  help: give it more memory or more servers, or give those a lower `max_rows`; the same command resumes",
            used >> 20,
            limit >> 20,
            largest.collect::<Vec<_>>().join(", ")
        ))
    }
}

//! Training in one process: all roles as threads, which call each other directly.
//!
//! [`LocalRun`] is what `xdl-train` and the library's `Trainer` run. [`dry_run`] is `xdl check`.

mod dry_run;
mod local_run;
mod threads;

pub use dry_run::{ContentSize, DryRun, dry_run};
pub use local_run::LocalRun;
pub use threads::{cores, start_pool};

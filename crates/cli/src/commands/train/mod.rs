//! `xdl-train`, in each of its three ways to start.

mod command;
mod launch;
mod member;
mod result;
mod whole_run;

pub use command::train;
pub use result::result_lines;

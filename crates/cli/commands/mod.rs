//! The commands, and their exit codes.

mod check;
mod inspect;
mod score;
mod serve;
mod train;

use std::process::ExitCode;

use clap::Parser;
use xdl_worker::Error;

use crate::flags::{Train, Xdl};
use crate::logging;

pub fn main_xdl() -> ExitCode {
    run(Xdl::parse())
}

pub fn main_xdl_train() -> ExitCode {
    run(Xdl::Train(Train::parse()))
}

fn run(command: Xdl) -> ExitCode {
    logging::start();
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match command {
        Xdl::Train(flags) => train::train(flags),
        Xdl::Check(flags) => check::check(flags).map(succeeded),
        Xdl::Eval(flags) => score::eval(flags).map(succeeded),
        Xdl::Predict(flags) => score::predict(flags).map(succeeded),
        Xdl::Serve(flags) => serve::serve(flags),
        Xdl::ServeTables(flags) => serve::serve_tables(flags),
        Xdl::Export(flags) => serve::export(flags).map(succeeded),
        Xdl::Inspect(flags) => inspect::inspect(flags).map(succeeded),
    };
    result.unwrap_or_else(|error| {
        tracing::error!("{error}");
        ExitCode::from(if matches!(error, Error::Model(_) | Error::Usage(_)) { 2 } else { 1 })
    })
}

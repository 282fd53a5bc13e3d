//! The programs' entry points.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::{
    check, compare, export, gate, inspect, prepare, recommend, score, serve, train,
};
use crate::error::Error;
use crate::flags::{Train, Xdl};
use crate::host::Host;
use crate::{logging, text};

pub fn main_xdl() -> ExitCode {
    run_xdl(Host::executable())
}

pub fn main_xdl_train() -> ExitCode {
    run_xdl_train(Host::executable())
}

pub fn run_xdl(host: Host) -> ExitCode {
    run(Xdl::parse_from(&host.arguments), host)
}

pub fn run_xdl_train(host: Host) -> ExitCode {
    run(Xdl::Train(Train::parse_from(&host.arguments)), host)
}

fn run(command: Xdl, host: Host) -> ExitCode {
    logging::start();
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match command {
        Xdl::Train(flags) => train::train(flags, host),
        Xdl::Convert(flags) => prepare::convert(flags).map(succeeded),
        Xdl::Sequences(flags) => prepare::sequences(flags).map(succeeded),
        Xdl::Init(flags) => prepare::init(flags).map(succeeded),
        Xdl::Schema => text::print(xdl_spec::json_schema()).map(succeeded),
        Xdl::Completions { shell } => completions(shell).map(succeeded),
        Xdl::Check(flags) => check::check(flags).map(succeeded),
        Xdl::Eval(flags) => score::eval(flags).map(succeeded),
        Xdl::Compare(flags) => compare::compare(flags),
        Xdl::Predict(flags) => score::predict(flags).map(succeeded),
        Xdl::Recommend(flags) => recommend::recommend(flags).map(succeeded),
        Xdl::Serve(flags) => serve::serve(flags),
        Xdl::ServeTables(flags) => serve::serve_tables(flags),
        Xdl::Export(flags) => export::export(flags, &host).map(succeeded),
        Xdl::Promote(flags) => gate::promote(flags).map(succeeded),
        Xdl::Rollback(flags) => gate::rollback(flags).map(succeeded),
        Xdl::Inspect(flags) => inspect::inspect(flags).map(succeeded),
    };
    result.unwrap_or_else(|error| {
        tracing::error!("{error}");
        error.exit_code()
    })
}

fn completions(shell: clap_complete::Shell) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Xdl::command(), "xdl", &mut script);
    clap_complete::generate(shell, &mut Train::command(), "xdl-train", &mut script);
    text::print(String::from_utf8_lossy(&script).trim_end())
}

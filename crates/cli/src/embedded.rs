//! The commands that come before training, for a caller that wants their results and not their output.
//!
//! They take the command line's own flags, so that defaults, checks and messages are the same.

use std::path::PathBuf;

use clap::Parser;
use xdl_data::ProgressCallback;

use crate::error::Error;
use crate::flags::Xdl;

pub enum Prepared {
    ModelFile(String),
    Files(Vec<PathBuf>),
}

/// Runs `convert`, `sequences` or `init`. `words` are those after `xdl`.
pub fn prepare(words: &[String], progress: ProgressCallback) -> Result<Prepared, Error> {
    let words = std::iter::once("xdl").chain(words.iter().map(String::as_str));
    match Xdl::try_parse_from(words).map_err(without_usage)? {
        Xdl::Init(flags) => flags.model_file().map(Prepared::ModelFile),
        Xdl::Convert(flags) => {
            let job = flags.job();
            job.run(progress)?;
            Ok(Prepared::Files(vec![job.output]))
        }
        Xdl::Sequences(flags) => {
            let written = flags.job().run(progress)?;
            Ok(Prepared::Files(written.into_iter().map(|(path, _)| path).collect()))
        }
        _ => Err(Error::Usage("only `convert`, `sequences` and `init` prepare data".into())),
    }
}

fn without_usage(error: clap::Error) -> Error {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next();
    Error::Usage(cause.unwrap_or_default().to_owned())
}

//! The flags that several commands have.

use std::sync::Arc;

use clap::{Args, value_parser};
use xdl_inference::LookupFiles;
use xdl_kernels::{Isa, Pool};

use crate::choices::one_of;
use crate::error::Error;

pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (1e-9..=1.0).contains(share));
    share.ok_or("give a number above 0 and up to 1, such as 0.1")
}

#[derive(Args)]
pub struct SideTables {
    /// Read this side table from PATH, or from its own path, and not from the checkpoint (may be repeated)
    #[arg(long = "lookup", value_name = "NAME[=PATH]", value_parser = lookup_files)]
    pub lookups: Vec<LookupFiles>,
}

pub fn lookup_files(text: &str) -> Result<LookupFiles, &'static str> {
    match text.split_once('=') {
        None => Ok(LookupFiles { name: text.into(), files: Vec::new() }),
        Some((_, "")) => Err("expected a path after the ="),
        Some((name, path)) => Ok(LookupFiles { name: name.into(), files: vec![path.into()] }),
    }
}

#[derive(Args)]
pub struct UserCode {
    /// Import the Python classes that the checkpoint's `torch` layers name, which runs their code
    #[arg(long)]
    pub allow_code: bool,
}

#[derive(Args)]
pub struct Compute {
    /// Threads to compute on [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The instruction set of the kernels [default: the best that this CPU has]
    #[arg(long, env = "XDL_ISA", value_parser = one_of(Isa::available(), Isa::name))]
    isa: Option<Isa>,
}

impl Compute {
    pub fn threads(&self) -> usize {
        self.threads.map_or_else(xdl_trainer::cores, usize::from)
    }

    pub fn isa(&self) -> Isa {
        self.isa.unwrap_or_else(Isa::best)
    }

    pub fn pool(&self) -> Result<Arc<Pool>, Error> {
        Ok(xdl_trainer::start_pool(self.threads(), self.isa())?)
    }
}

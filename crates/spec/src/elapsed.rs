//! `[elapsed]`: columns that hold the time between two others.

use crate::error::Result;
use crate::keys::{Defaulted, Required, keys};
use crate::kinds::{Choice, Text};
use crate::section::Section;

/// The column `name` is `to` minus `from`.
#[derive(Clone, Debug, PartialEq)]
pub struct Elapsed {
    pub name: String,
    pub from: String,
    pub to: String,
    pub unit_seconds: u32,
}

impl Elapsed {
    /// Its entry in the model file.
    pub fn entry(&self) -> String {
        format!("elapsed.{}", self.name)
    }
}

const UNITS: Choice<u32> =
    Choice(&[("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400)]);

keys! {
    /// The keys of an entry of `[elapsed]`.
    struct ElapsedKeys {
        /// The column with the earlier time
        from: Required<String> = Text;
        /// The column with the later time
        to: Required<String> = Text;
        /// What the result counts
        unit: Defaulted<u32> = UNITS, default 1;
    }
}

pub(crate) fn read_elapsed(name: &str, section: &mut Section<ElapsedKeys>) -> Result<Elapsed> {
    Ok(Elapsed {
        name: name.to_owned(),
        from: section.get(ElapsedKeys::from())?,
        to: section.get(ElapsedKeys::to())?,
        unit_seconds: section.get(ElapsedKeys::unit())?,
    })
}

//! The commands that come before training.

mod convert;
mod init;
mod sequences;

pub use self::convert::{Convert, convert};
pub use self::init::{Init, init};
pub use self::sequences::{Sequences, sequences};

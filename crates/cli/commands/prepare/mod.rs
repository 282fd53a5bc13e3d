//! The commands that come before training.

mod convert;
mod init;
mod sequences;

use xdl_worker::Error;

pub use self::convert::{Convert, convert};
pub use self::init::{Init, init};
pub use self::sequences::{Sequences, sequences};

fn failed(error: xdl_prepare::Error) -> Error {
    match error {
        xdl_prepare::Error::Data(error) => error.into(),
        xdl_prepare::Error::Usage(message) => Error::Usage(message),
        xdl_prepare::Error::Input(message) => Error::Other(message),
    }
}

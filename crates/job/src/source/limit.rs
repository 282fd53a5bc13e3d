//! What keeps a followed run that has finished from going on.

use xdl_checkpoint::Manifest;
use xdl_spec::Model;

use crate::error::Error;

/// A key of the model file that keeps the run from learning any more.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    key: &'static str,
    what: &'static str,
    help: &'static str,
}

impl Limit {
    pub fn refusal(self, model: &Model, waiting: &str) -> Error {
        let message = format!("{}, and {waiting} waits to be learnt", self.what);
        model.error(self.key, message).help(self.help).into()
    }
}

pub(super) fn reached_limit(model: &Model, manifest: &Manifest) -> Option<Limit> {
    if manifest.stopped_early {
        return Some(Limit {
            key: "train.early_stopping",
            what: "has stopped the run",
            help: "raise its `patience`, or go on with --init-from",
        });
    }
    let first_step = manifest.origin.as_ref().map_or(0, |origin| origin.step);
    let last_step = first_step.saturating_add(model.train.max_steps?);
    (manifest.step >= last_step).then_some(Limit {
        key: "train.max_steps",
        what: "has been reached",
        help: "raise it, or leave it out",
    })
}

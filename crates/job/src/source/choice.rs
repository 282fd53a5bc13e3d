//! Which source a model file asks for.

use std::sync::Arc;

use xdl_spec::Model;

use super::command::Command;
use super::files::Files;
use super::followed::FollowedFolder;
use super::kafka::KafkaTopic;
use super::traits::Source;

pub(crate) fn source_of(model: &Model) -> Arc<dyn Source> {
    if model.data.command.is_some() {
        Arc::new(Command)
    } else if model.data.kafka.is_some() {
        Arc::new(KafkaTopic)
    } else if model.data.follow {
        Arc::new(FollowedFolder)
    } else {
        Arc::new(Files)
    }
}

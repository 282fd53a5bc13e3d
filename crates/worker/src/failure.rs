//! What the coordinator should know of a worker's error.

use xdl_coordinator::{Directive, Reply, Report, WorkerFailure};
use xdl_job::Error;
use xdl_model_server::Error as StoreError;

const DIVERGENCE_HELP: &str = "lower `optimizer.dense.lr` or `optimizer.sparse.lr`, set `optimizer.clip_norm`, or give large dense features `transform = \"log1p\"`";

/// `None` if the worker need only poll again. `reply` is what it was acting on.
pub(crate) fn report_of(error: Error, reply: &Reply) -> Option<Report> {
    let message = error.to_string();
    Some(match &error {
        Error::Store(StoreError::Late | StoreError::Unreachable) => return None,
        Error::Store(StoreError::Lost(_)) => Report::Lost(message),
        Error::Store(StoreError::Unsaved(_)) => {
            Report::Unsaved(reply.chief.as_ref()?.saving?.save, message)
        }
        _ if error.is_damage() => Report::Damaged(message),
        _ => Report::Failed(failure_of(&error, reply)),
    })
}

fn failure_of(error: &Error, reply: &Reply) -> WorkerFailure {
    let has_diverged = matches!(
        error,
        Error::Executor(xdl_executor::Error::Diverged) | Error::Store(StoreError::Diverged(_))
    );
    let lacks_memory = matches!(error, Error::Store(StoreError::Shortage(_)));
    let has_server_failed =
        matches!(error, Error::Store(_) | Error::Checkpoint(_)) && !lacks_memory;
    let was_never_pushed = lacks_memory || matches!(error, Error::Data(_) | Error::Executor(_));
    let message = if has_diverged {
        format!(
            "training diverged after step {}: {error}\n  help: {DIVERGENCE_HELP}",
            reply.version.step
        )
    } else {
        error.to_string()
    };
    let unread = match reply.directive {
        Directive::Train { batch, .. } if was_never_pushed => Some(batch),
        _ => None,
    };
    WorkerFailure {
        message,
        weights_are_sound: !has_diverged && !has_server_failed,
        in_data: matches!(error, Error::Data(error) if error.is_in_rows()),
        unread,
    }
}

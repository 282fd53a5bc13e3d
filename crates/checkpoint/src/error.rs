//! Failures of storage, and of what was stored.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] xdl_storage::Error),
    #[error(
        "{path} is damaged: {reason}\n  help: restore it from a copy, or use an earlier checkpoint"
    )]
    Damaged { path: String, reason: String },
    #[error(
        "{path} has format version {version}, and this release reads up to {}\n  help: install a newer release",
        crate::FORMAT_VERSION
    )]
    TooNew { path: String, version: u64 },
    #[error(
        "{path} holds no checkpoint\n  help: name a run's folder, or one of the `step-` folders in its `checkpoints`"
    )]
    NoCheckpoint { path: String },
    #[error("{notice}")]
    HeldBack { notice: String },
    #[error(
        "{path} is in use by another job\n  help: wait for that job or stop it, or choose another --output"
    )]
    InUse { path: String },
    #[error(
        "{path} was removed or replaced while this job was writing to it\n  help: start the job again with an --output of its own"
    )]
    Replaced { path: String },
    #[error(
        "{path} is missing, and it is the manifest of the run's last checkpoint\n  help: copy the run's folder again, or name an earlier checkpoint's own folder; training again goes on from an earlier one"
    )]
    LastMissing { path: String },
}

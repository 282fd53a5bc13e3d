//! How long a process waits for others on its way out.

use std::time::Duration;

/// How long a server that must leave waits for a checkpoint: within Kubernetes' usual 30 s of grace.
pub(super) const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(25);
/// How long a process stays for another to hear that it is going. One that misses the run's end can
/// read it from the folder.
pub(super) const LINGER: Duration = Duration::from_secs(2);
/// How often a process that is on its way out looks whether it may go.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(20);

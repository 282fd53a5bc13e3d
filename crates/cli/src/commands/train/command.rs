//! Finds out from the flags and the environment which way to start is meant.

use std::process::ExitCode;

use super::launch::Launch;
use super::{member, whole_run};
use crate::cluster_flags::{ClusterProcess, JobName, Topology};
use crate::error::Error;
use crate::flags::Train;
use crate::host::Host;
use crate::signals::Signals;

pub fn train(flags: Train, host: Host) -> Result<ExitCode, Error> {
    // Each worker keeps a few dozen data files open.
    xdl_net::raise_open_file_limit();
    let signals = Signals::catch()?;
    let model = flags.model.load()?;
    let topology = flags.cluster.topology(model.train.mode, |name| std::env::var(name).ok())?;
    let security = flags.cluster.security()?;
    let pool = flags.compute.pool()?;
    if !matches!(topology, Topology::Member(ClusterProcess { job: JobName::Server, .. })) {
        xdl_job::check_backend(&model, pool.isa())?;
    }
    let launch = Launch { flags, host, signals, security, pool };
    match topology {
        Topology::OneProcess { workers } => whole_run::in_one_process(&launch, model, workers),
        Topology::Children { workers, servers } => {
            whole_run::as_children(&launch, model, workers, servers)
        }
        Topology::Member(process) => member::run(&launch, model, process),
    }
}

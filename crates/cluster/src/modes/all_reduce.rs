//! Under all-reduce the workers talk through `torch.distributed`, on ports that it opens itself.

use std::net::{IpAddr, Ipv4Addr};

use xdl_job::Error;
use xdl_rpc::Security;
use xdl_spec::Model;

use super::route::ip_towards;

/// The address that this worker's all-reduce listens on: the one from which it reaches server 0.
pub(crate) fn all_reduce_address(
    model: &Model,
    workers: usize,
    first_server: &str,
    security: &Security,
) -> Result<IpAddr, Error> {
    if !model.train.uses_all_reduce() || workers == 1 {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let address = ip_towards(first_server)
        .map_err(|error| Error::Other(format!("cannot find a route to {first_server}: {error}")))?;
    if !address.is_loopback() && !security.insecure {
        return Err(Error::Usage(format!(
            "the workers' all-reduce would listen on {address}, and torch.distributed has neither tokens nor TLS\n  help: on a network that you trust, pass --insecure to the workers; or set `train.replicas_to_aggregate = {workers}`, which sends dense gradients through the servers"
        )));
    }
    Ok(address)
}

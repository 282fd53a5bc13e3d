//! What all ways to start have in common.

use std::sync::Arc;

use xdl_kernels::Pool;
use xdl_rpc::{Port, Security};

use crate::error::Error;
use crate::flags::Train;
use crate::host::Host;
use crate::signals::Signals;

pub struct Launch {
    pub flags: Train,
    pub host: Host,
    pub signals: Arc<Signals>,
    pub security: Security,
    pub pool: Arc<Pool>,
}

impl Launch {
    /// Binds the port of `--metrics` or, for a child process, the one `offset` ports after it.
    pub fn metrics_port(&self, offset: usize) -> Result<Option<Port>, Error> {
        let Some(address) = &self.flags.cluster.metrics else { return Ok(None) };
        let malformed = || Error::Usage(format!("--metrics: \"{address}\" is not HOST:PORT"));
        let (host, number) = address.rsplit_once(':').ok_or_else(malformed)?;
        let number = match number.parse::<u16>().map_err(|_| malformed())? {
            0 => 0,
            first => usize::from(first) + offset,
        };
        match Port::bind(&format!("{host}:{number}"), &self.security).map_err(Error::from) {
            Ok(port) => Ok(Some(port.for_metrics()?)),
            Err(Error::Failed(why)) => Err(Error::Failed(format!("--metrics: {why}"))),
            Err(usage) => Err(usage),
        }
    }
}

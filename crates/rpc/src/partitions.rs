//! Which server holds which partitions.

use std::ops::Range;

use xdl_batch::id::PARTITIONS;

/// The partitions that one of `servers` holds.
pub fn partitions_of(server: usize, servers: usize) -> Range<usize> {
    server * PARTITIONS / servers..(server + 1) * PARTITIONS / servers
}

/// One server's place in `--ps-hosts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerPlace {
    pub index: usize,
    /// The number of servers.
    pub servers: usize,
}

impl ServerPlace {
    pub fn partitions(self) -> Range<usize> {
        partitions_of(self.index, self.servers)
    }
}

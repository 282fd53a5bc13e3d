//! Counts the bytes of this process's messages, without the framing around them.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::calls::Call;
use crate::metrics::Scrape;

static WITH_SERVERS: Traffic =
    Traffic::new("message_bytes_total", "Bytes of gRPC messages between workers and servers");
static BETWEEN_PEERS: Traffic = Traffic::new(
    "peer_bytes_total",
    "Bytes of gRPC messages between servers for server towers, or between workers under Ako",
);

pub struct Traffic {
    metric: &'static str,
    help: &'static str,
    sent: AtomicU64,
    received: AtomicU64,
}

impl Traffic {
    const fn new(metric: &'static str, help: &'static str) -> Traffic {
        Traffic { metric, help, sent: AtomicU64::new(0), received: AtomicU64::new(0) }
    }

    /// The counters that a call and its answer belong to.
    pub fn of(call: &Call) -> &'static Traffic {
        match call {
            Call::Share(_) | Call::Give(_) => &BETWEEN_PEERS,
            _ => &WITH_SERVERS,
        }
    }

    pub fn add_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn add_received(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn collect_all(scrape: &mut Scrape) {
        for traffic in [&WITH_SERVERS, &BETWEEN_PEERS] {
            for (direction, bytes) in [("sent", &traffic.sent), ("received", &traffic.received)] {
                let bytes = bytes.load(Ordering::Relaxed) as f64;
                scrape.add(traffic.metric, traffic.help, &[("direction", direction)], bytes);
            }
        }
    }
}

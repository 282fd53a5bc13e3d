//! What is known of one connection: who is calling, and how long it has been idle.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The connection that a request came on. Every request has an `Arc<Connection>` in its extensions.
pub struct Connection {
    client_address: SocketAddr,
    activity: Mutex<Activity>,
}

struct Activity {
    /// How many [`Busy`] guards are alive.
    busy: usize,
    idle_since: Instant,
}

/// Keeps a connection from counting as idle, until it is dropped.
pub struct Busy(Arc<Connection>);

impl Connection {
    pub(crate) fn new(client_address: SocketAddr) -> Arc<Connection> {
        let activity = Activity { busy: 0, idle_since: Instant::now() };
        Arc::new(Connection { client_address, activity: Mutex::new(activity) })
    }

    pub fn client_address(&self) -> SocketAddr {
        self.client_address
    }

    /// The listener holds such a guard until a request's handler returns. A handler whose answer
    /// goes on as a stream takes one of its own.
    pub fn keep_busy(self: &Arc<Connection>) -> Busy {
        self.activity().busy += 1;
        Busy(self.clone())
    }

    pub(crate) fn restart_idle_clock(&self) {
        self.activity().idle_since = Instant::now();
    }

    /// Returns once the connection has been idle for `timeout`. With `None` it never returns.
    pub(crate) async fn wait_until_idle_for(&self, timeout: Option<Duration>) {
        let Some(timeout) = timeout else { return std::future::pending().await };
        while let Some(left) = timeout.checked_sub(self.idle_time()) {
            tokio::time::sleep(left).await;
        }
    }

    fn idle_time(&self) -> Duration {
        let activity = self.activity();
        if activity.busy > 0 { Duration::ZERO } else { activity.idle_since.elapsed() }
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        activity.busy -= 1;
        activity.idle_since = Instant::now();
    }
}

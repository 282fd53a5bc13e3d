//! The signal that tells listeners to finish.

use tokio::sync::watch;

/// A flag that is set once, from any thread. Its clones share the flag.
#[derive(Clone, Default)]
pub struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    /// Returns once the shutdown has begun.
    pub async fn wait(&self) {
        let mut flag = self.0.subscribe();
        // This fails only without a sender, and `self` is one.
        let _ = flag.wait_for(|&has_begun| has_begun).await;
    }
}

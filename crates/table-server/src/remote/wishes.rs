//! The versions that this process needs the table servers to hold.

use std::time::Instant;

use tokio::sync::watch;
use xdl_rpc::ServerPlace;
use xdl_rpc::proto::{self, CheckpointId};

#[derive(Clone)]
pub(super) struct Wishes {
    /// The name that the table servers know this process by.
    caller: String,
    /// The number of changes so far.
    pub sequence: u64,
    pub changed_at: Instant,
    /// The oldest first.
    pub all: Vec<Wish>,
}

#[derive(Clone)]
pub(super) struct Wish {
    pub version: CheckpointId,
    /// The change that added it. An answer to an earlier one says nothing of it.
    pub sequence: u64,
    is_in_use: bool,
}

/// The wish stands until this is dropped.
pub(super) struct WishHandle {
    pub wish: Wish,
    wishes: watch::Sender<Wishes>,
}

impl Wishes {
    pub fn new() -> Wishes {
        let caller = xdl_storage::nonce();
        Wishes { caller, sequence: 0, changed_at: Instant::now(), all: Vec::new() }
    }

    /// The version that new requests get.
    pub fn served(&self) -> Option<&CheckpointId> {
        self.all.iter().rfind(|wish| wish.is_in_use).map(|wish| &wish.version)
    }

    pub fn request(&self, place: ServerPlace) -> proto::HoldRequest {
        let message = |wish: &Wish| proto::hold_request::Wish {
            version: Some(wish.version.clone()),
            is_in_use: wish.is_in_use,
        };
        proto::HoldRequest {
            server: place.index as u32,
            servers: place.servers as u32,
            caller: self.caller.clone(),
            sequence: self.sequence,
            wishes: self.all.iter().map(message).collect(),
        }
    }
}

fn change(wishes: &watch::Sender<Wishes>, edit: impl FnOnce(&mut Wishes)) {
    wishes.send_modify(|wishes| {
        wishes.sequence += 1;
        wishes.changed_at = Instant::now();
        edit(wishes);
    });
}

impl WishHandle {
    pub fn new(wishes: &watch::Sender<Wishes>, version: CheckpointId) -> WishHandle {
        let mut wish = Wish { version, sequence: 0, is_in_use: false };
        change(wishes, |wishes| {
            wish.sequence = wishes.sequence;
            wishes.all.push(wish.clone());
        });
        WishHandle { wish, wishes: wishes.clone() }
    }

    pub fn put_in_use(&self) {
        change(&self.wishes, |wishes| {
            for wish in &mut wishes.all {
                wish.is_in_use |= wish.sequence == self.wish.sequence;
            }
        });
    }
}

impl Drop for WishHandle {
    fn drop(&mut self) {
        change(&self.wishes, |wishes| {
            wishes.all.retain(|wish| wish.sequence != self.wish.sequence);
        });
    }
}

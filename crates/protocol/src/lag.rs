//! How far a run is behind a stream of messages.

/// As it was when the source was last asked for a round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lag {
    /// The messages that are in no round yet.
    pub unplanned: u64,
    /// Those of the round that was planned then.
    pub in_round: u64,
    pub round_batches: u64,
}

impl Lag {
    /// The messages that wait while so many of the round's batches remain.
    pub fn messages(self, remaining_batches: u64) -> u64 {
        self.unplanned + self.in_round * remaining_batches / self.round_batches.max(1)
    }
}

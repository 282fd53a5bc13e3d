//! Which files and offsets have been learnt when, in bounded memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::Portion;

const MOST_PORTIONS: usize = 1000;
const MOST_ROUNDS: usize = 16;

/// Files in the order of their learning, with each partition's offsets joined.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Portions {
    pub listed: Vec<Portion>,
    /// How many have come after the list was full.
    pub more: u64,
}

impl Portions {
    pub fn of(portions: &[Portion]) -> Portions {
        let mut all = Portions::default();
        for portion in portions {
            all.add(portion);
        }
        all
    }

    fn add(&mut self, portion: &Portion) {
        if self.listed.iter_mut().rev().any(|own| own.absorb(portion)) {
            return;
        }
        if self.listed.len() < MOST_PORTIONS {
            self.listed.push(portion.clone());
        } else {
            self.more += 1;
        }
    }

    pub fn extend(&mut self, other: &Portions) {
        for portion in &other.listed {
            self.add(portion);
        }
        self.more += other.more;
    }
}

/// The latest rounds, as far back as a doubtful signal may yet be blamed on them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RecentRounds(VecDeque<Round>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Round {
    first_step: u64,
    last_step: u64,
    portions: Portions,
}

impl RecentRounds {
    /// Rounds that ended before `needed_since` are forgotten.
    pub fn begin(&mut self, portions: Portions, needed_since: Option<u64>) {
        self.0.retain(|round| needed_since.is_some_and(|step| round.last_step >= step));
        // The oldest is where the doubt began, so two later ones are joined.
        if self.0.len() == MOST_ROUNDS
            && let Some(second) = self.0.remove(2)
        {
            self.0[1].portions.extend(&second.portions);
            self.0[1].last_step = second.last_step;
        }
        self.0.push_back(Round { first_step: u64::MAX, last_step: u64::MAX, portions });
    }

    pub fn reach(&mut self, step: u64) {
        if let Some(round) = self.0.back_mut() {
            round.first_step = round.first_step.min(step);
            round.last_step = step;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first step of the round that `step` is in, or of the next.
    pub fn start_of(&self, step: u64) -> u64 {
        let round = self.0.iter().find(|round| round.last_step >= step);
        round.map_or(step, |round| round.first_step)
    }

    /// What has been learnt from `step` on.
    pub fn since(&self, step: u64) -> impl Iterator<Item = &Portions> {
        self.0.iter().filter(move |round| round.last_step >= step).map(|round| &round.portions)
    }
}

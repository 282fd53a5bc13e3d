//! An incident: the time from a fault in the training rows until the run can be trusted again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::monitor::Alarm;
use crate::portions::{Portions, RecentRounds};
use crate::signals::Signal;

const MOST_REASONS: usize = 8;
/// With no evaluation rows, the sound rows after a fault must be at least this many, and this many
/// times the faulty ones.
const LEAST_SOUND_ROWS: u64 = 20_000;
const SOUND_ROWS_FOR_A_FAULTY_ONE: u64 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Incident {
    pub first_step: u64,
    pub reasons: Vec<String>,
    pub suspects: Portions,
    /// For each signal that has been at fault, by its key: the value that made its first fault.
    pub levels: BTreeMap<String, f64>,
    /// Whether one of them is of the data alone, and so shows when the bad rows end.
    shows_its_end: bool,
    /// Whether ids have been respelt, which no later rows undo.
    has_unseen_ids: bool,
    faulty_rows: u64,
    /// Since the last faulty batch, and since the first checkpoint that was held back.
    sound_rows: u64,
    has_held_back: bool,
    /// Whether the round under way is among the suspects already.
    #[serde(skip)]
    pub has_blamed_round: bool,
}

impl Incident {
    pub fn new(first_step: u64) -> Incident {
        Incident { first_step, ..Incident::default() }
    }

    /// Takes in the batch of `step`, which has so many `rows`, with its `alarms`.
    pub fn observe(&mut self, alarms: &[Alarm], step: u64, rows: u64, rounds: &RecentRounds) {
        if alarms.is_empty() {
            self.sound_rows += rows;
            return;
        }
        let is_onset = self.reasons.is_empty();
        self.sound_rows = 0;
        self.faulty_rows += rows;
        for Alarm { entry, fault } in alarms {
            let signal = entry.signal;
            // A damaged model fails on sound rows too, and those are not to blame.
            let blames_rows = is_onset || signal.is_of_data() || signal == Signal::Unseen;
            let is_news = fault.is_some() || !self.has_blamed_round;
            if blames_rows && is_news {
                for portions in rounds.since(fault.map_or(step, |fault| fault.first_step)) {
                    self.suspects.extend(portions);
                }
                self.has_blamed_round = true;
            }
            let Some(fault) = fault.filter(|_| !self.levels.contains_key(&entry.key())) else {
                continue;
            };
            self.levels.insert(entry.key(), fault.value);
            self.first_step = self.first_step.min(fault.first_step);
            self.shows_its_end |= signal.is_of_data();
            self.has_unseen_ids |= signal == Signal::Unseen;
            if self.reasons.len() < MOST_REASONS {
                self.reasons.push(signal.describe(&entry.subject, &fault));
            }
        }
    }

    /// Notes that a checkpoint is held back for it. No incident ends unreported.
    pub fn hold_back(&mut self) {
        if !self.has_held_back {
            self.has_held_back = true;
            self.sound_rows = 0;
        }
    }

    /// Whether enough sound rows have followed. Evaluation rows show for themselves whether the
    /// weights are sound again, and without them the running loss must.
    pub fn is_over(&self, has_eval_rows: bool, has_loss_recovered: bool) -> bool {
        if !self.has_held_back {
            return false;
        }
        if has_eval_rows {
            return self.sound_rows >= self.faulty_rows.min(LEAST_SOUND_ROWS);
        }
        let needed = LEAST_SOUND_ROWS.max(SOUND_ROWS_FOR_A_FAULTY_ONE * self.faulty_rows);
        self.shows_its_end
            && !self.has_unseen_ids
            && self.sound_rows >= needed
            && has_loss_recovered
    }
}

//! What the gate has found of a checkpoint.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::{Metrics, Portion};

/// A message names this many files, and counts the rest.
const MOST_NAMED: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    #[default]
    Passed,
    /// The run does not stand for the checkpoint.
    Held,
    /// It was held back, and `xdl promote` has overruled that.
    Promoted,
}

/// The gate's verdict on one checkpoint, with its grounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Judgement {
    pub step: u64,
    pub verdict: Verdict,
    /// Why it was held back, one sentence for each cause.
    pub reasons: Vec<String>,
    /// What it has learnt since the last checkpoint that passed before it.
    pub learnt: Vec<Portion>,
    /// How many more there were, once that list was full.
    pub more_learnt: u64,
    /// The part of `learnt` in whose rows a fault has shown.
    pub suspects: Vec<Portion>,
    /// Whether there were more than that list holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_suspects: bool,
    /// The run's newest checkpoint that has passed, which may be this one.
    pub passed_step: Option<u64>,
    /// The newest one that had passed before any round that may yet become a suspect.
    pub clean_step: Option<u64>,
    /// What it was judged by on the evaluation rows.
    pub metrics: Option<Metrics>,
}

fn listed(portions: &[Portion], more: u64) -> String {
    let named = portions.iter().take(MOST_NAMED).map(Portion::to_string);
    let mut text = named.collect::<Vec<_>>().join(", ");
    let unnamed = portions.len().saturating_sub(MOST_NAMED) as u64 + more;
    if unnamed > 0 {
        let _ = write!(text, " and {unnamed} more");
    }
    text
}

impl Judgement {
    pub fn is_held(&self) -> bool {
        self.verdict == Verdict::Held
    }

    /// The reasons and the files, one to an indented line.
    pub fn grounds(&self) -> String {
        let mut lines: Vec<_> = self.reasons.iter().map(|own| format!("  reason: {own}")).collect();
        if !self.learnt.is_empty() {
            lines.push(format!("  it has learnt: {}", listed(&self.learnt, self.more_learnt)));
        }
        if !self.suspects.is_empty() {
            lines.push(format!("  suspects: {}", listed(&self.suspects, 0)));
        }
        lines.join("\n")
    }

    /// Tells of a checkpoint that is held back in the folder `run`, and what can be done.
    pub fn notice(&self, run: &str) -> String {
        let instead = match self.passed_step {
            Some(step) => format!("the run stands for step {step}"),
            None => "none of the run's own has passed".into(),
        };
        let without =
            if self.suspects.is_empty() { "--without FILE" } else { "--without-suspects" };
        format!(
            "the gate holds back the checkpoint of step {}; {instead}\n{}\n  help: if the data is wrong, `xdl rollback {run} {without}`; if it is right, `xdl promote {run}`",
            self.step,
            self.grounds()
        )
    }
}

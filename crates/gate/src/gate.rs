//! One generation's gate: it sees every batch, and judges every checkpoint.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xdl_checkpoint::{Judgement, Manifest, Metrics, Portion, Verdict};
use xdl_spec::Model;

use crate::evaluation::{EvalRows, Reference};
use crate::incident::Incident;
use crate::monitor::{Monitor, Place, StoredWatches};
use crate::portions::{Portions, RecentRounds};
use crate::priors::{Forebear, set_levels};
use crate::signals::Signal;
use crate::sums::BatchSums;
use crate::watch::Watch;

/// Where a generation's gate begins.
pub struct GateStart<'a> {
    pub model: Arc<Model>,
    /// Whether each epoch has new rows.
    pub is_online: bool,
    pub eval_rows: Option<EvalRows>,
    /// For each sparse feature, the share of the data's later ids that its earlier rows lack.
    pub new_id_shares: &'a [f64],
    pub forebear: Option<Forebear<'a>>,
    /// Whether the forebear is the run's own checkpoint.
    pub resumes: bool,
}

/// A judgement, and the gate's state to store with it.
#[derive(Clone)]
pub struct Judged {
    pub judgement: Judgement,
    pub state: Value,
}

/// A manifest's `gate_state`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    watches: StoredWatches,
    rounds: RecentRounds,
    incident: Option<Incident>,
    reference: Option<Reference>,
    /// The rows on which this checkpoint's own metrics were measured.
    eval_rows: Option<EvalRows>,
}

pub struct Gate {
    model: Arc<Model>,
    is_online: bool,
    eval_rows: Option<EvalRows>,
    monitor: Monitor,
    rounds: RecentRounds,
    /// The round under way, and whether no batch of it has come yet.
    round: Portions,
    is_round_new: bool,
    incident: Option<Incident>,
    reference: Option<Reference>,
    /// The step of the weights that the generation began with, if those have passed.
    trusted_step: Option<u64>,
    /// Whether any weights have passed, so that the next have something to be held to.
    has_forebear: bool,
    passed_step: Option<u64>,
    clean_step: Option<u64>,
    /// What has been learnt from the last checkpoint that passed up to the last judgement, and since.
    judged: Portions,
    unjudged: Portions,
    is_round_listed: bool,
}

impl State {
    fn of(manifest: &Manifest) -> State {
        let stored = manifest.gate_state.clone().map(serde_json::from_value);
        stored.and_then(Result::ok).unwrap_or_default()
    }

    /// Takes the data as it has been since the incident began for what is usual.
    fn accept_incident(&mut self) {
        let Some(incident) = self.incident.take() else { return };
        for (key, watch) in &mut self.watches {
            let has_signal = |signal: Signal| key.ends_with(&format!(" {}", signal.name()));
            // A share of unseen ids falls by itself, and will rise again with the next round.
            let level = match watch.raised {
                None if has_signal(Signal::Unseen) => incident.levels.get(key).copied(),
                raised => raised,
            };
            let is_of_scores = [Signal::Calibration, Signal::Ranking, Signal::Excess];
            if is_of_scores.into_iter().any(has_signal) {
                // It must settle anew, as in a run that has just begun.
                if incident.levels.contains_key(key) {
                    *watch = Watch::default();
                }
            } else if let Some(level) = level {
                watch.usual = level;
            }
            watch.forgive();
        }
    }
}

/// Makes the run's `newest` manifest go on as if the checkpoint of `promoted` had passed. The two
/// may be of one checkpoint.
pub fn forgive(newest: &mut Manifest, promoted: &Manifest) {
    let mut state = State::of(newest);
    if state.incident.as_ref().is_some_and(|incident| incident.first_step <= promoted.step) {
        state.accept_incident();
    }
    let metrics = promoted.gate.as_ref().and_then(|judgement| judgement.metrics.clone());
    let measured = State::of(promoted).eval_rows.zip(metrics);
    state.reference =
        measured.map(|(rows, metrics)| Reference { step: promoted.step, rows, metrics });
    newest.gate_state = Some(serde_json::to_value(state).expect("plain data"));
    if let Some(judgement) = &mut newest.gate {
        judgement.passed_step = Some(promoted.step);
        judgement.clean_step = Some(promoted.step);
    }
}

impl Gate {
    pub fn new(start: GateStart) -> Gate {
        let GateStart { model, is_online, eval_rows, new_id_shares, forebear, resumes } = start;
        let manifest = forebear.map(|forebear| forebear.manifest);
        let mut state = manifest.map(State::of).unwrap_or_default();
        if !resumes {
            // Whoever starts from a checkpoint that is held back has named it, and so vouches for it.
            state.accept_incident();
            state = State { watches: state.watches, ..State::default() };
            for watch in state.watches.values_mut() {
                watch.forgive();
            }
        }
        let mut monitor = Monitor::new(model.clone(), eval_rows.is_some());
        set_levels(&mut monitor, &model, new_id_shares, forebear, state.watches);

        let own = manifest.filter(|_| resumes);
        let held = own.and_then(Manifest::held_back);
        let judgement = own.and_then(|own| own.gate.as_ref());
        let own_step = own.map(|own| own.step);
        let has_origin = own.is_some_and(|own| own.origin.is_some());
        let has_forebear =
            held.map_or(manifest.is_some(), |held| held.passed_step.is_some() || has_origin);
        let learnt =
            held.map(|held| Portions { listed: held.learnt.clone(), more: held.more_learnt });
        Gate {
            model,
            is_online,
            monitor,
            rounds: state.rounds,
            round: Portions::default(),
            is_round_new: false,
            incident: state.incident,
            reference: state.reference.filter(|own| Some(&own.rows) == eval_rows.as_ref()),
            eval_rows,
            trusted_step: manifest.filter(|_| held.is_none()).map(|manifest| manifest.step),
            has_forebear,
            passed_step: held.map_or(own_step, |held| held.passed_step),
            clean_step: judgement.map_or(own_step, |judgement| judgement.clean_step),
            judged: learnt.unwrap_or_default(),
            unjudged: Portions::default(),
            is_round_listed: true,
        }
    }

    /// The generation begins in the middle of the round of `portions`, or with none.
    pub fn take_up_round(&mut self, portions: &[Portion]) {
        if self.rounds.is_empty() && !portions.is_empty() {
            return self.begin_round(portions);
        }
        self.round = Portions::of(portions);
        self.is_round_listed = false;
    }

    /// The next batches come from `portions`.
    pub fn begin_round(&mut self, portions: &[Portion]) {
        self.round = Portions::of(portions);
        self.rounds.begin(self.round.clone(), self.monitor.doubtful_since());
        self.is_round_new = true;
        self.is_round_listed = false;
        if let Some(incident) = &mut self.incident {
            incident.has_blamed_round = false;
        }
    }

    /// Takes in a batch that will be part of `step`, in `epoch`.
    pub fn observe(&mut self, sums: &BatchSums, step: u64, epoch: u64) {
        if !self.is_round_listed {
            self.unjudged.extend(&self.round);
            self.is_round_listed = true;
        }
        self.rounds.reach(step);
        let has_new_rows = self.is_online || epoch == 0;
        let place = Place {
            step,
            begins_round: std::mem::take(&mut self.is_round_new),
            teaches: has_new_rows && self.incident.is_none(),
        };
        let alarms = self.monitor.observe(sums, place);
        if !alarms.is_empty() {
            self.incident.get_or_insert_with(|| Incident::new(step));
        }
        if let Some(incident) = &mut self.incident {
            incident.observe(&alarms, step, sums.rows, &self.rounds);
        }
    }

    /// Whether [`Gate::judge`] wants a checkpoint's metrics.
    pub fn evaluates(&self) -> bool {
        self.eval_rows.is_some()
    }

    /// Whether the weights of `step` must be evaluated, for later ones to be held to them.
    pub fn needs_reference(&self, step: u64) -> bool {
        self.evaluates() && self.reference.is_none() && self.trusted_step == Some(step)
    }

    pub fn set_reference(&mut self, step: u64, metrics: Metrics) {
        self.reference = self.eval_rows.clone().map(|rows| Reference { step, rows, metrics });
    }

    fn evaluation_reasons(&self, step: u64, metrics: Option<&Metrics>) -> Vec<String> {
        if !self.evaluates() || !self.has_forebear || self.trusted_step == Some(step) {
            return Vec::new();
        }
        match (&self.reference, metrics) {
            (Some(reference), Some(metrics)) => reference.reasons_against(metrics, &self.model),
            (None, Some(_)) => {
                vec!["the last checkpoint that passed was not evaluated on these rows".into()]
            }
            (_, None) => vec!["the run failed before the checkpoint was evaluated".into()],
        }
    }

    /// Judges the weights of `step`. They have `metrics` if they have been evaluated.
    pub fn judge(&mut self, step: u64, ends_round: bool, metrics: Option<&Metrics>) -> Judged {
        self.judged.extend(&std::mem::take(&mut self.unjudged));
        self.is_round_listed = false;
        let mut judgement = Judgement::default();
        judgement.step = step;
        judgement.learnt.clone_from(&self.judged.listed);
        judgement.more_learnt = self.judged.more;
        judgement.metrics = metrics.cloned();
        judgement.reasons = self.evaluation_reasons(step, metrics);

        // A run with epochs goes over the same rows again, so it has no sound ones to recover on.
        let may_recover = self.is_online && judgement.reasons.is_empty();
        let is_compared = self.reference.is_some();
        let has_recovered = self.monitor.has_recovered();
        self.incident
            .take_if(|incident| may_recover && incident.is_over(is_compared, has_recovered));
        if let Some(incident) = &mut self.incident {
            incident.hold_back();
            judgement.reasons.splice(0..0, incident.reasons.iter().cloned());
            judgement.suspects.clone_from(&incident.suspects.listed);
            judgement.has_more_suspects = incident.suspects.more > 0;
        }

        judgement.passed_step = self.passed_step;
        judgement.clean_step = self.clean_step;
        let mut reference = self.reference.clone();
        if !judgement.reasons.is_empty() {
            judgement.verdict = Verdict::Held;
        } else {
            judgement.passed_step = Some(step);
            judgement.clean_step = self.clean_step_at(step, ends_round);
            let measured = self.eval_rows.clone().zip(metrics.cloned());
            reference = measured.map(|(rows, metrics)| Reference { step, rows, metrics });
        }
        let state = State {
            watches: self.monitor.to_stored(),
            rounds: self.rounds.clone(),
            incident: self.incident.clone(),
            reference,
            eval_rows: self.eval_rows.clone(),
        };
        Judged { judgement, state: serde_json::to_value(state).expect("plain data") }
    }

    /// The newest checkpoint from before any round that may yet be blamed, once that of `step` has
    /// passed. Those are the doubtful ones, and one that is under way.
    fn clean_step_at(&self, step: u64, ends_round: bool) -> Option<u64> {
        let under_way = (!ends_round).then_some(step);
        let Some(doubt) = self.monitor.doubtful_since().or(under_way) else { return Some(step) };
        let first_step = self.rounds.start_of(doubt);
        self.passed_step.filter(|&passed| passed < first_step).or(self.clean_step)
    }

    /// The checkpoint of the last judgement is in storage.
    pub fn published(&mut self, judgement: &Judgement) {
        if judgement.is_held() {
            return;
        }
        self.has_forebear = true;
        self.passed_step = judgement.passed_step;
        self.clean_step = judgement.clean_step;
        self.judged = Portions::default();
        self.trusted_step = Some(judgement.step);
        self.reference = None;
        if let Some(metrics) = judgement.metrics.clone() {
            self.set_reference(judgement.step, metrics);
        }
    }
}

//! The gate on simulated streams whose truth is known.

use std::sync::Arc;

use xdl_batch::Random;
use xdl_checkpoint::{Judgement, Manifest, Portion};
use xdl_spec::Model;

use crate::{BatchSums, FeatureCounts, Forebear, Gate, GateStart, TaskSums};

fn model(loss: &str) -> Arc<Model> {
    let text = format!(
        r#"
        data = {{ train = "inbox", follow = true }}
        sparse.item = {{ dim = 2 }}
        layers.out = {{ type = "mlp", inputs = ["item"], output_units = 1 }}
        tasks.click = {{ loss = "{loss}" }}
        "#
    );
    Arc::new(Model::parse(&text, "model.toml".as_ref(), &[]).unwrap())
}

/// A run whose model knows each row's true mean.
struct Stream {
    model: Arc<Model>,
    gate: Gate,
    random: Random,
    /// The mean label, or `None` for ratings from 1 to 5.
    rate: Option<f64>,
    batch_rows: u64,
    step: u64,
    offset: i64,
}

fn start<'a>(model: &Arc<Model>, forebear: Option<Forebear<'a>>) -> GateStart<'a> {
    GateStart {
        model: model.clone(),
        is_online: true,
        eval_rows: None,
        new_id_shares: &[0.1],
        resumes: forebear.is_some(),
        forebear,
    }
}

impl Stream {
    fn new(rate: Option<f64>, batch_rows: u64, seed: u64) -> Stream {
        let model = model(if rate.is_some() { "logistic" } else { "mse" });
        let gate = Gate::new(start(&model, None));
        let random = Random::new(seed, "stream");
        Stream { model, gate, random, rate, batch_rows, step: 0, offset: 0 }
    }

    fn uniform(&mut self) -> f64 {
        (self.random.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    fn batch(&mut self, damage: fn(f64) -> f64) -> BatchSums {
        let mut task = TaskSums::default();
        let mut previous = None;
        for _ in 0..self.batch_rows {
            let place = self.uniform();
            let draw = self.uniform();
            if let Some(rate) = self.rate {
                let score = rate * (0.2 + 1.6 * place);
                let label = damage(f64::from(draw < score));
                let loss = -label * score.ln() - (1.0 - label) * (1.0 - score).ln();
                task.add(1.0, label, score, loss);
            } else {
                let score = 2.5 + 2.0 * place;
                let label = damage(score + 3.0 * (draw - 0.5));
                task.add(1.0, label, score, (label - score).powi(2));
                if previous.replace(label).is_some_and(|before| before != label) {
                    task.variety += 1.0 / (self.batch_rows - 1) as f64;
                }
            }
        }
        let samples = self.batch_rows as u32;
        let item = FeatureCounts { samples, ids: samples, distinct: samples, ..Default::default() };
        BatchSums { rows: self.batch_rows, tasks: vec![task], features: vec![item] }
    }

    /// Learns a round of about so many rows, saves, and goes on from that checkpoint as after a crash.
    fn round(&mut self, rows: u64, damage: fn(f64) -> f64) -> Judgement {
        let batches = rows.div_ceil(self.batch_rows);
        let offsets = self.offset..self.offset + (batches * self.batch_rows) as i64;
        self.offset = offsets.end;
        self.gate.begin_round(&[Portion::Offsets { topic: "t".into(), partition: 0, offsets }]);
        for _ in 0..batches {
            self.step += 1;
            let sums = self.batch(damage);
            self.gate.observe(&sums, self.step, 0);
        }
        let judged = self.gate.judge(self.step, true, None);
        let mut manifest = Manifest { step: self.step, ..Manifest::default() };
        manifest.features.insert("item".into(), Default::default());
        manifest.gate = Some(judged.judgement.clone());
        manifest.gate_state = serde_json::from_str(&judged.state.to_string()).unwrap();
        let forebear = Forebear { manifest: &manifest, model: &self.model, keeps_weights: true };
        self.gate = Gate::new(start(&self.model, Some(forebear)));
        judged.judgement
    }
}

#[test]
fn noise_passes_at_any_rate_and_size_of_batch() {
    for (seed, rate) in (0..).zip([Some(0.5), Some(0.05), Some(0.0005), None]) {
        for batch_rows in [1, 7, 256, 8192] {
            let mut stream = Stream::new(rate, batch_rows, seed);
            for _ in 0..40 {
                let judgement = stream.round(2500, |label| label);
                assert_eq!(judgement.reasons, [""; 0], "{rate:?} in batches of {batch_rows}");
            }
        }
    }
}

#[test]
fn a_rate_that_drifts_far_and_slowly_passes() {
    let mut stream = Stream::new(Some(0.4), 256, 1);
    for round in 0..100 {
        stream.rate = Some(0.4 * 0.96f64.powi(round));
        assert!(!stream.round(5000, |label| label).is_held(), "{round}");
    }
}

#[test]
fn damaged_labels_are_held_back_however_thinly_checkpoints_cut_them() {
    let zeroed: fn(f64) -> f64 = |_| 0.0;
    let flipped: fn(f64) -> f64 = |label| 1.0 - label;
    for (rate, damage, most_rows) in [
        (Some(0.5), zeroed, 400),
        (Some(0.5), flipped, 400),
        (Some(0.25), flipped, 800),
        (Some(0.05), flipped, 400),
        (Some(0.05), zeroed, 4000),
        (None, zeroed, 400),
        (None, |rating| 6.0 - rating, 400),
    ] {
        for batch_rows in [10, 100] {
            let mut stream = Stream::new(rate, batch_rows, 2);
            let sound = stream.round(20_000, |label| label);
            let mut judgements = (0..most_rows / 100).map(|_| stream.round(100, damage));
            let held = judgements.find(Judgement::is_held).unwrap_or_else(|| panic!("{rate:?}"));
            // Those between passed while the evidence grew, and the one before them is remembered.
            assert_eq!(held.clean_step, Some(sound.step), "{rate:?} in batches of {batch_rows}");
            let [Portion::Offsets { offsets, .. }] = &held.suspects[..] else { panic!("{held:?}") };
            assert_eq!(*offsets, 20_000..stream.offset);
        }
    }
}

//! A model with its data, checked against each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use xdl_batch::id::Spelling;
use xdl_checkpoint::{FeatureStats, Manifest, Origin};
use xdl_coordinator::{CommitRule, Config, ReplicaRule, STREAM_BATCHES};
use xdl_data::{
    DeltaTable, Encoder, Feed, Order, Plan, Purpose, Survey, TrainingRows, first_rows,
    infer_classes, infer_content_widths, infer_dense_widths, infer_list_forms, take_dense_widths,
};
use xdl_inference::Network;
use xdl_kernels::{Isa, Pool};
use xdl_spec::{Float, Mode, Model, Replicas};

use crate::Error;
use crate::follow::ROUND_BATCHES;
use crate::origin::origin_model;
use crate::split::{Split, hold_out, plan_test, remove_copies};

/// The most rows that one worker scores before it reports.
const SCORE_PART_ROWS: u64 = 1 << 20;

/// Staleness below the number of workers leaves some idle, and a few need slack to join and drift.
const LEAST_DEFAULT_STALENESS: u64 = 8;

#[derive(Clone)]
pub struct Job {
    pub network: Network,
    /// Where the data is followed, only a sample of it.
    pub train: Arc<Plan>,
    pub eval: Option<Arc<Plan>>,
    /// Only the process that has listed the data has it.
    pub test: Option<Arc<Plan>>,
    pub origin: Option<Origin>,
    /// As a sample of the training rows shows them.
    pub features: BTreeMap<String, FeatureStats>,
}

fn feature_stats(model: &Model, survey: &Survey) -> BTreeMap<String, FeatureStats> {
    let names =
        model.sparse.iter().map(|own| &own.name).chain(model.dense.iter().map(|own| &own.name));
    let stats = |counts: &[u64; 2]| {
        let mut stats = FeatureStats::default();
        [stats.null_share, stats.mean_length] =
            counts.map(|count| count as f64 / survey.rows as f64);
        stats
    };
    names.cloned().zip(survey.counts.iter().map(stats)).collect()
}

pub(crate) fn order_of(model: &Model) -> Order {
    let shuffle_seed = model.data.shuffle.then_some(model.seed);
    Order { batch_size: model.data.batch_size, shuffle_seed }
}

/// For a process that will train the model.
pub fn check_cpu(model: &Model, isa: Isa) -> Result<(), Error> {
    if model.train.precision == Float::F32 || isa.has_bf16() {
        return Ok(());
    }
    let cause = if Isa::best().has_bf16() {
        format!("{isa}, from --isa or XDL_ISA, leaves out")
    } else {
        "this CPU lacks".into()
    };
    let message = format!("\"bf16\" needs the AVX-512 BF16 instructions, which {cause}");
    Err(model
        .error("train.precision", message)
        .help("set it to \"f32\"; a run may change between the two as it resumes")
        .into())
}

impl Job {
    pub fn new(model: Model, pool: &Pool) -> Result<Job, Error> {
        Job::of_versions(model, pool, &[], None)
    }

    /// With each Delta table at the version that it has among `pinned`. `resumed` is the model
    /// of the run that goes on.
    pub(crate) fn of_versions(
        mut model: Model,
        pool: &Pool,
        pinned: &[Arc<DeltaTable>],
        resumed: Option<&Model>,
    ) -> Result<Job, Error> {
        let files = Split::list(&model, pinned)?;
        let first = model.data.command.is_some().then(|| first_rows(&model)).transpose()?;
        match &first {
            Some(rows) => take_dense_widths(&mut model, rows)?,
            None => infer_dense_widths(&mut model, &files.train)?,
        }
        infer_content_widths(&mut model)?;
        let data = first.as_ref().map_or(TrainingRows::Files(&files.train), TrainingRows::Rows);
        let earlier = resumed.cloned().or_else(|| origin_model(&model));
        infer_list_forms(&mut model, data, earlier.as_ref());
        infer_classes(&mut model, data, resumed)?;
        let network = Network::compile(model)?;
        let model = &*network.model;
        let encoder = network.encoder(if model.data.holdout.is_some() {
            Purpose::Evaluate
        } else {
            Purpose::Train
        });
        let mut train = match &first {
            Some(rows) => Plan::of_command(&encoder, rows),
            None => Plan::new(pool, &files.train, &encoder)?,
        };
        let mut eval = None;
        if !files.eval.is_empty() {
            let plan = network.plan(pool, &files.eval, Purpose::Evaluate)?;
            remove_copies(model, &mut train, &plan)?;
            eval = Some(plan);
        }
        let test = plan_test(&network, pool, &mut train, eval.as_mut())?;
        if !model.data.follow {
            train.study_order(pool, &encoder);
        }
        if let Some(share) = model.data.holdout {
            let [kept, held] = hold_out(model, &train, share)?;
            (train, eval) = (kept, Some(held));
        }
        let plans = [
            ("data.train", first.is_none().then_some(&train)),
            ("data.eval", eval.as_ref()),
            ("data.test", test.as_ref()),
        ];
        if let Some((key, _)) =
            plans.into_iter().find(|(_, plan)| plan.is_some_and(|plan| plan.rows() == 0))
        {
            let error = model.error(key, "the files hold no rows");
            return Err(Error::Other(error.help("check the job that wrote them").to_string()));
        }
        let survey = match &first {
            Some(rows) => Survey::of_command(rows, &encoder)?,
            None => Survey::of_files(&train, &encoder),
        };
        let features = feature_stats(model, &survey);
        let job = Job {
            network,
            train: Arc::new(train),
            eval: eval.map(Arc::new),
            test: test.map(Arc::new),
            origin: None,
            features,
        };
        Ok(job.with_plan_spellings())
    }

    /// Has the network read ids as the training plan spells them.
    pub(crate) fn with_plan_spellings(mut self) -> Job {
        Arc::make_mut(&mut self.network.model).set_spellings(&self.train.spellings);
        self
    }

    /// Has columns give their ids as they did to the checkpoint's tables. Each of `columns` is a name
    /// here, and that column's name there.
    pub(crate) fn with_spellings_of<'a>(
        mut self,
        manifest: &Manifest,
        columns: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Job {
        let plan = Arc::make_mut(&mut self.train);
        for (ours, theirs) in columns {
            let Some(&spelling) = manifest.spellings.get(theirs) else {
                // Its folders have given numbers, whatever the new files hold.
                if manifest.inputs.contains_key(theirs)
                    && plan.spellings.get(ours) == Some(&Spelling::Text)
                {
                    plan.spellings.remove(ours);
                }
                continue;
            };
            let before = plan.spellings.insert(ours.clone(), spelling);
            if let Some(kind) = manifest.inputs.get(theirs).filter(|_| before != Some(spelling)) {
                plan.columns.insert(ours.clone(), kind.clone());
            }
        }
        self.with_plan_spellings()
    }

    /// A step of so many batches has its full weight from half of their rows on, or half of an
    /// epoch's where those are fewer.
    pub(crate) fn least_samples(&self, batches: u64) -> u64 {
        let data = &self.model().data;
        let has_epochs = !data.follow && data.command.is_none();
        let epoch = if has_epochs { self.train.rows() } else { u64::MAX };
        epoch.min(batches * data.batch_size as u64) / 2
    }

    pub fn model(&self) -> &Model {
        &self.network.model
    }

    /// The step that the run begins at.
    pub(crate) fn first_step(&self) -> u64 {
        self.origin.as_ref().map_or(0, |origin| origin.step)
    }

    pub(crate) fn order(&self) -> Order {
        order_of(self.model())
    }

    pub(crate) fn feed(
        &self,
        pool: &Arc<Pool>,
        plan: Arc<Plan>,
        encoder: Arc<Encoder>,
        order: Order,
    ) -> Feed {
        let Model { data, train, .. } = self.model();
        let epochs = if data.follow { 1 } else { train.epochs.unwrap_or(u64::MAX) };
        Feed::new(pool.clone(), plan, encoder, order, epochs)
    }

    /// The rows of one of the `parts` that an evaluation is cut into.
    pub(crate) fn eval_part(&self, part: usize, parts: usize) -> Option<Arc<Plan>> {
        let plan = self.eval.as_ref()?;
        let each = plan.rows().div_ceil(parts as u64);
        Some(Arc::new(plan.slice(part as u64 * each..(part as u64 + 1) * each)))
    }

    /// The coordinator's settings for this many workers.
    pub fn config(&self, workers: usize, lease: Duration) -> Result<Config, Error> {
        let Model { train, checkpoint, data, optimizer, .. } = self.model();
        let eval_rows = self.eval.as_ref().map_or(0, |plan| plan.rows());
        let rule = match train.mode {
            Mode::Sync { replicas_to_aggregate: Some(replicas) } if replicas > workers => {
                let error = self.model().error(
                    "train.replicas_to_aggregate",
                    format!("is {replicas}, and there are {workers} workers"),
                );
                return Err(error.help("lower it, or raise --workers").into());
            }
            Mode::Sync { replicas_to_aggregate } => {
                CommitRule::Sync { batches_per_step: replicas_to_aggregate.unwrap_or(workers) }
            }
            Mode::Async { max_staleness, .. } => CommitRule::Async {
                max_staleness: max_staleness.unwrap_or(LEAST_DEFAULT_STALENESS.max(workers as u64)),
            },
        };
        let batches_per_step = match rule {
            CommitRule::Sync { batches_per_step } => batches_per_step as u64,
            CommitRule::Async { .. } => 1,
        };
        Ok(Config {
            least_samples: self.least_samples(batches_per_step),
            workers,
            rule,
            batches_per_epoch: if data.follow {
                ROUND_BATCHES
            } else if data.command.is_some() {
                workers as u64 * STREAM_BATCHES
            } else {
                self.order().batches_per_epoch(&self.train)
            },
            follows: data.follow,
            streams: data.command.is_some(),
            shuffled: data.shuffle,
            epochs: train.epochs,
            max_steps: train.max_steps.map(|steps| steps.saturating_add(self.first_step())),
            hold_every: [train.eval_every_steps, checkpoint.every_steps]
                .into_iter()
                .flatten()
                .collect(),
            clips: optimizer.clip_norm.is_some(),
            score_parts: workers.max(eval_rows.div_ceil(SCORE_PART_ROWS) as usize),
            lease,
            replicas: train.mode.replicas().map(|replicas| match replicas {
                Replicas::LocalSgd { merge_every } => {
                    ReplicaRule::Average { every: merge_every.saturating_mul(workers as u64) }
                }
                Replicas::Ako { .. } => ReplicaRule::Share,
            }),
            exchanges: self.model().trains_server_towers(),
        })
    }
}

//! Events that come while an effect is being carried out. The simulator cannot show those, since it
//! has one thread.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use xdl_checkpoint::Manifest;
use xdl_job::{Job, Summary};
use xdl_kernels::{Isa, Pool};
use xdl_model_server::{Save, Saved};
use xdl_protocol::{Ending, EpochShape};
use xdl_spec::Model;

use super::{Effect, GenerationStart, Outcome, Published, StateMachine, initial_progress};
use crate::{Config, Directive, HookOutcome, Poll, Reply, Report, Trained};

const BATCHES: u64 = 12;
const WORKERS: usize = 3;

static JOB: LazyLock<Job> = LazyLock::new(|| {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../models/logistic.toml");
    let settings = ["train.mode=async", "train.epochs=1", "checkpoint.every_steps=4"];
    let model = Model::load(&path, &settings.map(String::from)).unwrap();
    Job::new(model, &Pool::new(1, Isa::best()).unwrap()).unwrap()
});

fn config() -> Config {
    let epoch = EpochShape::Fixed { batches: BATCHES };
    Config { epoch, ..Config::new(&JOB, WORKERS, Duration::from_secs(10)) }
}

fn generation_start(generation: u64) -> GenerationStart {
    let progress = initial_progress(&JOB, &config(), None).unwrap();
    GenerationStart {
        generation,
        claim_hash: 0,
        rollbacks: 0,
        progress,
        manifest: None,
        gate: None,
    }
}

/// The state machine, with workers that do what they are told, and storage that takes its time.
struct Run {
    machine: StateMachine,
    polls: Vec<Poll>,
    running: Option<Effect>,
    draft: Option<Manifest>,
    published_steps: Vec<u64>,
    has_summary: bool,
    trained: BTreeSet<u64>,
}

impl Run {
    fn new() -> Run {
        Run {
            machine: StateMachine::new(JOB.clone(), config(), generation_start(1), Duration::ZERO),
            polls: (0..WORKERS).map(|worker| Poll { worker, ..Poll::default() }).collect(),
            running: None,
            draft: None,
            published_steps: Vec::new(),
            has_summary: false,
            trained: BTreeSet::new(),
        }
    }

    /// Sends the worker's report, and makes its next one. A report that `is_repeated` arrives twice.
    fn poll(&mut self, worker: usize, is_repeated: bool) -> Directive {
        let mut poll = self.polls[worker].clone();
        let report = poll.report.take();
        if is_repeated {
            self.machine.receive(&poll, report.clone());
        }
        self.machine.receive(&poll, report);
        self.begin_effect();
        let reply = self.machine.reply(&poll);
        self.begin_effect();
        poll.generation = reply.version.generation;
        poll.step = reply.version.step;
        poll.term = reply.chief.as_ref().map_or(0, |chief| chief.term);
        poll.report = self.report_on(&reply);
        self.polls[worker] = poll;
        reply.directive
    }

    fn report_on(&mut self, reply: &Reply) -> Option<Report> {
        if let Some(pending) = reply.chief.as_ref().and_then(|chief| chief.saving) {
            return Some(Report::Saved(pending.save, Saved::default()));
        }
        match &reply.directive {
            Directive::Restore { .. } => Some(Report::Restored),
            &Directive::Train { batch, .. } => {
                self.trained.insert(batch);
                let trained = Trained {
                    batch,
                    samples: 1,
                    losses: vec![0.5],
                    null_labels: vec![0],
                    ends_stream: false,
                    gate_sums: None,
                    skipped_rows: 0,
                    is_blank: false,
                };
                Some(Report::Trained(trained, None))
            }
            Directive::HookPhase { ending, .. } => Some(Report::HooksDone(HookOutcome {
                hooks: Default::default(),
                save: Some(Save { step: reply.version.step, parent: None }),
                is_best: false,
                ending: ending.clone(),
            })),
            _ => None,
        }
    }

    fn begin_effect(&mut self) {
        if let Some(effect) = self.machine.take_effect() {
            assert!(self.running.replace(effect).is_none(), "two effects at once");
        }
    }

    fn finish_effect(&mut self) {
        let Some(effect) = self.running.take() else { return };
        let outcome = match effect {
            Effect::CheckClaim => Outcome::ClaimChecked(Ok(false)),
            Effect::RollBack { .. } => Outcome::RolledBack(Ok(Box::new(generation_start(2)))),
            Effect::DraftManifest { manifest, .. } => {
                assert!(self.draft.replace(*manifest).is_none(), "a draft is overwritten");
                Outcome::Drafted
            }
            Effect::Publish { .. } => {
                let manifest = self.draft.take().expect("a draft for each manifest");
                assert_eq!(manifest.samples, manifest.step);
                self.published_steps.push(manifest.step);
                Outcome::Published(Ok(Box::new(Published { manifest, pruned: Ok(()) })))
            }
            Effect::Conclude(_) => {
                self.has_summary = true;
                Outcome::Concluded { summary: Box::<Summary>::default(), is_replaced: false }
            }
            _ => unreachable!("this run neither evaluates nor follows its data"),
        };
        self.machine.complete(outcome);
        self.begin_effect();
    }

    /// Has worker 0 alone work until an effect that `is_wanted` has begun.
    fn work_until(&mut self, is_wanted: fn(&Effect) -> bool) {
        for _ in 0..100 {
            self.poll(0, false);
            while let Some(effect) = &self.running {
                if is_wanted(effect) {
                    return;
                }
                self.finish_effect();
            }
        }
        panic!("the effect never comes");
    }

    fn lose_a_server(&mut self) {
        self.work_until(|effect| matches!(effect, Effect::DraftManifest { .. }));
        self.finish_effect();
        self.polls[0].report = Some(Report::Lost("a server has restarted".into()));
        self.work_until(|effect| matches!(effect, Effect::RollBack { .. }));
    }
}

#[test]
fn however_long_effects_take_each_checkpoint_is_published_once_and_the_summary_comes_before_the_end()
 {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut run = Run::new();
        let has_finished = (0..10_000).any(|_| {
            if rng.u8(..8) == 0 {
                run.finish_effect();
            }
            let directive = run.poll(rng.usize(..WORKERS), rng.bool());
            if let Directive::HookPhase { .. } = directive {
                assert!(run.running.is_none(), "seed {seed}: a hook phase during an effect");
            }
            directive == Directive::End(Ending::Finished)
        });
        assert!(has_finished && run.has_summary, "seed {seed}");
        assert_eq!(run.published_steps, [4, 8, 12], "seed {seed}");
        assert!(run.trained.into_iter().eq(0..BATCHES), "seed {seed}");
    }
}

#[test]
fn other_workers_train_on_while_a_manifest_is_being_written() {
    let mut run = Run::new();
    run.work_until(|effect| matches!(effect, Effect::Publish { .. }));
    let step_before = run.machine.status().step;
    for _ in 0..3 {
        assert!(matches!(run.poll(1, false), Directive::Train { .. }));
    }
    assert_eq!(run.machine.status().step, step_before + 2);
    assert_eq!(run.machine.status().saved_step, 0);
    run.finish_effect();
    assert_eq!(run.machine.status().saved_step, 4);
}

#[test]
fn during_a_rollback_workers_wait_and_a_second_report_of_the_loss_costs_nothing() {
    let mut run = Run::new();
    run.lose_a_server();
    run.polls[0].report = Some(Report::Lost("the same server".into()));
    assert_eq!(run.poll(0, false), Directive::Wait);
    assert_eq!(run.poll(1, false), Directive::Wait);
    run.finish_effect();
    assert!(run.running.is_none());
    assert_eq!(run.poll(1, false), Directive::Restore { step: 0 });
    assert_eq!(run.machine.status().generation, 2);
}

#[test]
fn an_end_that_is_asked_for_during_a_rollback_outlasts_it() {
    for ending in [Ending::Interrupted, Ending::Failed("no worker is left".into())] {
        let mut run = Run::new();
        run.lose_a_server();
        match &ending {
            Ending::Failed(cause) => run.machine.abort(cause.clone()),
            _ => run.machine.interrupt(),
        }
        run.finish_effect();
        assert_eq!(run.poll(1, false), Directive::Wait);
        run.finish_effect();
        assert_eq!(run.poll(1, false), Directive::End(ending));
    }
}

#[test]
fn a_slow_look_at_the_claim_is_not_followed_at_once_by_another() {
    let mut run = Run::new();
    run.machine.advance_clock(Duration::from_secs(6));
    run.work_until(|effect| matches!(effect, Effect::CheckClaim));
    run.machine.advance_clock(Duration::from_secs(12));
    run.finish_effect();
    run.poll(0, false);
    assert!(run.running.is_none());
}

#[test]
fn a_stragglers_loss_does_not_undo_the_last_checkpoint() {
    let mut run = Run::new();
    run.work_until(|effect| matches!(effect, Effect::Publish { is_awaited: true, .. }));
    run.polls[1].generation = 1;
    run.polls[1].report = Some(Report::Damaged("too late".into()));
    run.poll(1, false);
    run.finish_effect();
    let status = run.machine.status();
    assert!(status.is_concluding && status.saved_step == BATCHES);
    run.finish_effect();
    assert_eq!(run.poll(1, false), Directive::End(Ending::Finished));
}

#[test]
fn after_a_panic_in_an_effect_the_summary_is_tried_once() {
    let mut run = Run::new();
    run.work_until(|effect| matches!(effect, Effect::Publish { .. }));
    run.machine.complete(Outcome::Panicked);
    assert!(matches!(run.machine.take_effect(), Some(Effect::Conclude(_))));
    run.machine.complete(Outcome::Panicked);
    assert!(run.machine.take_effect().is_none());
    assert!(matches!(run.machine.status().ending, Some(Ending::Failed(_))));
}

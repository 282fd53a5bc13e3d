//! A worker's poll of the coordinator, with its report.

use xdl_coordinator::{HeadStart, HookOutcome, Member, Poll, Report, Trained, WorkerFailure};
use xdl_gate::{BatchSums, FeatureCounts, TaskSums};
use xdl_inference::{Network, Predictions};
use xdl_protocol::Ending;
use xdl_rpc::proto::{self, poll_request as wire};
use xdl_rpc::{Invalid, require};
use xdl_spec::Model;

use super::errors::{read_ending, write_ending};
use super::predictions::{read_predictions, write_predictions};
use super::saves::{read_save, read_saved, write_save, write_saved};
use super::text::{read_json, read_text};
use super::version::read_scale;

const ADDRESS_BYTES: usize = 300;

pub(crate) fn write_poll(model: &Model, poll: Poll) -> proto::PollRequest {
    let member = |Member { incarnation, address }| wire::Member { life: incarnation, address };
    let head_start =
        |HeadStart { batch, generation, step }| wire::HeadStart { batch, generation, step };
    proto::PollRequest {
        worker: poll.worker as u32,
        process: poll.process,
        generation: poll.generation,
        step: poll.step,
        term: poll.term,
        seen: poll.seen_step,
        report: poll.report.map(|report| write_report(model, report)),
        member: poll.member.map(member),
        head_start: poll.head_start.map(head_start),
        unused_ticket: poll.unused_ticket,
    }
}

pub(crate) fn read_poll(network: &Network, poll: proto::PollRequest) -> Result<Poll, Invalid> {
    let has_replicas = network.model.train.has_replicas();
    require(poll.member.is_some() == has_replicas, "it is for another `train.mode`")?;
    let member = poll.member.map(read_member).transpose()?;
    let report = poll.report.map(|report| read_report(network, report)).transpose()?;
    let head_start =
        |wire::HeadStart { batch, generation, step }| HeadStart { batch, generation, step };
    Ok(Poll {
        worker: poll.worker as usize,
        process: poll.process,
        generation: poll.generation,
        step: poll.step,
        term: poll.term,
        seen_step: poll.seen,
        report,
        member,
        head_start: poll.head_start.map(head_start),
        unused_ticket: poll.unused_ticket,
    })
}

fn read_member(wire::Member { life, address }: wire::Member) -> Result<Member, Invalid> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    require(
        address.len() <= ADDRESS_BYTES && address.bytes().all(is_allowed),
        "its address is not HOST:PORT",
    )?;
    Ok(Member { incarnation: life, address })
}

fn write_report(model: &Model, report: Report) -> wire::Report {
    match report {
        Report::Restored => wire::Report::Restored(proto::Empty {}),
        Report::Damaged(text) => wire::Report::Damaged(text),
        Report::Lost(text) => wire::Report::Lost(text),
        Report::Trained(trained, predictions) => {
            wire::Report::Trained(write_trained(trained, predictions))
        }
        Report::StreamEnded(batch) => wire::Report::DrainedBatch(batch),
        Report::StreamQuiet(batch) => wire::Report::QuietBatch(batch),
        Report::StreamReady(batch) => wire::Report::ReadyBatch(batch),
        Report::Measured { scale } => wire::Report::MeasuredScale(scale),
        Report::Scored { part, predictions } => {
            wire::Report::Scored(write_predictions(part, &predictions))
        }
        Report::TowersUpdated { end_step } => wire::Report::ExchangedStep(end_step),
        Report::Flushed { merge } => wire::Report::FlushedRound(merge),
        Report::Contributed { merge } => wire::Report::ContributedRound(merge),
        Report::NeedsBarrier => wire::Report::Hold(proto::Empty {}),
        Report::NeedsEvaluation => wire::Report::Evaluate(proto::Empty {}),
        Report::NeedsVerdict => wire::Report::Judge(proto::Empty {}),
        Report::HooksDone(outcome) => wire::Report::HooksDone(wire::HookOutcome {
            hooks: serde_json::Value::Object(outcome.hooks).to_string(),
            save: outcome.save.map(write_save),
            is_best: outcome.is_best,
            ending: outcome.ending.as_ref().map(write_ending),
        }),
        Report::Saved(save, saved) => wire::Report::Written(wire::Written {
            save: Some(write_save(save)),
            saved: Some(write_saved(model, &saved)),
        }),
        Report::Unsaved(save, cause) => {
            wire::Report::Unsaved(wire::Unsaved { save: Some(write_save(save)), cause })
        }
        Report::Failed(failure) => wire::Report::Failed(wire::Failed {
            cause: failure.message,
            weights_are_sound: failure.weights_are_sound,
            in_data: failure.in_data,
            unread_batch: failure.unread,
        }),
    }
}

fn read_report(network: &Network, report: wire::Report) -> Result<Report, Invalid> {
    Ok(match report {
        wire::Report::Restored(_) => Report::Restored,
        wire::Report::Damaged(text) => Report::Damaged(read_text(text)?),
        wire::Report::Lost(text) => Report::Lost(read_text(text)?),
        wire::Report::Trained(trained) => read_trained(network, trained)?,
        wire::Report::DrainedBatch(batch) => Report::StreamEnded(batch),
        wire::Report::QuietBatch(batch) => Report::StreamQuiet(batch),
        wire::Report::ReadyBatch(batch) => Report::StreamReady(batch),
        wire::Report::MeasuredScale(scale) => Report::Measured { scale: read_scale(scale)? },
        wire::Report::Scored(scored) => Report::Scored {
            part: scored.part as usize,
            predictions: read_predictions(network, &scored)?,
        },
        wire::Report::ExchangedStep(end_step) => Report::TowersUpdated { end_step },
        wire::Report::FlushedRound(merge) => Report::Flushed { merge },
        wire::Report::ContributedRound(merge) => Report::Contributed { merge },
        wire::Report::Hold(_) => Report::NeedsBarrier,
        wire::Report::Evaluate(_) => Report::NeedsEvaluation,
        wire::Report::Judge(_) => Report::NeedsVerdict,
        wire::Report::HooksDone(outcome) => Report::HooksDone(read_hook_outcome(outcome)?),
        wire::Report::Written(wire::Written { save, saved }) => {
            let (save, saved) = save.zip(saved).ok_or("it names no files")?;
            let saved = read_saved(&network.model, saved)?;
            require(saved.is_complete(&network.model), "its files are not a whole checkpoint")?;
            Report::Saved(read_save(save), saved)
        }
        wire::Report::Unsaved(wire::Unsaved { save, cause }) => {
            Report::Unsaved(read_save(save.ok_or("it names no save")?), read_text(cause)?)
        }
        wire::Report::Failed(failed) => Report::Failed(WorkerFailure {
            message: read_text(failed.cause)?,
            weights_are_sound: failed.weights_are_sound,
            in_data: failed.in_data,
            unread: failed.unread_batch,
        }),
    })
}

fn write_trained(trained: Trained, predictions: Option<Predictions>) -> wire::Trained {
    let sums = trained.gate_sums.unwrap_or_default();
    wire::Trained {
        batch: trained.batch,
        samples: trained.samples,
        losses: trained.losses,
        null_labels: trained.null_labels,
        scored: predictions.map(|predictions| write_predictions(0, &predictions)),
        ends_stream: trained.ends_stream,
        skipped_rows: trained.skipped_rows,
        is_blank: trained.is_blank,
        task_sums: sums.tasks.into_iter().flat_map(TaskSums::to_array).collect(),
        feature_counts: sums.features.into_iter().flat_map(FeatureCounts::to_array).collect(),
    }
}

fn read_gate_sums(model: &Model, trained: &wire::Trained) -> Result<Option<BatchSums>, Invalid> {
    if trained.task_sums.is_empty() {
        return Ok(None);
    }
    let (tasks, _) = trained.task_sums.as_chunks();
    let (features, _) = trained.feature_counts.as_chunks();
    let sums = BatchSums {
        rows: trained.samples,
        tasks: tasks.iter().copied().map(TaskSums::from_array).collect(),
        features: features.iter().copied().map(FeatureCounts::from_array).collect(),
    };
    let fits = tasks.len() == model.tasks.len()
        && features.len() == model.sparse.len() + model.dense.len();
    require(fits, "its sums are of other tasks or features")?;
    Ok(Some(sums))
}

fn read_trained(network: &Network, trained: wire::Trained) -> Result<Report, Invalid> {
    let model = &network.model;
    let gate_sums = read_gate_sums(model, &trained)?;
    let wire::Trained {
        batch,
        samples,
        losses,
        null_labels,
        scored,
        ends_stream,
        skipped_rows,
        is_blank,
        ..
    } = trained;
    require(
        losses.len() == model.losses().len() && null_labels.len() == model.tasks.len(),
        "it reports on another number of tasks",
    )?;
    let is_in_range = (1..=model.data.batch_size as u64).contains(&samples)
        && (!ends_stream || model.data.command.is_some())
        && skipped_rows <= model.data.batch_size as u64
        && (!is_blank || model.data.kafka.is_some())
        && null_labels.iter().all(|&count| count <= samples)
        && losses.iter().all(|loss| loss.is_finite());
    require(is_in_range, "its counts or losses are out of range")?;

    // Only a run that follows its data scores each batch before it learns from it.
    let scored_rows = scored.as_ref().map(|scored| scored.rows);
    require(
        scored_rows == model.data.follow.then_some(samples),
        "its scores do not fit its batch",
    )?;
    let predictions = scored.map(|scored| read_predictions(network, &scored)).transpose()?;
    let trained = Trained {
        batch,
        samples,
        losses,
        null_labels,
        ends_stream,
        gate_sums,
        skipped_rows,
        is_blank,
    };
    Ok(Report::Trained(trained, predictions))
}

fn read_hook_outcome(outcome: wire::HookOutcome) -> Result<HookOutcome, Invalid> {
    let save = outcome.save.map(read_save);
    let ending = outcome.ending.map(read_ending);
    let must_save =
        outcome.is_best || matches!(ending, Some(Ending::Finished | Ending::StoppedEarly));
    require(save.is_some() || !must_save, "it has begun no save")?;
    let hooks = read_json(&read_text(outcome.hooks)?)?;
    Ok(HookOutcome { hooks, save, is_best: outcome.is_best, ending })
}

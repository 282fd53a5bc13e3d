//! The coordinator's reply to a poll, with its directive.

use std::time::Duration;

use xdl_coordinator::{
    ChiefState, Directive, Lookahead, Peer, PendingSave, ReplicaState, Reply, StepRecord, Ticket,
};
use xdl_rpc::proto::{self, poll_response as wire};
use xdl_rpc::{Invalid, require};

use super::errors::{read_ending, write_ending};
use super::saves::{read_save, write_save};
use super::text::read_json;
use super::version::{
    read_mandate, read_tower_update, read_version, write_mandate, write_tower_update, write_version,
};

pub(crate) fn write_reply(reply: Reply) -> proto::PollResponse {
    proto::PollResponse {
        version: Some(write_version(&reply.version)),
        total_steps: reply.total_steps,
        score_parts: reply.score_parts as u64,
        chief: reply.chief.map(write_chief_state),
        replica: reply.replica.map(write_replica_state),
        directive: write_directive(reply.directive),
        lookahead: Some(write_lookahead(reply.lookahead)),
    }
}

pub(crate) fn read_reply(reply: proto::PollResponse) -> Result<Reply, Invalid> {
    let directive = read_directive(reply.directive)?;
    match directive {
        Directive::Score { part } => require((part as u64) < reply.score_parts, "no such part")?,
        Directive::HookPhase { .. } => require(
            reply.chief.is_some(),
            "a request for the chief's hooks comes without the run's state",
        )?,
        _ => {}
    }
    Ok(Reply {
        directive,
        lookahead: read_lookahead(reply.lookahead.unwrap_or_default())?,
        version: read_version(reply.version)?,
        total_steps: reply.total_steps,
        score_parts: reply.score_parts as usize,
        chief: reply.chief.map(read_chief_state).transpose()?,
        replica: reply.replica.map(read_replica_state),
    })
}

/// Whether a reply gives the worker nothing to do, even as chief. See [`Reply::is_idle`].
pub(crate) fn is_idle(reply: &proto::PollResponse) -> bool {
    let has_news = |chief: &wire::ChiefState| {
        chief.hooks.is_some() || !chief.steps.is_empty() || chief.awaits_save
    };
    reply.directive.is_none() && !reply.chief.as_ref().is_some_and(has_news)
}

/// To wait is to have no directive.
fn write_directive(directive: Directive) -> Option<wire::Directive> {
    Some(match directive {
        Directive::Wait => return None,
        Directive::Restore { step } => wire::Directive::RestoreStep(step),
        Directive::Train { batch, upcoming } => {
            wire::Directive::Train(wire::Train { batch, upcoming })
        }
        Directive::Await(batch) => wire::Directive::AwaitBatch(batch),
        Directive::Measure { batches } => wire::Directive::Measure(wire::Measure { batches }),
        Directive::Score { part } => wire::Directive::ScorePart(part as u64),
        Directive::UpdateTowers(update) => wire::Directive::Exchange(write_tower_update(&update)),
        Directive::Flush => wire::Directive::Flush(proto::Empty {}),
        Directive::Contribute { with_state } => wire::Directive::ContributeWithState(with_state),
        Directive::HookPhase { ending, must_save } => wire::Directive::HookPhase(wire::HookPhase {
            ending: ending.as_ref().map(write_ending),
            must_save,
        }),
        Directive::End(ending) => wire::Directive::End(write_ending(&ending)),
    })
}

fn read_directive(directive: Option<wire::Directive>) -> Result<Directive, Invalid> {
    let Some(directive) = directive else { return Ok(Directive::Wait) };
    Ok(match directive {
        wire::Directive::RestoreStep(step) => Directive::Restore { step },
        wire::Directive::Train(wire::Train { batch, upcoming }) => {
            Directive::Train { batch, upcoming }
        }
        wire::Directive::AwaitBatch(batch) => Directive::Await(batch),
        wire::Directive::Measure(wire::Measure { batches }) => Directive::Measure { batches },
        wire::Directive::ScorePart(part) => Directive::Score { part: part as usize },
        wire::Directive::Exchange(update) => {
            Directive::UpdateTowers(read_tower_update(Some(update))?)
        }
        wire::Directive::Flush(_) => Directive::Flush,
        wire::Directive::ContributeWithState(with_state) => Directive::Contribute { with_state },
        wire::Directive::HookPhase(wire::HookPhase { ending, must_save }) => {
            Directive::HookPhase { ending: ending.map(read_ending), must_save }
        }
        wire::Directive::End(ending) => Directive::End(read_ending(ending)),
    })
}

fn write_lookahead(lookahead: Lookahead) -> wire::Lookahead {
    let Lookahead { keeps_head_start, next_batch, batch_after_next, ticket } = lookahead;
    wire::Lookahead {
        keeps_head_start,
        next_batch,
        batch_after_next,
        mandate: ticket.as_ref().map(|ticket| write_mandate(&ticket.mandate)),
        ticket: ticket.map_or(0, |ticket| ticket.number),
    }
}

fn read_lookahead(lookahead: wire::Lookahead) -> Result<Lookahead, Invalid> {
    let wire::Lookahead { keeps_head_start, next_batch, batch_after_next, mandate, ticket: number } =
        lookahead;
    let mandate = mandate.map(read_mandate).transpose()?;
    let ticket = mandate.map(|mandate| Ticket { number, mandate });
    Ok(Lookahead { keeps_head_start, next_batch, batch_after_next, ticket })
}

fn write_chief_state(chief: ChiefState) -> wire::ChiefState {
    wire::ChiefState {
        term: chief.term,
        awaits_save: chief.awaits_save(),
        hooks: chief.hooks.map(|hooks| serde_json::Value::Object(hooks).to_string()),
        metrics: chief.metrics.map(|metrics| serde_json::json!(metrics).to_string()),
        judgement: chief.judgement.map(|judgement| serde_json::json!(judgement).to_string()),
        steps: chief.records.into_iter().map(write_step_record).collect(),
        is_holding: chief.has_barrier,
        saved_step: chief.saved_step,
        parent: chief.parent,
        saving: chief.saving.map(|pending| write_save(pending.save)),
    }
}

fn read_chief_state(chief: wire::ChiefState) -> Result<ChiefState, Invalid> {
    let pending = |save| PendingSave { save: read_save(save), is_awaited: chief.awaits_save };
    Ok(ChiefState {
        term: chief.term,
        hooks: chief.hooks.as_deref().map(read_json).transpose()?,
        metrics: chief.metrics.as_deref().map(read_json).transpose()?,
        judgement: chief.judgement.as_deref().map(read_json).transpose()?,
        records: chief.steps.into_iter().map(read_step_record).collect::<Result<_, _>>()?,
        has_barrier: chief.is_holding,
        saved_step: chief.saved_step,
        parent: chief.parent,
        saving: chief.saving.map(pending),
    })
}

fn write_step_record(record: StepRecord) -> wire::Step {
    wire::Step {
        step: record.step,
        epoch: record.epoch,
        ends_epoch: record.ends_epoch,
        samples: record.samples,
        total_samples: record.total_samples,
        losses: record.losses,
        train_nanoseconds: record.train_time.as_nanos() as u64,
        staleness: record.staleness,
        lag: record.lag,
        skipped_rows: record.skipped_rows,
        running: record.running.map(|metrics| serde_json::json!(metrics).to_string()),
    }
}

fn read_step_record(step: wire::Step) -> Result<StepRecord, Invalid> {
    let mut record = StepRecord::default();
    record.step = step.step;
    record.epoch = step.epoch;
    record.ends_epoch = step.ends_epoch;
    record.samples = step.samples;
    record.total_samples = step.total_samples;
    record.losses = step.losses;
    record.train_time = Duration::from_nanos(step.train_nanoseconds);
    record.staleness = step.staleness;
    record.lag = step.lag;
    record.skipped_rows = step.skipped_rows;
    record.running = step.running.as_deref().map(read_json).transpose()?;
    Ok(record)
}

fn write_replica_state(replica: ReplicaState) -> wire::ReplicaState {
    wire::ReplicaState {
        round: replica.next_merge,
        updates: replica.updates,
        credited: replica.credited,
        peers: replica.peers.iter().map(|peer| peer.worker as u32).collect(),
        addresses: replica.peers.into_iter().map(|peer| peer.address).collect(),
    }
}

fn read_replica_state(replica: wire::ReplicaState) -> ReplicaState {
    let peer = |(worker, address): (u32, String)| Peer { worker: worker as usize, address };
    ReplicaState {
        next_merge: replica.round,
        updates: replica.updates,
        credited: replica.credited,
        peers: replica.peers.into_iter().zip(replica.addresses).map(peer).collect(),
    }
}

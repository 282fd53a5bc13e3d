//! Versions, polls and their replies.

use std::time::Duration;

use xdl_batch::id::PARTITIONS;
use xdl_batch::{Batch, Candidates, Dense, GroundTruth, Sparse, TaskTargets};
use xdl_checkpoint::{Part, TableSize, TowerCounts};
use xdl_coordinator::{
    Commit, Directive, Ending, Merge, Round, Seat, Standing, StepRecord, Trained, Version,
};
use xdl_inference::{Network, Tally};
use xdl_model_server::{Save, Saved};
use xdl_spec::{Model, limits};
use xdl_worker::{Briefing, Failure, Poll, Reply, Report, Review};

use super::tensors::{copied, is_scale, values};
use super::{Invalid, require};
use crate::proto::{self, ending::Kind, poll_request as asked, poll_response as told};

const TEXT_BYTES: usize = 1 << 20;

pub(crate) fn write_version(version: &Version) -> proto::Version {
    let commit = version
        .commit
        .as_ref()
        .map(|commit| proto::Commit { batches: commit.batches.clone(), scale: commit.scale });
    let merge = version.merge.as_ref().map(|Merge { round, shares }| {
        let (workers, shares) =
            shares.iter().map(|&(worker, share)| (worker as u32, share)).unzip();
        proto::Merge { round: *round, workers, shares }
    });
    proto::Version { generation: version.generation, step: version.step, commit, merge }
}

pub(crate) fn read_version(version: Option<proto::Version>) -> Result<Version, Invalid> {
    let proto::Version { generation, step, commit, merge } = version.ok_or("it has no version")?;
    let read = |proto::Commit { batches, scale }| {
        require(is_scale(scale), "its scale is out of range")?;
        read_batches(batches).map(|batches| Commit { batches, scale })
    };
    let read_merge = |proto::Merge { round, workers, shares }| {
        let fits = (1..=limits::WORKERS).contains(&workers.len()) && workers.len() == shares.len();
        require(fits && shares.iter().all(|&share| is_scale(share)), "its merge is out of range")?;
        Ok::<_, Invalid>(Merge {
            round,
            shares: workers.into_iter().map(|worker| worker as usize).zip(shares).collect(),
        })
    };
    Ok(Version {
        generation,
        step,
        commit: commit.map(read).transpose()?,
        merge: merge.map(read_merge).transpose()?,
    })
}

pub(crate) fn write_round(Round { steps, updates }: &Round) -> proto::Round {
    proto::Round { first_step: steps.start, end_step: steps.end, updates: *updates }
}

pub(crate) fn read_round(round: Option<proto::Round>) -> Result<Round, Invalid> {
    let round =
        round.filter(|round| round.first_step < round.end_step).ok_or("its round has no steps")?;
    Ok(Round { steps: round.first_step..round.end_step, updates: round.updates })
}

pub(crate) fn read_batches(batches: Vec<u64>) -> Result<Vec<u64>, Invalid> {
    require(
        (1..=limits::WORKERS).contains(&batches.len()) && batches.is_sorted_by(|a, b| a < b),
        "its batches are not a rising list",
    )?;
    Ok(batches)
}

pub(crate) fn write_ending(ending: &Ending) -> proto::Ending {
    let (kind, cause) = match ending {
        Ending::Finished => (Kind::Finished, ""),
        Ending::StoppedEarly => (Kind::StoppedEarly, ""),
        Ending::Interrupted => (Kind::Interrupted, ""),
        Ending::Failed(cause) => (Kind::Failed, cause.as_str()),
        _ => unreachable!("the crates are released together"),
    };
    proto::Ending { kind: kind.into(), cause: cause.to_owned() }
}

pub(crate) fn read_ending(ending: proto::Ending) -> Ending {
    match ending.kind() {
        Kind::Finished => Ending::Finished,
        Kind::StoppedEarly => Ending::StoppedEarly,
        Kind::Interrupted => Ending::Interrupted,
        Kind::Failed => Ending::Failed(ending.cause),
    }
}

pub(crate) fn write_save(Save { step, parent }: Save) -> proto::Save {
    proto::Save { step, parent }
}

pub(crate) fn read_save(proto::Save { step, parent }: proto::Save) -> Save {
    Save { step, parent }
}

/// In the order of their numbers on the wire.
const FILE_KINDS: [xdl_checkpoint::PartKind; 3] = [
    xdl_checkpoint::PartKind::Rows,
    xdl_checkpoint::PartKind::Pending,
    xdl_checkpoint::PartKind::Removed,
];

pub(crate) fn write_saved(model: &Model, saved: &Saved) -> proto::Saved {
    let file = |part: &Part| proto::saved::File {
        table: model
            .tables
            .iter()
            .position(|table| Some(&table.name) == part.table.as_ref())
            .map(|index| index as u32),
        kind: FILE_KINDS.iter().position(|kind| *kind == part.kind).expect("all are listed") as i32,
        first_partition: part.partitions.start as u32,
        end_partition: part.partitions.end as u32,
        generation: part.generation,
        attempt: part.attempt,
        bytes: part.bytes,
        xxh3: u64::from_str_radix(&part.xxh3, 16).expect("written by this process"),
    };
    let tables = saved
        .tables
        .iter()
        .map(|table| proto::saved::Table { rows: table.rows, bytes: table.bytes });
    let towers = saved.towers.iter().map(
        |&TowerCounts { content_rows, runs, ids_without_content, content_checksum, .. }| {
            proto::saved::Tower { content_checksum, content_rows, runs, ids_without_content }
        },
    );
    proto::Saved {
        files: saved.files.iter().map(file).collect(),
        tables: tables.collect(),
        towers: towers.collect(),
    }
}

pub(crate) fn read_saved(model: &Model, saved: proto::Saved) -> Result<Saved, Invalid> {
    require(saved.tables.len() == model.tables.len(), "it has sizes for another number of tables")?;
    let part = |file: proto::saved::File| {
        let table = file
            .table
            .map(|index| {
                model.tables.get(index as usize).ok_or("it names a table that the model lacks")
            })
            .transpose()?;
        let partitions = file.first_partition as usize..file.end_partition as usize;
        require(
            !partitions.is_empty() && partitions.end <= PARTITIONS,
            "a file's partitions are out of range",
        )?;
        let proto::saved::File { generation, attempt, bytes, xxh3, .. } = file;
        Ok(Part {
            table: table.map(|table| table.name.clone()),
            kind: *FILE_KINDS.get(file.kind as usize).ok_or("a file is of no known kind")?,
            partitions,
            generation,
            attempt,
            bytes,
            xxh3: format!("{xxh3:016x}"),
        })
    };
    let tables = saved.tables.iter().map(|table| TableSize::new(table.rows, table.bytes)).collect();
    let towers = saved
        .towers
        .iter()
        .map(
            |&proto::saved::Tower { content_rows, runs, ids_without_content, content_checksum }| {
                let mut counts = TowerCounts::default();
                counts.content_checksum = content_checksum;
                (counts.content_rows, counts.runs, counts.ids_without_content) =
                    (content_rows, runs, ids_without_content);
                counts
            },
        )
        .collect();
    Ok(Saved {
        files: saved.files.into_iter().map(part).collect::<Result<_, Invalid>>()?,
        tables,
        towers,
    })
}

/// A retrieval task's candidates travel as `groups`, and their log frequencies as `labels`.
fn write_scored_task(rows: usize, logits: &Dense, targets: &TaskTargets) -> asked::scored::Task {
    let (labels, groups) = match &targets.truth {
        GroundTruth::Labels(labels) => (labels, targets.groups.as_ref()),
        GroundTruth::Candidates(candidates) => (&candidates.log_frequencies, Some(&candidates.ids)),
    };
    let weights = targets.weights.as_ref().map_or(&[][..], |weights| &weights.values);
    asked::scored::Task {
        logits: copied(&logits.values),
        labels: copied(&labels.values),
        weights: copied(weights),
        groups: copied(groups.map_or(&[][..], |groups| &groups.ids)),
        group_offsets: match groups {
            Some(groups) => copied(&groups.segments),
            None => copied(&vec![0u32; rows + 1]),
        },
    }
}

fn write_tally(part: usize, Tally { rows, ids }: &Tally) -> asked::Scored {
    let task = |task: usize| write_scored_task(rows.rows, &rows.dense[task], &rows.targets[task]);
    asked::Scored {
        part: part as u64,
        rows: rows.rows as u64,
        tasks: (0..rows.dense.len()).map(task).collect(),
        ids: ids.iter().map(|[all, _]| *all).collect(),
        unseen_ids: ids.iter().map(|[_, unseen]| *unseen).collect(),
    }
}

fn read_tally(network: &Network, scored: &asked::Scored) -> Result<Tally, Invalid> {
    let rows = u32::try_from(scored.rows).map_err(|_| "it has too many rows")? as usize;
    require(
        scored.tasks.len() == if rows == 0 { 0 } else { network.model.tasks.len() },
        "it has scores for another number of tasks",
    )?;
    let mut batch = Batch { rows, ..Batch::default() };
    for ((task, spec), width) in
        scored.tasks.iter().zip(&network.model.tasks).zip(network.graph.output_widths())
    {
        let dense = |bytes: &[u8], width: usize| {
            require(
                bytes.len() == rows * width * size_of::<f32>(),
                "its scores have the wrong length",
            )?;
            values(bytes).map(|values| Dense { width, values })
        };
        batch.dense.push(dense(&task.logits, width)?);
        let labels = dense(&task.labels, if spec.candidate.is_some() { 1 } else { width })?;
        let is_weighted =
            spec.weight_column.is_some() || network.model.data.negatives_kept.is_some();
        let weights = dense(&task.weights, usize::from(is_weighted))?;
        let groups = Sparse {
            ids: values(&task.groups)?,
            values: Vec::new(),
            segments: values(&task.group_offsets)?,
        };
        let fits = groups.segments.len() == rows + 1
            && groups.segments.is_sorted()
            && groups.span(0..rows) == (0..groups.ids.len());
        require(fits, "its groups do not fit its rows")?;
        let mut targets = TaskTargets::default();
        if spec.candidate.is_some() {
            targets.truth =
                GroundTruth::Candidates(Candidates { ids: groups, log_frequencies: labels });
        } else {
            targets.truth = GroundTruth::Labels(labels);
            targets.groups = spec.group_by.is_some().then_some(groups);
        }
        targets.weights = is_weighted.then_some(weights);
        batch.targets.push(targets);
    }
    require(scored.ids.len() <= network.model.sparse.len(), "it counts the ids of other features")?;
    let ids = scored.ids.iter().zip(&scored.unseen_ids).map(|(&all, &unseen)| [all, unseen]);
    Ok(Tally { rows: batch, ids: ids.collect() })
}

pub(crate) fn write_poll(model: &Model, poll: Poll) -> proto::PollRequest {
    use asked::Report as Wire;
    let report = poll.report.map(|report| match report {
        Report::Restored => Wire::Restored(proto::Empty {}),
        Report::Damaged(text) => Wire::Damaged(text),
        Report::Lost(text) => Wire::Lost(text),
        Report::Trained(Trained { batch, samples, losses, null_labels, ends_stream }, tally) => {
            let scored = tally.map(|tally| write_tally(0, &tally));
            Wire::Trained(asked::Trained {
                batch,
                samples,
                losses,
                null_labels,
                scored,
                ends_stream,
            })
        }
        Report::Saved(save, saved) => Wire::Written(asked::Written {
            save: Some(write_save(save)),
            saved: Some(write_saved(model, &saved)),
        }),
        Report::Unsaved(save, cause) => {
            Wire::Unsaved(asked::Unsaved { save: Some(write_save(save)), cause })
        }
        Report::Measured { scale } => Wire::MeasuredScale(scale),
        Report::Scored { part, tally } => Wire::Scored(write_tally(part, &tally)),
        Report::Drained(batch) => Wire::DrainedBatch(batch),
        Report::Exchanged(step) => Wire::ExchangedStep(step),
        Report::Flushed(round) => Wire::FlushedRound(round),
        Report::Contributed(round) => Wire::ContributedRound(round),
        Report::Hold => Wire::Hold(proto::Empty {}),
        Report::Evaluate => Wire::Evaluate(proto::Empty {}),
        Report::Reviewed(Review { hooks, save, is_best, ending }) => {
            Wire::Reviewed(asked::Reviewed {
                hooks: serde_json::Value::Object(hooks).to_string(),
                save: save.map(write_save),
                is_best,
                ending: ending.as_ref().map(write_ending),
            })
        }
        Report::Failed(Failure { message, weights_are_sound, in_data, unread }) => {
            Wire::Failed(asked::Failed {
                cause: message,
                weights_are_sound,
                in_data,
                unread_batch: unread,
            })
        }
    });
    let Poll { worker, process, generation, step, term, seen, seat, .. } = poll;
    let seat = seat.map(|Seat { life, address }| asked::Seat { life, address });
    proto::PollRequest {
        worker: worker as u32,
        process,
        generation,
        step,
        term,
        seen,
        report,
        seat,
    }
}

pub(crate) fn read_poll(network: &Network, poll: proto::PollRequest) -> Result<Poll, Invalid> {
    use asked::Report as Wire;
    let model = &*network.model;
    let text =
        |text: String| require(text.len() <= TEXT_BYTES, "a text is too long").map(|()| text);
    let read = |report| {
        Ok::<_, Invalid>(match report {
            Wire::Restored(_) => Report::Restored,
            Wire::Damaged(damage) => Report::Damaged(text(damage)?),
            Wire::Lost(loss) => Report::Lost(text(loss)?),
            Wire::Trained(asked::Trained {
                batch,
                samples,
                losses,
                null_labels,
                scored,
                ends_stream,
            }) => {
                require(
                    [losses.len(), null_labels.len()] == [model.losses().len(), model.tasks.len()],
                    "it reports on another number of tasks",
                )?;
                let is_sound = (1..=model.data.batch_size as u64).contains(&samples)
                    && (!ends_stream || model.data.command.is_some())
                    && null_labels.iter().all(|&count| count <= samples);
                require(
                    is_sound && losses.iter().all(|loss| loss.is_finite()),
                    "its counts or losses are out of range",
                )?;
                require(
                    scored.as_ref().map(|scored| scored.rows)
                        == model.data.follow.then_some(samples),
                    "its scores do not fit its batch",
                )?;
                let tally = scored.map(|scored| read_tally(network, &scored)).transpose()?;
                Report::Trained(Trained { batch, samples, losses, null_labels, ends_stream }, tally)
            }
            Wire::MeasuredScale(scale) => require(is_scale(scale), "its scale is out of range")
                .map(|()| Report::Measured { scale })?,
            Wire::Scored(scored) => {
                Report::Scored { part: scored.part as usize, tally: read_tally(network, &scored)? }
            }
            Wire::DrainedBatch(batch) => Report::Drained(batch),
            Wire::ExchangedStep(step) => Report::Exchanged(step),
            Wire::FlushedRound(round) => Report::Flushed(round),
            Wire::ContributedRound(round) => Report::Contributed(round),
            Wire::Hold(_) => Report::Hold,
            Wire::Evaluate(_) => Report::Evaluate,
            Wire::Reviewed(asked::Reviewed { hooks, save, is_best, ending }) => {
                let (save, ending) = (save.map(read_save), ending.map(read_ending));
                let must_save =
                    is_best || matches!(ending, Some(Ending::Finished | Ending::StoppedEarly));
                require(save.is_some() || !must_save, "it has begun no save")?;
                Report::Reviewed(Review { hooks: json(&text(hooks)?)?, save, is_best, ending })
            }
            Wire::Written(asked::Written { save, saved }) => {
                let (save, saved) = save.zip(saved).ok_or("it names no files")?;
                let saved = read_saved(model, saved)?;
                require(saved.is_complete(model), "its files are not a whole checkpoint")?;
                Report::Saved(read_save(save), saved)
            }
            Wire::Unsaved(asked::Unsaved { save, cause }) => {
                Report::Unsaved(read_save(save.ok_or("it names no save")?), text(cause)?)
            }
            Wire::Failed(asked::Failed { cause, weights_are_sound, in_data, unread_batch }) => {
                Report::Failed(Failure {
                    message: text(cause)?,
                    weights_are_sound,
                    in_data,
                    unread: unread_batch,
                })
            }
        })
    };
    let proto::PollRequest { worker, process, generation, step, term, seen, report, seat } = poll;
    let is_address = |text: &str| {
        text.len() <= 300
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
    };
    require(
        seat.is_some() == model.train.mode.replicas().is_some(),
        "it is for another `train.mode`",
    )?;
    require(
        seat.as_ref().is_none_or(|seat| is_address(&seat.address)),
        "its address is not HOST:PORT",
    )?;
    Ok(Poll {
        worker: worker as usize,
        process,
        generation,
        step,
        term,
        seen,
        report: report.map(read).transpose()?,
        seat: seat.map(|asked::Seat { life, address }| Seat { life, address }),
    })
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    serde_json::from_str(text).map_err(|error| format!("its JSON does not read: {error}"))
}

pub(crate) fn write_reply(reply: Reply) -> proto::PollResponse {
    use told::Directive as Wire;
    let directive = match reply.directive {
        Directive::Restore { step } => Some(Wire::RestoreStep(step)),
        Directive::Train { batch, upcoming } => Some(Wire::Train(told::Train { batch, upcoming })),
        Directive::Measure { batches } => Some(Wire::Measure(told::Measure { batches })),
        Directive::Score { part } => Some(Wire::ScorePart(part as u64)),
        Directive::Review { ending, must_save } => Some(Wire::Review(told::Review {
            ending: ending.as_ref().map(write_ending),
            must_save,
        })),
        Directive::End(ending) => Some(Wire::End(write_ending(&ending))),
        Directive::Exchange(round) => Some(Wire::Exchange(write_round(&round))),
        Directive::Flush => Some(Wire::Flush(proto::Empty {})),
        Directive::Contribute { with_state } => Some(Wire::ContributeWithState(with_state)),
        Directive::Wait => None,
    };
    let step = |record: StepRecord| told::Step {
        step: record.step,
        epoch: record.epoch,
        ends_epoch: record.ends_epoch,
        samples: record.samples,
        total_samples: record.total_samples,
        losses: record.losses,
        train_nanoseconds: record.train_time.as_nanos() as u64,
        staleness: record.staleness,
        running: record.running.map(|metrics| serde_json::json!(metrics).to_string()),
    };
    let briefing = reply.briefing.map(
        |Briefing { term, hooks, records, is_holding, saved_step, metrics, parent, saving }| {
            told::Briefing {
                term,
                hooks: hooks.map(|hooks| serde_json::Value::Object(hooks).to_string()),
                metrics: metrics.map(|metrics| serde_json::json!(metrics).to_string()),
                steps: records.into_iter().map(step).collect(),
                is_holding,
                saved_step,
                parent,
                saving: saving.map(|(save, _)| write_save(save)),
                awaits_save: saving.is_some_and(|(_, is_awaited)| is_awaited),
            }
        },
    );
    let (version, total_steps) = (Some(write_version(&reply.version)), reply.total_steps);
    let standing = reply.standing.map(|Standing { round, updates, credited, peers }| {
        let (peers, addresses) =
            peers.into_iter().map(|(peer, address)| (peer as u32, address)).unzip();
        told::Standing { round, updates, credited, peers, addresses }
    });
    proto::PollResponse {
        version,
        standing,
        total_steps,
        score_parts: reply.score_parts as u64,
        briefing,
        directive,
    }
}

pub(crate) fn read_reply(reply: proto::PollResponse) -> Result<Reply, Invalid> {
    use told::Directive as Wire;
    let directive = match reply.directive {
        Some(Wire::RestoreStep(step)) => Directive::Restore { step },
        Some(Wire::Train(told::Train { batch, upcoming })) => Directive::Train { batch, upcoming },
        Some(Wire::Measure(told::Measure { batches })) => Directive::Measure { batches },
        Some(Wire::ScorePart(part)) => require(part < reply.score_parts, "no such part")
            .map(|()| Directive::Score { part: part as usize })?,
        Some(Wire::Review(told::Review { ending, must_save })) => {
            require(reply.briefing.is_some(), "a review comes with no briefing")?;
            Directive::Review { ending: ending.map(read_ending), must_save }
        }
        Some(Wire::End(ending)) => Directive::End(read_ending(ending)),
        Some(Wire::Exchange(round)) => Directive::Exchange(read_round(Some(round))?),
        Some(Wire::Flush(_)) => Directive::Flush,
        Some(Wire::ContributeWithState(with_state)) => Directive::Contribute { with_state },
        None => Directive::Wait,
    };
    let record = |told: told::Step| {
        let mut record = StepRecord::default();
        (record.step, record.epoch, record.ends_epoch) = (told.step, told.epoch, told.ends_epoch);
        (record.samples, record.total_samples) = (told.samples, told.total_samples);
        (record.losses, record.staleness) = (told.losses, told.staleness);
        record.train_time = Duration::from_nanos(told.train_nanoseconds);
        record.running = told.running.as_deref().map(json).transpose()?;
        Ok::<_, Invalid>(record)
    };
    let briefing = |briefing| {
        let told::Briefing {
            term,
            hooks,
            metrics,
            steps,
            is_holding,
            saved_step,
            parent,
            saving,
            awaits_save,
        } = briefing;
        let (hooks, metrics) =
            (hooks.as_deref().map(json).transpose()?, metrics.as_deref().map(json).transpose()?);
        Ok::<_, Invalid>(Briefing {
            term,
            hooks,
            records: steps.into_iter().map(record).collect::<Result<_, _>>()?,
            parent,
            saving: saving.map(|save| (read_save(save), awaits_save)),
            is_holding,
            saved_step,
            metrics,
        })
    };
    let standing =
        reply.standing.map(|told::Standing { round, updates, credited, peers, addresses }| {
            Standing {
                round,
                updates,
                credited,
                peers: peers.into_iter().map(|peer| peer as usize).zip(addresses).collect(),
            }
        });
    Ok(Reply {
        directive,
        standing,
        version: read_version(reply.version)?,
        total_steps: reply.total_steps,
        score_parts: reply.score_parts as usize,
        briefing: reply.briefing.map(briefing).transpose()?,
    })
}

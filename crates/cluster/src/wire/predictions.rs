//! The logits and labels that a worker sends to the coordinator, which makes metrics of them.

use xdl_batch::{Batch, Candidates, Dense, GroundTruth, Sparse, TaskTargets};
use xdl_inference::{IdCounts, Network, Predictions};
use xdl_rpc::proto::poll_request::{Scored, scored};
use xdl_rpc::tensors::{copy_to_bytes, read_values};
use xdl_rpc::{Invalid, require};

pub(super) fn write_predictions(part: usize, predictions: &Predictions) -> Scored {
    let Predictions { rows, ids } = predictions;
    let task = |task: usize| write_task(rows.rows, &rows.dense[task], &rows.targets[task]);
    let placings = predictions.placings();
    Scored {
        placings: copy_to_bytes(placings.map_or(&[][..], |placings| &placings.ids)),
        placing_offsets: copy_to_bytes(placings.map_or(&[][..], |placings| &placings.segments)),
        part: part as u64,
        rows: rows.rows as u64,
        tasks: (0..rows.dense.len()).map(task).collect(),
        ids: ids.iter().map(|counts| counts.all).collect(),
        unseen_ids: ids.iter().map(|counts| counts.unseen).collect(),
    }
}

/// A retrieval task's candidates travel as `groups`, and their log frequencies as `labels`.
fn write_task(rows: usize, logits: &Dense, targets: &TaskTargets) -> scored::Task {
    let (labels, groups) = match &targets.truth {
        GroundTruth::Labels(labels) => (labels, targets.groups.as_ref()),
        GroundTruth::Candidates(candidates) => (&candidates.log_frequencies, Some(&candidates.ids)),
    };
    let weights = targets.weights.as_ref().map_or(&[][..], |weights| &weights.values);
    scored::Task {
        logits: copy_to_bytes(&logits.values),
        labels: copy_to_bytes(&labels.values),
        weights: copy_to_bytes(weights),
        groups: copy_to_bytes(groups.map_or(&[][..], |groups| &groups.ids)),
        group_offsets: match groups {
            Some(groups) => copy_to_bytes(&groups.segments),
            None => copy_to_bytes(&vec![0u32; rows + 1]),
        },
    }
}

pub(super) fn read_predictions(network: &Network, scored: &Scored) -> Result<Predictions, Invalid> {
    let model = &network.model;
    let rows = u32::try_from(scored.rows).map_err(|_| "it has too many rows")? as usize;
    let tasks = if rows == 0 { 0 } else { model.tasks.len() };
    require(scored.tasks.len() == tasks, "it has scores for another number of tasks")?;

    let mut batch = Batch { rows, ..Batch::default() };
    let widths = network.graph.output_widths();
    for ((task, spec), width) in scored.tasks.iter().zip(&model.tasks).zip(widths) {
        let logit_width = if spec.measures_logits() { width } else { 0 };
        let label_width = if spec.candidate.is_some() { 1 } else { width };
        let is_weighted = spec.weight_column.is_some() || model.data.negatives_kept.is_some();
        batch.dense.push(read_matrix(&task.logits, rows, logit_width)?);
        let labels = read_matrix(&task.labels, rows, label_width)?;
        let weights = read_matrix(&task.weights, rows, usize::from(is_weighted))?;
        let groups = read_lists(&task.groups, &task.group_offsets, rows)?;

        let mut targets = TaskTargets::default();
        if spec.candidate.is_some() {
            targets.truth = GroundTruth::Candidates(Candidates {
                ids: groups,
                log_frequencies: labels,
                seen: None,
            });
        } else {
            targets.truth = GroundTruth::Labels(labels);
            targets.groups = spec.group_by.is_some().then_some(groups);
        }
        targets.weights = is_weighted.then_some(weights);
        batch.targets.push(targets);
    }

    let mut placings = None;
    if rows > 0 && model.recommending().is_some_and(|task| task.ranks_catalogue()) {
        placings = Some(read_lists(&scored.placings, &scored.placing_offsets, rows)?);
    }

    require(scored.ids.len() <= model.sparse.len(), "it counts the ids of other features")?;
    let ids = scored.ids.iter().zip(&scored.unseen_ids);
    let ids = ids.map(|(&all, &unseen)| IdCounts { all, unseen }).collect();
    Ok(Predictions { rows: batch, ids }.with_placings(placings))
}

fn read_matrix(bytes: &[u8], rows: usize, width: usize) -> Result<Dense, Invalid> {
    require(bytes.len() == rows * width * size_of::<f32>(), "its scores have the wrong length")?;
    Ok(Dense { width, values: read_values(bytes)? })
}

fn read_lists(ids: &[u8], offsets: &[u8], rows: usize) -> Result<Sparse, Invalid> {
    let groups =
        Sparse { ids: read_values(ids)?, values: Vec::new(), segments: read_values(offsets)? };
    let fits = groups.segments.len() == rows + 1
        && groups.segments.is_sorted()
        && groups.span(0..rows) == (0..groups.ids.len());
    require(fits, "its groups do not fit its rows")?;
    Ok(groups)
}

//! A dry run: one real batch forward and backward, with nothing written.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use xdl_batch::id::PARTITIONS;
use xdl_batch::{Shared, Unique};
use xdl_coordinator::{Config, initial_progress};
use xdl_data::PreparedBatch;
use xdl_executor::{Gradients, Inputs};
use xdl_job::{Error, Job, check_backend};
use xdl_kernels::Pool;
use xdl_model_server::{Parameters, Pull, PullPurpose};
use xdl_spec::{Mode, ServerTower};
use xdl_weights::SideInputs;

pub struct DryRun {
    pub total_steps: u64,
    /// The first batch's rows.
    pub batch_rows: usize,
    /// For each sparse feature, its ids in that batch.
    pub batch_ids: Vec<usize>,
    /// What the requests of that batch share.
    pub shared: Option<Shared>,
    /// For each table, one row with its optimiser state and its share of the index, at most.
    pub row_bytes: Vec<usize>,
    /// The dense weights with their optimiser state, gradient and working copies.
    pub dense_bytes: usize,
    /// The first batch's values and gradients, at most.
    pub batch_bytes: usize,
    /// Each task's loss on the first batch.
    pub losses: Vec<f64>,
    /// One for each server tower.
    pub content: Vec<ContentSize>,
}

pub struct ContentSize {
    pub rows: usize,
    pub bytes: usize,
}

pub fn dry_run(job: &Job, pool: &Arc<Pool>) -> Result<DryRun, Error> {
    let model = &job.network.model;
    let graph = &job.network.graph;
    check_backend(model, pool.isa())?;
    let prepared = job.first_batch(pool)?;
    let PreparedBatch { batch, shared, unique, .. } = &prepared;

    let (side_inputs, content) = side_inputs_for(job, pool, unique)?;
    let mut parameters =
        Parameters::new(model.clone(), &graph.server_side(), 0..PARTITIONS, &side_inputs.towers);
    parameters.pretrain(&side_inputs, &vec![job.origin.is_some(); model.tables.len()])?;
    let mut backend = job.network.backend(pool, 0)?;
    let mut rows = Vec::new();
    let purpose = PullPurpose::Training;
    let dense = Some(backend.weights_mut());
    parameters.read(pool, Pull { ids: &unique.tables, purpose, rows: &mut rows, dense });
    parameters.run_towers(pool, &unique.tables, purpose, &mut rows)?;
    let inputs = Inputs { batch, unique, rows: &rows, shared: shared.as_ref() };
    let losses = backend.gradients(pool, inputs, 0, &mut Gradients::default())?;

    let stored = parameters.training_bytes();
    // The worker has a copy of the weights, two packed forms of it, and the gradient.
    let worker_bytes = 4 * graph.layout.floats() * size_of::<f32>();
    let batch_ids = prepared.feature_ids();
    let activations = graph.activation_floats(batch.rows, |axis| batch_ids[axis]);
    Ok(DryRun {
        total_steps: total_steps(job)?,
        batch_rows: batch.rows,
        batch_ids,
        shared: shared.clone(),
        row_bytes: stored.row_bytes,
        dense_bytes: stored.dense_bytes + worker_bytes,
        batch_bytes: 2 * activations * size_of::<f32>(),
        losses,
        content,
    })
}

/// With the fewest workers that the model can be trained by.
fn total_steps(job: &Job) -> Result<u64, Error> {
    let workers = match job.model().train.mode {
        Mode::Sync { replicas_to_aggregate: Some(replicas) } => replicas,
        _ => 1,
    };
    let config = Config::new(job, workers, Duration::MAX);
    Ok(config.total_steps(&initial_progress(job, &config, None)?) - job.first_step())
}

/// Loads the side inputs of one batch's ids and counts the rest, since all of them may need several servers.
fn side_inputs_for(
    job: &Job,
    pool: &Arc<Pool>,
    unique: &Unique,
) -> Result<(SideInputs, Vec<ContentSize>), Error> {
    let towers = &job.model().server_towers;
    let wanted: HashSet<u64> =
        unique.tables.iter().flat_map(|table| table.ids.iter().copied()).collect();
    let counts: Arc<[AtomicUsize]> = towers.iter().map(|_| AtomicUsize::new(0)).collect();
    let counting = counts.clone();
    let is_wanted = move |tower: Option<usize>, id| {
        if let Some(tower) = tower {
            counting[tower].fetch_add(1, Ordering::Relaxed);
        }
        wanted.contains(&id)
    };
    let side_inputs = job.network.load_side_inputs_of(pool, Arc::new(is_wanted))?;
    let size = |tower: &ServerTower| {
        // Content that server towers share is read for the first of them.
        let first = towers.iter().position(|other| other.has_content_of(tower)).expect("itself");
        let rows = counts[first].load(Ordering::Relaxed);
        let width = tower.content.vector.width.expect("it has been compiled");
        ContentSize { rows, bytes: rows * width * size_of::<f32>() }
    };
    Ok((side_inputs, towers.iter().map(size).collect()))
}

//! A dry run: one real batch forward and backward, with nothing written.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use xdl_batch::id::PARTITIONS;
use xdl_data::{Place, Stream};
use xdl_executor::{Gradients, Inputs};
use xdl_kernels::Pool;
use xdl_model_server::{Absent, Parameters, Pull};
use xdl_spec::Mode;

use crate::{Error, Job, records};

pub struct Check {
    pub total_steps: u64,
    /// In the first batch: its rows, and for each sparse feature its ids.
    pub batch_rows: usize,
    pub batch_ids: Vec<usize>,
    /// For each table, one row with its optimiser state and its share of the index, at most.
    pub row_bytes: Vec<usize>,
    /// The dense weights with their optimiser state, gradient and working copies.
    pub dense_bytes: usize,
    /// The first batch's values and gradients, at most.
    pub batch_bytes: usize,
    /// Each task's loss on the first batch.
    pub losses: Vec<f64>,
    /// For each server tower, its content's rows and bytes.
    pub content: Vec<(usize, usize)>,
}

pub fn check(job: &Job, pool: &Arc<Pool>) -> Result<Check, Error> {
    let (model, graph) = (&job.network.model, &job.network.graph);
    crate::check_cpu(model, pool.isa())?;
    let encoder = job.network.training_encoder(pool, &job.train)?;
    let prepared = match model.data.command {
        None => job.feed(pool, job.train.clone(), encoder, job.order()).get(0, &[])?,
        Some(_) => {
            let mut stream =
                Stream::start(encoder, Place { rank: 0, workers: 1, epoch: 0, skip_rows: 0 })?;
            stream
                .batch()?
                .ok_or_else(|| Error::Other("data.train: the command has given no rows".into()))?
        }
    };
    let (batch, unique) = (&prepared.batch, &*prepared.unique);
    let mut executor = job.network.executor();
    let mut rows = Vec::new();
    let pull = Pull {
        ids: &unique.tables,
        absent: Absent::Initial,
        rows: &mut rows,
        dense: Some(executor.weights_mut()),
    };
    // All of the content may need several servers.
    let wanted: HashSet<u64> =
        unique.tables.iter().flat_map(|table| table.ids.iter().copied()).collect();
    let counts: Arc<[_]> = model.server_towers.iter().map(|_| AtomicUsize::new(0)).collect();
    let counted = counts.clone();
    let supplies = job.network.load_content_of(
        pool,
        Arc::new(move |tower, id| {
            tower.inspect(|&tower| _ = counted[tower].fetch_add(1, Ordering::Relaxed));
            wanted.contains(&id)
        }),
    )?;
    let sizes = model.server_towers.iter().map(|tower| {
        let first = model.server_towers.iter().position(|other| other.has_content_of(tower));
        let rows = counts[first.expect("itself")].load(Ordering::Relaxed);
        (rows, rows * tower.content.vector.width.expect("it has been compiled") * size_of::<f32>())
    });
    let mut parameters =
        Parameters::new(model.clone(), &graph.server_side(), 0..PARTITIONS, &supplies.towers);
    parameters.pretrain(&supplies, &vec![job.origin.is_some(); model.tables.len()])?;
    parameters.read(pool, pull);
    parameters.run_towers(pool, &unique.tables, Absent::Initial, &mut rows)?;
    let inputs = Inputs { batch, unique, rows: &rows };
    let losses = executor.gradients(pool, inputs, 0, &mut Gradients::default())?;

    let workers = if let Mode::Sync { replicas_to_aggregate: Some(replicas) } = model.train.mode {
        replicas
    } else {
        1
    };
    let config = job.config(workers, Duration::MAX)?;
    let (row_bytes, stored_bytes) = parameters.training_bytes();
    Ok(Check {
        total_steps: config.total_steps(&records::progress(job, &config, None)?) - job.first_step(),
        batch_rows: batch.rows,
        batch_ids: batch.sparse.iter().map(|sparse| sparse.ids.len()).collect(),
        row_bytes,
        content: sizes.collect(),
        // The worker's copy, its two packed forms, and the gradient.
        dense_bytes: stored_bytes + 4 * graph.layout.floats() * size_of::<f32>(),
        batch_bytes: 2
            * size_of::<f32>()
            * graph.activation_floats(batch.rows, |axis| batch.sparse[axis].ids.len()),
        losses,
    })
}

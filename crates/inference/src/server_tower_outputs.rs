//! A server tower's outputs as a plain table, so that scoring needs neither content nor servers.

use std::sync::Arc;

use xdl_batch::id::PARTITIONS;
use xdl_batch::{Dense, Precision};
use xdl_checkpoint::Checkpoint;
use xdl_graph::Graph;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_table::Table;
use xdl_weights::{DenseWeights, Error, ServerTowerNetwork, TableToLoad, load_dense, load_tables};

pub(crate) struct ServerTowerOutputs {
    /// The place of its table among the model's.
    pub place: usize,
    pub table: Table,
    pub network: ServerTowerNetwork,
    content_width: usize,
}

impl ServerTowerOutputs {
    /// Loads the server tower behind one of the model's tables and, from an export, the outputs that
    /// it has stored. `graphs` has the graph of each server tower.
    pub fn new(
        pool: &Pool,
        model: &Model,
        graphs: &[Arc<Graph>],
        place: usize,
        checkpoint: &Checkpoint,
    ) -> Result<ServerTowerOutputs, Error> {
        let spec = &model.tables[place];
        let tower = spec.tower.expect("the table of a server tower");
        let graph = graphs[tower].clone();
        let mut dense = DenseWeights::new(graph.layout.clone(), 0..PARTITIONS, Vec::new());
        load_dense(checkpoint, [&mut dense])?;
        let mut table = Table::for_scoring(spec, Precision::F32);
        if checkpoint.manifest.export.is_some() {
            let target = TableToLoad::for_scoring(&mut table, spec, checkpoint);
            let chain = std::slice::from_ref(checkpoint);
            load_tables(pool, chain, &mut [target], 0..PARTITIONS, false)?;
        }
        let content = &model.server_towers[tower].content.vector;
        Ok(ServerTowerOutputs {
            place,
            table,
            network: ServerTowerNetwork::new(graph, dense),
            content_width: content.width.expect("it has been compiled"),
        })
    }

    /// Sets the outputs of these ids from their content.
    pub fn add(&mut self, pool: &Pool, ids: &[u64], vectors: Vec<f32>) -> Result<(), Error> {
        let content = Dense { width: self.content_width, values: vectors };
        let values = self.network.forward(pool, content)?;
        let outputs = values.last().expect("a server tower has a layer");
        match self.table.partition_range(0..PARTITIONS).set_rows(ids, &outputs.values) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Full("a server tower's outputs".into())),
        }
    }

    /// Fills `rows`, and says of each id whether it has no output.
    pub fn read(&self, pool: &Pool, ids: &[u64], rows: &mut [f32], unseen: &mut [bool]) {
        unseen.fill(false);
        self.table.look_up(pool.isa(), ids, rows, |position, _, row| {
            unseen[position] = true;
            row.fill(0.0);
        });
    }
}

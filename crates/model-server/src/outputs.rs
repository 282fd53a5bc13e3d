//! A server tower's outputs as a plain table, so that scoring needs neither content nor servers.

use xdl_batch::id::PARTITIONS;
use xdl_batch::{Dense, Precision};
use xdl_checkpoint::Checkpoint;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_table::Table;
use xdl_tower::Graph;

use crate::load::{Target, load_dense, load_tables};
use crate::towers::Network;
use crate::{DenseWeights, Error};

pub struct Outputs {
    pub(crate) table: Table,
    pub(crate) network: Network,
    content_width: usize,
}

impl Outputs {
    /// The tower behind one of the model's tables, with the outputs that an export has stored.
    pub fn new(
        pool: &Pool,
        model: &Model,
        graph: &Graph,
        table: usize,
        checkpoint: &Checkpoint,
    ) -> Result<Outputs, Error> {
        let spec = &model.tables[table];
        let tower = spec.tower.expect("the table of a server tower");
        let graph = graph.server_towers[tower].clone();
        let (mut dense, mut table) = (
            DenseWeights::new(graph.clone(), 0..PARTITIONS, Vec::new()),
            Table::for_scoring(spec, Precision::F32),
        );
        load_dense(checkpoint, [&mut dense])?;
        if checkpoint.manifest.export.is_some() {
            let target = Target::for_scoring(&mut table, spec, checkpoint);
            load_tables(
                pool,
                std::slice::from_ref(checkpoint),
                &mut [target],
                0..PARTITIONS,
                false,
            )?;
        }
        let content_width =
            model.server_towers[tower].content.vector.width.expect("it has been compiled");
        Ok(Outputs { table, network: Network::new(graph, dense), content_width })
    }

    /// Sets the outputs of these ids from their content.
    pub fn add(&mut self, pool: &Pool, ids: &[u64], vectors: Vec<f32>) -> Result<(), Error> {
        let outputs =
            self.network.forward(pool, Dense { width: self.content_width, values: vectors })?.pop();
        let outputs = outputs.expect("a tower has a layer");
        let set = self.table.share(0..PARTITIONS).set_rows(ids, &outputs.values);
        set.map(drop).map_err(|_| Error::Full("a server tower's outputs".into()))
    }

    /// Fills `rows`, and says of each id whether it has no output.
    pub fn read(&self, pool: &Pool, ids: &[u64], rows: &mut [f32], unseen: &mut [bool]) {
        unseen.fill(false);
        self.table.look_up(pool.isa(), ids, rows, |at, _, row| {
            unseen[at] = true;
            row.fill(0.0);
        });
    }
}

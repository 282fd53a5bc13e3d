//! A server tower's outputs as a plain table, so that scoring needs neither content nor servers.

use xdl_batch::id::PARTITIONS;
use xdl_batch::{Dense, Precision};
use xdl_checkpoint::Checkpoint;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_table::Table;
use xdl_tower::Graph;

use crate::load::{load_dense, load_rows, parts_of};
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
            for part in parts_of(checkpoint, Some(&spec.name))? {
                load_rows(
                    checkpoint,
                    &spec.name,
                    &[("embedding", spec.dim)],
                    part,
                    table.share(part.partitions.clone()),
                )?;
            }
        }
        let content_width = model.server_towers[tower].vector.width.expect("it has been compiled");
        Ok(Outputs { table, network: Network::new(graph, dense), content_width })
    }

    /// Sets the outputs of these ids from their content.
    pub fn add(&mut self, pool: &Pool, ids: &[u64], vectors: Vec<f32>) -> Result<(), Error> {
        let outputs =
            self.network.forward(pool, Dense { width: self.content_width, values: vectors })?.pop();
        let outputs = outputs.expect("a tower has a layer");
        let set = self
            .table
            .share(0..PARTITIONS)
            .restore(ids, |at, row, _| row.copy_from_slice(outputs.samples(at..at + 1)));
        set.map_err(|_| Error::Full("a server tower's outputs".into()))
    }
}

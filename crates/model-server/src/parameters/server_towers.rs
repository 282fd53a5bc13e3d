//! The server towers' part in a pull and in an update. Each tower stands in for one table.

use std::sync::MutexGuard;

use xdl_batch::Distinct;
use xdl_kernels::Pool;

use crate::server_towers::ServerTowers;
use crate::{Error, Parameters, PullPurpose, Push};

impl Parameters {
    pub(crate) fn towers(&self) -> MutexGuard<'_, ServerTowers> {
        self.towers.lock().expect("a panic in another thread")
    }

    /// Fills in the server towers' rows, after [`Parameters::read`] has filled the others.
    pub fn run_towers(
        &self,
        pool: &Pool,
        ids: &[Distinct],
        purpose: PullPurpose,
        rows: &mut [Vec<f32>],
    ) -> Result<(), Error> {
        for ((table, distinct), rows) in self.model.tables.iter().zip(ids).zip(rows) {
            if let Some(tower) = table.tower {
                self.towers().read(pool, tower, &distinct.ids, purpose.absent(), rows)?;
            }
        }
        Ok(())
    }

    /// Takes the gradients of the server towers' rows back to those of their weights.
    pub(super) fn backward_towers(
        &self,
        pool: &Pool,
        push: &Push,
        scale: f32,
    ) -> Result<(), Error> {
        let tables = self.model.tables.iter().zip(&push.unique.tables);
        for ((table, distinct), gradients) in tables.zip(&push.gradients.tables) {
            if let Some(tower) = table.tower {
                self.towers().backward(pool, tower, &distinct.ids, gradients, scale)?;
            }
        }
        Ok(())
    }
}

//! Makes a generation's gate, from the checkpoint that it goes on from.

use xdl_checkpoint::Checkpoint;
use xdl_data::Plan;
use xdl_gate::{EvalRows, Forebear, Gate, GateStart};
use xdl_inference::Network;

use crate::error::Error;
use crate::job::Job;
use crate::stored_origin::open_origin;

fn eval_rows(plan: &Plan) -> EvalRows {
    let files: Vec<_> = plan.files.iter().map(|file| file.stamp.fingerprint.as_str()).collect();
    let hash = xdl_batch::id::of_bytes(files.join(" ").as_bytes());
    EvalRows { fingerprint: format!("{hash:016x}"), count: plan.rows() }
}

impl Job {
    /// Whether each checkpoint is judged before the run stands for it.
    pub fn is_gated(&self) -> bool {
        self.model().gate.enabled && (self.source.is_online() || self.origin.is_some())
    }

    /// `None` unless the run is gated. `own` is its checkpoint that the generation goes on from.
    pub fn gate(&self, own: Option<&Checkpoint>) -> Result<Option<Gate>, Error> {
        if !self.is_gated() {
            return Ok(None);
        }
        let model = self.model();
        let mut checkpoint = own.cloned();
        let mut keeps_weights = true;
        if own.is_none()
            && let Some(origin) = &self.origin
        {
            checkpoint = Some(open_origin(origin)?);
            keeps_weights = model.train.reset.is_empty();
        }
        let stored = checkpoint.as_ref().map(Network::stored_model).transpose()?;
        let forebear = checkpoint.as_ref().zip(stored.as_ref()).map(|(checkpoint, model)| {
            Forebear { manifest: &checkpoint.manifest, model, keeps_weights }
        });
        Ok(Some(Gate::new(GateStart {
            model: self.network.model.clone(),
            is_online: self.source.is_online(),
            eval_rows: self.eval.as_deref().map(eval_rows),
            new_id_shares: &self.new_id_shares,
            forebear,
            resumes: own.is_some(),
        })))
    }
}

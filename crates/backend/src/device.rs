//! Dense weights that are trained where they are computed with, and stay there between barriers.

use xdl_executor::Error;
use xdl_optim::Update;

use crate::backend::Backend;
use crate::rendezvous::Rendezvous;

/// One worker's dense tower on its device.
pub struct DeviceReplica {
    /// It has no weights on the host, and leaves the dense gradient on the device.
    pub backend: Box<dyn Backend>,
    pub weights: Box<dyn DeviceWeights>,
}

/// What a worker's last gradient counts for in a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct GradientShare {
    /// Its batch's rows, or 0 if the worker has no batch in the step.
    pub samples: u64,
    /// How far the running statistics follow that batch, from 0 to 1.
    pub statistics_weight: f32,
}

/// The weights, their optimiser's state and their average. A *state* is all three in one vector:
///
/// ```text
/// | the flat vector | each kind of optimiser state, for the trained weights | the average, if any |
/// ```
pub trait DeviceWeights {
    /// `ages` says for each trained weight which of a step's updates it takes. It is empty if
    /// there is only one.
    fn load(&mut self, state: Vec<f32>, ages: Vec<i64>) -> Result<(), Error>;

    fn state(&self) -> Result<Vec<f32>, Error>;

    /// Returns once all workers have met.
    fn connect(&mut self, rendezvous: Rendezvous) -> Result<(), ConnectError>;

    /// Leaves the group, so that no other worker waits for this one.
    fn disconnect(&mut self);

    /// Makes the gradient the average of all workers'. Each of them must call it once for a step.
    fn all_reduce(&mut self, share: GradientShare) -> Result<(), Error>;

    /// Of the gradient as it is now. It waits for the device.
    fn squared_norm(&self) -> Result<f64, Error>;

    /// Of the last batch's own gradient.
    fn last_squared_norm(&self) -> f64;

    /// Begins the optimiser's step, and does not wait for it.
    fn update(&mut self, updates: &[Update], average_rate: f32) -> Result<(), Error>;
}

/// Why the workers have not formed a group.
pub enum ConnectError {
    /// One of them has gone. The next generation tries again.
    Lost(Error),
    /// They never can, as when two have the same GPU.
    Refused(String),
}

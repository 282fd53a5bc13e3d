//! Update rules, learning-rate schedules, and the layout of optimiser state.
//!
//! A rule is a function of one weight, its gradient and its state, so it gives the same bits
//! however the weights are cut among threads or servers. State lies after the weights:
//!
//! ```text
//! | weights: n | first state: n | second state: n |      rowwise_adagrad: | weights: n | sum: 1 |
//! ```

mod rule;
mod schedule;

pub use rule::{State, Update, adopt, derives_weights, states};
pub use schedule::{can_go_on, learning_rate};

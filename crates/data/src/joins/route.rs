//! Which steps must run, given the columns that are wanted and those that the rows have.

use ahash::AHashSet;

use super::steps::Step;
use super::tables::Joins;
use crate::error::Error;

/// A step that must run.
pub(crate) struct RouteStep<'a> {
    /// Its place among all steps.
    pub at: usize,
    pub step: &'a Step,
    /// The places of the outputs that are needed.
    pub outputs: Vec<usize>,
}

impl Joins {
    /// The steps that make each column that `is_wanted` and that the rows do not have, in their order.
    pub(crate) fn route(
        &self,
        is_wanted: &dyn Fn(&str) -> bool,
        has: &dyn Fn(&str) -> bool,
    ) -> Vec<RouteStep<'_>> {
        let mut inputs = AHashSet::<&str>::new();
        let mut route = Vec::new();
        for (at, step) in self.steps.iter().enumerate().rev() {
            if !self.makes(&step.outputs[0]) {
                continue;
            }
            let is_needed = |&output: &usize| {
                let name = step.outputs[output].as_str();
                (is_wanted(name) || inputs.contains(name)) && !has(name)
            };
            let outputs: Vec<_> = (0..step.outputs.len()).filter(is_needed).collect();
            if !outputs.is_empty() {
                inputs.extend(step.inputs.iter().map(String::as_str));
                route.push(RouteStep { at, step, outputs });
            }
        }
        route.reverse();
        route
    }

    /// The columns that a step reads: its inputs, and those that show where a key's padding is.
    pub(crate) fn columns_read_by(&self, routed: &RouteStep) -> impl Iterator<Item = &String> {
        let guides = self.key_readings[routed.at].iter().flat_map(|key| &key.lists.padding_column);
        self.steps[routed.at].inputs.iter().chain(guides)
    }

    /// Loads the tables that these steps read.
    pub(crate) fn load(&self, route: &[RouteStep]) -> Result<(), Error> {
        for lookup in route.iter().filter_map(|own| own.step.lookup()) {
            self.lookups[lookup].load()?;
        }
        self.check_in_step()
    }
}

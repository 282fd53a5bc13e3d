//! Which columns an encoder needs of some rows, given what its joins can make of them.

use std::path::Path;

use ahash::AHashSet;
use arrow_array::RecordBatch;
use xdl_batch::Batch;
use xdl_spec::{IdColumn, Transform, limits};

use super::encoder::Encoder;
use super::gaps::timed_history;
use super::needed_columns::{NeededColumn, check_absent, missing_column};
use crate::error::{Error, Fault};
use crate::joins::RouteStep;
use crate::reading::Footer;
use crate::values::{Budget, Cells, Indexed};

/// Says whether some rows have a column.
type Has<'a> = &'a dyn Fn(&str) -> bool;

impl Encoder {
    pub(crate) fn route(&self, has: Has) -> Vec<RouteStep<'_>> {
        self.joins.route(&|name| self.reads(name), has)
    }

    /// Loads every side table that some request could need.
    pub fn load_side_tables(&self) -> Result<(), Error> {
        self.joins.load(&self.route(&|_| false))
    }

    /// Loads the side tables that these rows need.
    pub fn load_side_tables_for(&self, rows: &RecordBatch) -> Result<(), Error> {
        self.joins.load(&self.route(&|name| Cells::has(rows, name)))
    }

    /// The columns to read from a file: those that are encoded, and those that its joins need.
    pub(crate) fn columns_of(&self, footer: &Footer) -> Vec<String> {
        let route = self.route(&|name| footer.has(name));
        let mut columns = self.columns.clone();
        columns.extend(route.iter().flat_map(|routed| self.joins.columns_read_by(routed)).cloned());
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Refuses a training file that has a column which a join makes. Its rows would be learnt with
    /// other values than all the rest, and than requests.
    pub(crate) fn check_origins(&self, footer: &Footer) -> Result<(), Error> {
        if !self.reads_training_files {
            return Ok(());
        }
        for RouteStep { step, outputs, .. } in self.route(&|_| false) {
            let mut names = outputs.iter().map(|&at| &step.outputs[at]);
            if let Some(name) = names.find(|name| footer.has(name)) {
                let message = format!("has the column \"{name}\", which {} gives too", step.entry);
                return Err(Error::in_file(&footer.path, message, "rename one of the two"));
            }
        }
        Ok(())
    }

    /// The columns that it encodes, and then the inputs of all steps.
    pub(crate) fn needed_columns(&self) -> Vec<NeededColumn<'_>> {
        let mut needs = self.model_needs();
        for step in &self.joins.steps {
            let need = |column| NeededColumn {
                key: step.entry.clone(),
                column,
                optional: false,
                is_join_input: true,
            };
            needs.extend(step.inputs.iter().map(String::as_str).map(need));
        }
        needs
    }

    /// The places of those of `needs` that the rows must have and do not, optional ones included.
    pub(crate) fn lacking(&self, needs: &[NeededColumn], has: Has) -> Vec<usize> {
        let route = self.route(has);
        let mut inputs = AHashSet::new();
        for RouteStep { step, .. } in &route {
            inputs.extend(step.inputs.iter().map(|input| (step.entry.as_str(), input.as_str())));
        }
        let lacks = |&at: &usize| {
            let need = &needs[at];
            let is_needed =
                !need.is_join_input || inputs.contains(&(need.key.as_str(), need.column));
            is_needed && !has(need.column) && !self.joins.makes(need.column)
        };
        (0..needs.len()).filter(lacks).collect()
    }

    /// Checks that rows which are in no file have the columns that are needed. A stream's first rows
    /// are searched for misspelt optional ones too.
    pub(crate) fn check_stream_columns(
        &self,
        rows: &RecordBatch,
        name: &Path,
        are_first: bool,
    ) -> Result<(), Error> {
        let indexed = Indexed::new(rows);
        let names = || rows.schema_ref().fields().iter().map(|field| field.name().clone());
        let needs = self.needed_columns();
        for at in self.lacking(&needs, &|column| Cells::has(&indexed, column)) {
            let need = &needs[at];
            if !need.optional {
                let names: Vec<_> = names().collect();
                return Err(missing_column(&self.model, need, name, &names, true));
            } else if are_first {
                let unread: Vec<_> = names().filter(|own| !self.model_reads(own)).collect();
                check_absent(&self.model, need, name, &unread)?;
            }
        }
        Ok(())
    }

    /// The rows with their joins' columns, and as a batch.
    pub(crate) fn encode_joined(&self, rows: &RecordBatch) -> Result<(RecordBatch, Batch), Fault> {
        let joined = self.join(rows, &Budget::new(limits::BATCH_IDS))?;
        let batch = self.encode(&joined)?;
        Ok((joined, batch))
    }

    /// Refuses rows that give a list and leave one that pairs up with it to the latest state. The two
    /// would not line up. `gives_without` says whether some row gives one column and not the other.
    pub(crate) fn check_paired(
        &self,
        gives_without: &dyn Fn(&str, &str) -> bool,
    ) -> Result<(), Fault> {
        let sparse = &self.model.sparse;
        let of_group = |group: &Vec<usize>| {
            let columns = group.iter().flat_map(|&feature| &sparse[feature].columns);
            columns.flat_map(IdColumn::names).collect::<Vec<_>>()
        };
        let columns = sparse.iter().flat_map(|feature| &feature.columns);
        let weighted = columns.filter(|column| column.weight_column.is_some());
        let times = self.model.dense.iter().filter(|dense| dense.transform == Transform::Gaps);
        let timed =
            times.filter_map(|own| Some(vec![&timed_history(&self.model)?.name, &own.column]));
        let groups = self.paired.iter().map(of_group);
        let groups = groups.chain(weighted.map(|column| column.names().collect())).chain(timed);
        for names in groups {
            for stored in &names {
                let Some(entry) = self.joins.latest_entry(stored) else { continue };
                if let Some(given) = names.iter().find(|name| gives_without(name, stored)) {
                    let message = format!(
                        "pairs up with \"{stored}\", so give both, or leave both to their lookups"
                    );
                    let fault = Fault::new(message, "a stored list does not line up with another");
                    return Err(fault.of(entry, given));
                }
            }
        }
        Ok(())
    }
}

//! Runs the steps that some rows need.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{Field, FieldRef};
use xdl_spec::TimeScale;

use super::elapsed::elapsed;
use super::join::{Join, JoinOptions};
use super::overrides::{RequestRows, overridden, with_columns, with_copies};
use super::route::RouteStep;
use super::steps::{Step, StepKind};
use super::table::TableColumn;
use super::tables::Joins;
use crate::error::{Error, Fault};
use crate::values::{Budget, Cells, Time, TimeSpan, midnight_of};

/// One output of a step.
struct Made<'a> {
    name: &'a str,
    values: ArrayRef,
    /// The table's column that the values are from.
    stored: Option<&'a TableColumn>,
}

impl Made<'_> {
    /// Values as the files have them keep the marks that those gave them.
    fn into_column(self) -> (FieldRef, ArrayRef) {
        let mut field = Field::new(self.name, self.values.data_type().clone(), true);
        if let Some(stored) = self.stored
            && stored.field.data_type() == field.data_type()
        {
            field.set_metadata(stored.field.metadata().clone());
        }
        (Arc::new(field), self.values)
    }
}

impl Joins {
    /// `rows` with every column that a step makes and that they lack.
    pub fn add_all(&self, rows: &RecordBatch) -> Result<RecordBatch, Error> {
        self.add_wanted(rows, &|_| true)
    }

    pub(crate) fn add_wanted(
        &self,
        rows: &RecordBatch,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<RecordBatch, Error> {
        let given = RequestRows::plain(rows.clone());
        self.load(&self.route(is_wanted, &|name| given.has(name)))?;
        let budget = &Budget::new(xdl_spec::limits::BATCH_IDS);
        let options =
            JoinOptions { is_wanted, budget, refuses_past_rows: false, expects_repeats: false };
        let joined = self.apply(given, &options).map_err(|fault| {
            Error::new(
                format!("{}: column \"{}\" {}", fault.key, fault.column, fault.message),
                fault.help,
            )
        })?;
        Ok(joined.rows)
    }

    /// Adds the wanted columns that are not given. One that comes from shared columns alone is shared.
    /// With no rows, a table's columns have the types that its files gave them.
    pub(crate) fn apply(
        &self,
        mut given: RequestRows,
        options: &JoinOptions,
    ) -> Result<RequestRows, Fault> {
        for routed in self.route(options.is_wanted, &|name| given.has(name)) {
            if let Some(shared) = shared_inputs(&given, &routed) {
                let made = self.run(&routed, shared, options)?;
                given.shared =
                    Some(with_columns(shared, made.into_iter().map(Made::into_column).collect()));
            } else {
                self.add_to_rows(&routed, &mut given, options)?;
            }
        }
        Ok(given)
    }

    fn add_to_rows(
        &self,
        routed: &RouteStep,
        given: &mut RequestRows,
        options: &JoinOptions,
    ) -> Result<(), Fault> {
        let step = routed.step;
        let inputs = match &given.shared {
            Some(shared) => with_copies(&given.rows, shared, step.inputs.iter())?,
            None => given.rows.clone(),
        };
        let mut columns = Vec::new();
        for mut made in self.run(routed, &inputs, options)? {
            refuse_gaps_in_inputs(given, step, made.name)?;
            if let Some(is_given) = given.rows_with(made.name) {
                let values = overridden(
                    &given.rows,
                    made.name,
                    is_given,
                    made.values,
                    made.stored,
                    options.budget,
                );
                made.values = values.map_err(|fault| fault.of(&step.entry, made.name))?;
                given.gaps.retain(|(name, _)| name != made.name);
            }
            columns.push(made.into_column());
        }
        given.rows = with_columns(&given.rows, columns);
        Ok(())
    }

    /// For each of the step's time columns, each row's time.
    fn times(&self, step: &Step, rows: &RecordBatch) -> Result<Vec<Vec<Option<Time>>>, Fault> {
        let names = step.time_inputs();
        let read = |name: &String| {
            let scale = match self.time_scales.get(name) {
                Some(&scale) => scale,
                None => scale_shown(rows, name, names)?,
            };
            let mut times = Cells::of(rows, name)?.times(scale)?;
            // A version of a table's row may begin within a day, and holds from that moment.
            if scale == TimeScale::WholeDays && !self.chooses_versions(step) {
                for time in times.iter_mut().flatten() {
                    *time = midnight_of(*time);
                }
            }
            Ok(times)
        };
        names
            .iter()
            .map(|name| read(name).map_err(|fault: Fault| fault.of(&step.entry, name)))
            .collect()
    }

    fn run<'a>(
        &'a self,
        routed: &RouteStep<'a>,
        rows: &RecordBatch,
        options: &JoinOptions,
    ) -> Result<Vec<Made<'a>>, Fault> {
        let step = routed.step;
        let times = self.times(step, rows)?;
        match &step.kind {
            StepKind::Elapsed { unit_seconds } => {
                let values = elapsed(&times[0], &times[1], *unit_seconds);
                Ok(vec![Made { name: &step.outputs[0], values, stored: None }])
            }
            StepKind::Join { lookup, columns, .. } => {
                let lookup = &self.lookups[*lookup];
                let table = lookup
                    .load()
                    .map_err(|error| Fault::new(error.to_string(), "mend the side table"))?;
                let readings = &self.key_readings[routed.at];
                let times = times.first().map_or(&[][..], Vec::as_slice);
                let join =
                    Join { step, counters: &lookup.counters, table, readings, times, options };
                let taken: Vec<_> =
                    routed.outputs.iter().map(|&at| table.column(&columns[at])).collect();
                let values = join.values(rows, &taken)?;
                let names = routed.outputs.iter().map(|&at| step.outputs[at].as_str());
                let made = |((name, values), stored)| Made { name, values, stored: Some(stored) };
                Ok(names.zip(values).zip(taken).map(made).collect())
            }
        }
    }
}

/// The shared row, if the step can run on that alone.
fn shared_inputs<'a>(given: &'a RequestRows, routed: &RouteStep) -> Option<&'a RecordBatch> {
    let step = routed.step;
    let has_gaps = |&output: &usize| given.rows_with(&step.outputs[output]).is_some();
    if routed.outputs.iter().any(has_gaps) || !step.inputs.iter().all(|name| given.is_shared(name))
    {
        return None;
    }
    given.shared.as_ref()
}

/// A row that leaves `output` to the step must give the step's inputs.
fn refuse_gaps_in_inputs(given: &RequestRows, step: &Step, output: &str) -> Result<(), Fault> {
    let needs_step =
        |row: usize| given.rows_with(output).is_none_or(|is_given| !is_given.value(row));
    for input in &step.inputs {
        let Some(is_given) = given.rows_with(input) else { continue };
        if let Some(row) = (0..is_given.len()).find(|&row| !is_given.value(row) && needs_step(row))
        {
            let message = format!(
                "is missing, and \"{output}\" comes from it; give it, even if it holds no value"
            );
            return Err(Fault::new(message, "").at(row).of(&step.entry, input));
        }
    }
    Ok(())
}

/// The scale of the column `name` by these rows alone. It is one of the `compared` columns.
fn scale_shown(rows: &RecordBatch, name: &str, compared: &[String]) -> Result<TimeScale, Fault> {
    let other = compared.iter().find(|other| *other != name).map_or(name, String::as_str);
    let span = TimeSpan::of(&Cells::of(rows, name)?)?;
    let others = Cells::of(rows, other).and_then(|cells| TimeSpan::of(&cells)).unwrap_or_default();
    Ok(span.scale_beside(&others).unwrap_or(TimeScale::Dates))
}

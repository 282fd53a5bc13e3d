//! What a model's side tables show of the columns that they give.

use std::sync::Arc;

use arrow_array::RecordBatch;
use xdl_spec::{Lists, Model};

use super::label_checks::{TrainingRows, sign_tasks_by};
use super::list_forms::infer_list_forms;
use super::lookups::choose_lookup_columns;
use super::time_scales::infer_time_scales;
use super::widths::look_for_widths;
use crate::error::Error;
use crate::joins::{Joins, StepKind, TableSource, TableSources, ordered_steps};

const SAMPLE_ROWS: usize = 4096;

/// Gives the model the widths, the forms of lists and the classes that its training's side tables show. The data's
/// own lists must have been settled, and `earlier` is as for [`infer_list_forms`].
pub fn infer_from_side_tables(
    model: &mut Model,
    sources: &TableSources,
    earlier: Option<&Model>,
) -> Result<(), Error> {
    for step in ordered_steps(&model.lookups, &model.elapsed).steps {
        let StepKind::Join { lookup, columns, .. } = &step.kind else {
            set_single_width(model, &step.outputs[0]);
            continue;
        };
        let lookup = model.lookups[*lookup].clone();
        let Some(source) = sources.get(&lookup.name) else { continue };
        if lookup.scoring_only {
            continue;
        }
        let sample = source.first_rows(&lookup, SAMPLE_ROWS)?;
        let renamed =
            step.outputs.iter().zip(columns).map(|(name, column)| (name, sample[column].clone()));
        let sample = RecordBatch::try_from_iter(renamed).expect("columns of one length");
        drop_padding_like(model, step.key_inputs(), &step.outputs);
        infer_list_forms(model, TrainingRows::Rows(&sample), earlier);
        sign_tasks_by(model, TrainingRows::Rows(&sample));
        look_for_widths(model, &sample, lookup.files[0].as_ref())?;
    }
    Ok(())
}

/// An elapsed time is one number.
fn set_single_width(model: &mut Model, column: &str) {
    let open = model.dense.iter().filter(|dense| dense.column == column && dense.width.is_none());
    for key in Vec::from_iter(open.map(|dense| dense.key.clone())) {
        model.set_dense_width(&key, 1);
    }
}

/// A key's padding finds nulls, which are then the padding of `outputs`.
fn drop_padding_like(model: &mut Model, keys: &[String], outputs: &[String]) {
    let columns: Vec<_> = model.sparse.iter().flat_map(|feature| feature.columns.clone()).collect();
    if !columns.iter().any(|column| keys.contains(&column.name) && column.lists.is_padded()) {
        return;
    }
    for column in columns.iter().filter(|column| outputs.contains(&column.name)) {
        model.settle_lists(
            &column.name,
            &Lists { padding: Some(vec![String::new()]), ..column.lists.clone() },
        );
    }
}

/// The joins with which a model that is never stored reads its training data.
pub fn prepare_joins(model: &mut Model, data: TrainingRows) -> Result<Arc<Joins>, Error> {
    choose_lookup_columns(model, data, None)?;
    let mut sources = TableSources::new();
    for lookup in model.lookups.iter().filter(|lookup| !lookup.scoring_only && !lookup.is_unused())
    {
        sources.insert(lookup.name.clone(), TableSource::at_path(lookup)?);
    }
    infer_from_side_tables(model, &sources, None)?;
    infer_time_scales(model, data, &sources)?;
    Ok(Arc::new(Joins::new(model).with_tables(&sources, &Joins::default())))
}

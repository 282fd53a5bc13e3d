//! The lengths of the dense features that have no `shape`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use arrow_array::RecordBatch;
use xdl_spec::{Dense, Model, limits};

use crate::error::{Error, Fault};
use crate::files::ListedFile;
use crate::reading::Footer;
use crate::values::{Cells, Indexed};

const SEARCHED_ROWS: u64 = 4096;
const BLOCK_ROWS: usize = 256;

fn unknown(model: &Model) -> Vec<Dense> {
    model.dense.iter().filter(|dense| dense.width.is_none()).cloned().collect()
}

/// Gives each the length of its first value in `files`.
pub fn infer_dense_widths(model: &mut Model, files: &[ListedFile]) -> Result<(), Error> {
    let mut lists = HashSet::new();
    for file in files {
        let columns: Vec<_> = unknown(model).into_iter().map(|dense| dense.column).collect();
        if columns.is_empty() {
            break;
        }
        let footer = Footer::open(file)?;
        let searched = 0..footer.rows().min(SEARCHED_ROWS);
        let mut reader = footer.read(&columns, searched, BLOCK_ROWS)?;
        while !reader.rows.is_empty() && !unknown(model).is_empty() {
            look(model, &reader.next(u64::MAX)?, &file.path, &mut lists)?;
        }
    }
    settle(model, &lists)
}

/// Gives each dense feature without a `shape` the length of its first value in a stream's rows.
pub fn take_dense_widths(model: &mut Model, rows: &RecordBatch) -> Result<(), Error> {
    let mut lists = HashSet::new();
    let name = model.data.first_rows();
    look(model, rows, name.as_ref(), &mut lists)?;
    settle(model, &lists)
}

/// The same for the columns of a side table's `rows`. Other features stay as they are.
pub(super) fn look_for_widths(
    model: &mut Model,
    rows: &RecordBatch,
    path: &Path,
) -> Result<(), Error> {
    let mut lists = HashSet::new();
    look(model, rows, path, &mut lists)?;
    refuse_unknown_lists(model, &lists)
}

/// `lists` gets the entries whose columns hold lists.
fn look(
    model: &mut Model,
    rows: &RecordBatch,
    path: &Path,
    lists: &mut HashSet<String>,
) -> Result<(), Error> {
    let rows = &Indexed::new(rows);
    let mut widths = BTreeMap::new();
    // Backwards, so that a group's first column has the last word.
    for dense in unknown(model).iter().rev() {
        let blame = |fault: Fault| fault.of(&dense.key, &dense.column).in_file(model, path, 0);
        let cells = Cells::of_numbers(rows, &dense.column).map_err(blame)?;
        if cells.is_list() {
            lists.insert(dense.key.clone());
        }
        match (0..cells.rows).find(|&row| !cells.is_blank(row)).map(|row| cells.span(row).len()) {
            Some(width) if width > limits::WIDTH => {
                return Err(blame(Fault::new(
                    format!("is {width} long, and the limit is {}", limits::WIDTH),
                    "shorten it",
                )));
            }
            Some(width) => {
                widths.insert(dense.key.clone(), width);
            }
            None => {}
        }
    }
    for (key, width) in widths {
        model.set_dense_width(&key, width);
    }
    Ok(())
}

fn settle(model: &mut Model, lists: &HashSet<String>) -> Result<(), Error> {
    refuse_unknown_lists(model, lists)?;
    for dense in unknown(model) {
        model.set_dense_width(&dense.key, 1);
    }
    Ok(())
}

fn refuse_unknown_lists(model: &Model, lists: &HashSet<String>) -> Result<(), Error> {
    for dense in unknown(model) {
        if lists.contains(&dense.key) {
            let message = format!(
                "the first rows of \"{}\" are all empty, so its length is not known",
                dense.column
            );
            return Err(model
                .error(&dense.key, message)
                .help("give it a `shape`, such as `shape = [8]`")
                .into());
        }
    }
    Ok(())
}

//! Which rows the model trains on, stops on, and is tested on.

use std::path::Path;

use ahash::AHashSet;
use xdl_data::{Columns, list_files};

use super::Init;
use super::profile::Profile;
use super::roles::Role;
use super::signal::Label;
use super::text::{list, quoted};

const HOLDOUT: f64 = 0.1;
const LEAST_ROWS_TO_HOLD_OUT: u64 = 10;
const VALID_NAMES: [&str; 5] = ["valid", "validation", "val", "dev", "eval"];
/// So many stretches with one id each make data grouped by that id.
const LEAST_GROUPS: usize = 20;

pub(super) struct Split {
    pub train: Vec<String>,
    valid: Vec<String>,
    test: Vec<String>,
}

/// The lines of `[data]` that name rows.
pub(super) struct DataLines {
    pub train: String,
    pub valid: Vec<String>,
    pub test: Vec<String>,
    pub validates: bool,
    pub train_rows: u64,
}

/// The model file may be saved anywhere.
fn absolute(path: &String) -> String {
    let whole = std::path::absolute(path).ok().filter(|_| !xdl_storage::is_url(path.as_ref()));
    whole.map_or_else(|| path.clone(), |path| path.to_string_lossy().into_owned())
}

fn paths(paths: &[String]) -> String {
    let whole: Vec<_> = paths.iter().map(absolute).collect();
    if let [only] = &whole[..] { quoted(only) } else { list(&whole) }
}

/// The file or folder in `folder` that has one of these names.
fn part(folder: &str, names: &[&str]) -> Vec<String> {
    let names = names.iter().flat_map(|name| [format!("{name}.parquet"), name.to_string()]);
    let paths = names.map(|name| Path::new(folder).join(name).to_string_lossy().into_owned());
    paths.filter(|path| list_files(std::slice::from_ref(path)).is_ok()).take(1).collect()
}

/// Whether each id's rows lie together, so that the last tenth would hold none that is trained on.
fn is_grouped(own: &Profile) -> bool {
    let Some(ids) = &own.ids else { return false };
    let (early, late) = ids.split_at(((1.0 - HOLDOUT) * ids.len() as f64) as usize);
    let known: AHashSet<_> = early.iter().collect();
    let new_rows = late.iter().filter(|id| !known.contains(id)).count();
    let stretches = ids.chunk_by(|a, b| a == b).count();
    own.distinct >= LEAST_GROUPS
        && 2 * stretches < 3 * own.distinct
        && 2 * stretches < ids.len()
        && 2 * new_rows > late.len()
}

impl Split {
    /// A folder that holds `train`, and `valid` or `test`, gives those.
    pub fn new(init: &Init) -> Split {
        let given =
            Split { train: init.data.clone(), valid: init.eval.clone(), test: init.test.clone() };
        let [folder] = &init.data[..] else { return given };
        let [train, mut valid, mut test] =
            [&["train"][..], &VALID_NAMES, &["test"]].map(|names| part(folder, names));
        if train.is_empty() || (valid.is_empty() && test.is_empty()) {
            return given;
        }
        if !given.valid.is_empty() {
            valid = given.valid;
        }
        if !given.test.is_empty() {
            test = given.test;
        } else if paths(&test) == paths(&valid) {
            test.clear();
        }
        Split { train, valid, test }
    }

    fn holdout(rows: u64, profiles: &[Profile], roles: &[Role], label: &Label) -> Vec<String> {
        let ids = profiles.iter().zip(roles).filter(|(_, role)| **role == Role::Id);
        let holdout = format!("holdout = {HOLDOUT}");
        if let Some((own, _)) = ids.into_iter().find(|(own, _)| is_grouped(own)) {
            let parts = (rows / 50).clamp(1, 1000);
            let why = format!("from all over, since the rows are grouped by {}", quoted(&own.name));
            vec![holdout, format!("holdout_parts = {parts}    # {why}")]
        } else if label.changes_at(((1.0 - HOLDOUT) * label.is_high.len() as f64) as usize) {
            let why = "from all over, since the last rows' labels are unlike the others'";
            vec![holdout, format!("holdout_parts = {}    # {why}", (rows / 10).clamp(1, 100))]
        } else {
            vec![format!("{holdout}    # the last tenth, for early stopping and calibration")]
        }
    }

    /// Test rows often come without labels, to be predicted.
    fn test_line(&self, label: &Label) -> Result<String, xdl_data::Error> {
        let schema = Columns::all(&list_files(&self.test)?)?.schema;
        let is_label =
            |name: &String| *name == label.column || label.column.starts_with(&format!("{name}."));
        Ok(if schema.fields().iter().any(|field| is_label(field.name())) {
            format!("test = {}    # scored once, at the end", paths(&self.test))
        } else {
            format!("# {} has no labels; score it with `xdl predict`", paths(&self.test))
        })
    }

    /// For data of so many `rows`.
    pub fn lines(
        &self,
        rows: u64,
        profiles: &[Profile],
        roles: &[Role],
        label: &Label,
    ) -> Result<DataLines, xdl_data::Error> {
        let mut lines = DataLines {
            train: format!("train = {}", paths(&self.train)),
            valid: Vec::new(),
            test: Vec::new(),
            validates: true,
            train_rows: rows,
        };
        if !self.valid.is_empty() {
            lines.valid.push(format!(
                "eval = {}    # for early stopping and calibration",
                paths(&self.valid)
            ));
        } else if rows < LEAST_ROWS_TO_HOLD_OUT {
            lines.valid.push(format!("# {rows} rows are too few to hold some out"));
            lines.validates = false;
        } else {
            lines.valid = Split::holdout(rows, profiles, roles, label);
            lines.train_rows = (rows as f64 * (1.0 - HOLDOUT)) as u64;
        }
        if !self.test.is_empty() {
            lines.test.push(self.test_line(label)?);
        }
        Ok(lines)
    }
}

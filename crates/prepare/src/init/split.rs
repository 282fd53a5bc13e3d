//! Which rows the model trains on, stops on, and is tested on.

use std::path::Path;

use ahash::AHashSet;
use xdl_data::{Columns, ListedFile, RawColumn, list_files, without_files};

use super::options::Init;
use super::profile::Profile;
use super::roles::Role;
use super::signal::{Label, Loss};
use super::text::{list, quoted};
use super::words::is_within;
use crate::Error;

pub(super) const HOLDOUT: f64 = 0.1;
pub(super) const LEAST_ROWS_TO_HOLD_OUT: u64 = 10;
const VALID_NAMES: [&str; 5] = ["valid", "validation", "val", "dev", "eval"];
/// So many stretches with one id each make data grouped by that id.
const LEAST_GROUPS: usize = 20;
const MOST_CLASSES: f64 = 1000.0;
const BLOCK_ROWS: usize = 1 << 16;

/// The paths of the training, validation and test data.
pub(super) struct DataSets {
    pub train: Vec<String>,
    pub valid: Vec<String>,
    pub test: Vec<String>,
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
pub(super) fn absolute(path: &String) -> String {
    match std::path::absolute(path) {
        Ok(whole) if !xdl_storage::is_url(path.as_ref()) => whole.to_string_lossy().into_owned(),
        _ => path.clone(),
    }
}

pub(super) fn paths(paths: &[String]) -> String {
    let whole: Vec<_> = paths.iter().map(absolute).collect();
    if let [only] = &whole[..] { quoted(only) } else { list(&whole) }
}

/// The file or folder in `folder` that has one of these names.
fn part(folder: &str, names: &[&str]) -> Vec<String> {
    let names = names.iter().flat_map(|name| [format!("{name}.parquet"), name.to_string()]);
    let paths = names.map(|name| Path::new(folder).join(name).to_string_lossy().into_owned());
    paths.filter(|path| list_files(std::slice::from_ref(path)).is_ok()).take(1).collect()
}

fn has_column(rows: &Columns, column: &str) -> bool {
    rows.schema.fields().iter().any(|field| is_within(column, field.name()))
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

impl DataSets {
    /// A folder that holds `train`, and `valid` or `test`, gives those.
    pub fn new(init: &Init) -> DataSets {
        let given = DataSets {
            train: init.data.clone(),
            valid: init.eval.clone(),
            test: init.test.clone(),
        };
        let [folder] = &init.data[..] else { return given };
        let train = part(folder, &["train"]);
        let mut valid = part(folder, &VALID_NAMES);
        let mut test = part(folder, &["test"]);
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
        DataSets { train, valid, test }
    }

    /// The training files, less any that are validation or test files too.
    pub fn train_files(&self) -> Result<Vec<ListedFile>, Error> {
        let others = list_files(&[&self.valid[..], &self.test].concat())?;
        let files = without_files(&list_files(&self.train)?, &others);
        if files.is_empty() {
            let message = "every file of the data is a validation or a test file too";
            return Err(Error::usage(
                message,
                "name other files with --eval and --test, or leave those flags out",
            ));
        }
        Ok(files)
    }

    /// The validation and the test files, where there are any.
    fn others(&self) -> impl Iterator<Item = (&'static str, &[String])> {
        let both = [("validation", &self.valid[..]), ("test", &self.test[..])];
        both.into_iter().filter(|(_, paths)| !paths.is_empty())
    }

    /// Marks those of the `stored` columns that the other rows lack, or that only some of their files have.
    pub fn compare_columns(
        &self,
        profiles: &mut [Profile],
        stored: &[String],
    ) -> Result<(), Error> {
        for (which, paths) in self.others() {
            let other = Columns::all(&list_files(paths)?)?;
            let in_files = profiles.iter_mut().filter(|own| stored.contains(&own.name));
            for own in in_files.filter(|own| !own.is_optional && other.rows() > 0) {
                if !has_column(&other, &own.name) {
                    own.flaw = Some(format!("the {which} rows have no such column"));
                }
                own.is_optional = other.in_some_files.iter().any(|top| is_within(&own.name, top));
            }
        }
        Ok(())
    }

    /// Gives a softmax an output for each class that only the other rows have.
    pub fn add_classes(&self, label: &mut Label) -> Result<(), Error> {
        let Loss::Softmax(classes) = &mut label.loss else { return Ok(()) };
        for (_, paths) in self.others() {
            let files = list_files(paths)?;
            // Test rows may have no labels, and validation rows are refused for that later.
            let Ok(mut rows) =
                Columns::named(&files, std::slice::from_ref(&label.column), "--label")
            else {
                continue;
            };
            while let Some(block) = rows.next(BLOCK_ROWS)? {
                let numbers = RawColumn::of(&block, &label.column)?.numbers().unwrap_or_default();
                for class in numbers.into_iter().flatten().filter(|class| *class < MOST_CLASSES) {
                    *classes = (*classes).max(class as usize + 1);
                }
            }
        }
        Ok(())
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
    fn test_line(&self, label: &Label, is_joined: bool) -> Result<String, xdl_data::Error> {
        let test = Columns::all(&list_files(&self.test)?)?;
        Ok(if is_joined || has_column(&test, &label.column) {
            format!("test = {}    # scored once, at the end", paths(&self.test))
        } else {
            format!("# {} has no labels; score it with `xdl predict`", paths(&self.test))
        })
    }

    /// The lines of `[data]`, for data of so many `rows`.
    pub fn lines(
        &self,
        rows: u64,
        profiles: &[Profile],
        roles: &[Role],
        label: &Label,
        is_label_joined: bool,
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
            lines.valid = DataSets::holdout(rows, profiles, roles, label);
            lines.train_rows = (rows as f64 * (1.0 - HOLDOUT)) as u64;
        }
        if !self.test.is_empty() {
            lines.test.push(self.test_line(label, is_label_joined)?);
        }
        Ok(lines)
    }
}

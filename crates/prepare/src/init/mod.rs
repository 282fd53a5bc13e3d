//! `xdl init`: from a sample of the data to a model file.
//!
//! ```text
//! sample -> a Profile of each column -> its Role -> the text
//! ```

mod features;
mod index;
mod label;
mod lists;
mod odd_rows;
mod profile;
mod roles;
mod signal;
mod words;
mod write;
mod written_numbers;

use std::path::Path;

use arrow_schema::DataType;
use xdl_data::{Columns, list_files};
use xdl_spec::Model;

use self::profile::Profile;
use self::signal::Label;
use crate::sample::sample;
use crate::{Error, column};

/// A bag of ids keeps at most this many in a row.
const LONGEST_BAG: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    DeepCtr,
    DeepFm,
    DcnV2,
    Dlrm,
    Din,
}

impl Arch {
    pub const ALL: [Arch; 5] = [Arch::DeepCtr, Arch::DeepFm, Arch::DcnV2, Arch::Dlrm, Arch::Din];

    pub fn name(self) -> &'static str {
        ["deepctr", "deepfm", "dcn-v2", "dlrm", "din"][self as usize]
    }
}

pub struct Init {
    pub data: Vec<String>,
    pub eval: Vec<String>,
    pub label: String,
    /// The label's values that are 1, or one comparison such as `>=4`.
    pub positive: Vec<String>,
    /// By default DIN where there are histories, and otherwise DeepCTR.
    pub arch: Option<Arch>,
    /// Columns to use although they look like leaks, times, text or row ids, and columns to leave out.
    pub keep: Vec<String>,
    pub drop: Vec<String>,
}

/// A struct's fields are columns of their own.
fn add_names(names: &mut Vec<String>, name: String, kind: &DataType) {
    match kind {
        DataType::Struct(fields) => fields.iter().for_each(|field| {
            add_names(names, format!("{name}.{}", field.name()), field.data_type())
        }),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => add_names(names, name, item.data_type()),
        _ => names.push(name),
    }
}

/// The model file may be saved anywhere.
fn absolute(path: &String) -> String {
    let whole = std::path::absolute(path).ok().filter(|_| !xdl_storage::is_url(path.as_ref()));
    whole.map_or_else(|| path.clone(), |path| path.to_string_lossy().into_owned())
}

impl Init {
    /// The training and the evaluation data. A folder that holds `train` and `test` is both.
    fn paths(&self) -> [Vec<String>; 2] {
        let split = |ending: &str| {
            let [folder] = &self.data[..] else { return None };
            let both = ["train", "test"].map(|name| {
                Path::new(folder).join(format!("{name}{ending}")).to_string_lossy().into_owned()
            });
            let has_files = |path: &String| list_files(std::slice::from_ref(path)).is_ok();
            (self.eval.is_empty() && both.iter().all(has_files))
                .then(|| both.map(|path| vec![path]))
        };
        split(".parquet").or_else(|| split("")).unwrap_or([self.data.clone(), self.eval.clone()])
    }

    pub fn model_file(&self) -> Result<String, Error> {
        let [train, eval] = self.paths();
        let mut source = Columns::all(&list_files(&train)?)?;
        let (rows, mut names) = (sample(&mut source)?, Vec::new());
        source
            .schema
            .fields()
            .iter()
            .for_each(|field| add_names(&mut names, field.name().clone(), field.data_type()));
        let (sampled, label) = (rows.num_rows(), column(&names, &self.label, "--label")?);
        if source.in_some_files.contains(label) {
            let message = format!("--label: some of the files have no column \"{label}\"");
            return Err(Error::input(message, "name only the files that have it"));
        }
        let rows = odd_rows::with_odd_rows(rows, &mut source, &names, label)?;
        let label = Label::new(&rows, label, &self.positive)?;
        let [keep, drop] =
            [(&self.keep, "--keep"), (&self.drop, "--drop")].map(|(wanted, flag)| {
                wanted
                    .iter()
                    .map(|name| column(&names, name, flag).cloned())
                    .collect::<Result<Vec<_>, _>>()
            });
        let (keep, drop) = (keep?, drop?);
        let profiles = Profile::all(&rows, &names, &label.column, &source.in_some_files, &drop);
        let roles = roles::assign(&profiles, &label, &keep, &drop, sampled as u64 == source.rows());
        let data = write::Data {
            train: train.iter().map(absolute).collect(),
            eval: eval.iter().map(absolute).collect(),
            rows: source.rows(),
            sampled,
        };
        let text = write::model_file(&data, &label, &profiles, &roles, self.arch)?;
        // Such as for its size.
        Model::parse(&text, "model.toml".as_ref(), &[]).map_err(|error| {
            Error::input(
                format!("the model would be refused: {}", error.message),
                "leave columns out with --drop",
            )
        })?;
        Ok(text)
    }
}

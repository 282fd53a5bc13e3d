//! `xdl init`: from a sample of the data to a model file.
//!
//! ```text
//! sample -> a Profile of each column -> its Role -> features -> a trial of the wide part -> the text
//! ```

mod features;
mod index;
mod label;
mod lists;
mod network;
mod numbers;
mod odd_rows;
mod profile;
mod recipe;
mod roles;
mod signal;
mod split;
mod text;
mod trial;
mod wide;
mod words;
mod write;
mod written_numbers;

use std::sync::Arc;

use arrow_schema::DataType;
use xdl_data::Columns;
use xdl_kernels::Pool;

use self::profile::Profile;
use self::signal::Label;
use self::split::Split;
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
    pub test: Vec<String>,
    pub label: String,
    /// The label's values that are 1, or one comparison such as `>=4`.
    pub positive: Vec<String>,
    /// By default DIN where there are histories, DeepFM for a few fields with many ids, and otherwise DeepCTR.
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

impl Init {
    pub fn model_file(&self, pool: &Arc<Pool>) -> Result<String, Error> {
        let split = Split::new(self);
        let mut source = Columns::all(&split.train_files()?)?;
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
        let mut label = Label::new(&rows, label, &self.positive)?;
        split.add_classes(&mut label)?;
        let [keep, drop] =
            [(&self.keep, "--keep"), (&self.drop, "--drop")].map(|(wanted, flag)| {
                wanted
                    .iter()
                    .map(|name| column(&names, name, flag).cloned())
                    .collect::<Result<Vec<_>, _>>()
            });
        let (keep, drop) = (keep?, drop?);
        let mut profiles = Profile::all(&rows, &names, &label.column, &source.in_some_files, &drop);
        split.compare_columns(&mut profiles)?;
        let roles = roles::assign(&profiles, &label, &keep, &drop, sampled as u64 == source.rows());
        let data = split.lines(source.rows(), &profiles, &roles, &label)?;
        let study = write::Study {
            data,
            rows: source.rows(),
            sampled,
            label: &label,
            profiles: &profiles,
            roles: &roles,
        };
        study.model_file(self.arch, pool)
    }
}

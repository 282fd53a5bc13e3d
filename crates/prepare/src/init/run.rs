//! `xdl init` from start to end: it samples the data, gives each column a role, and writes the model.

use std::sync::Arc;

use arrow_schema::DataType;
use xdl_data::Columns;
use xdl_kernels::Pool;

use super::lists::unpad;
use super::odd_rows::with_odd_rows;
use super::options::Init;
use super::profile::Profile;
use super::roles;
use super::signal::Label;
use super::split::DataSets;
use super::write::Analysis;
use crate::Error;
use crate::error::find_column;
use crate::sample::sample;

/// A struct's fields are columns of their own.
fn add_names(names: &mut Vec<String>, name: String, kind: &DataType) {
    match kind {
        DataType::Struct(fields) => {
            for field in fields {
                add_names(names, format!("{name}.{}", field.name()), field.data_type());
            }
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => add_names(names, name, item.data_type()),
        _ => names.push(name),
    }
}

/// Finds each of the columns that `flag` names.
fn find_columns(names: &[String], wanted: &[String], flag: &str) -> Result<Vec<String>, Error> {
    wanted.iter().map(|name| find_column(names, name, flag).cloned()).collect()
}

impl Init {
    pub fn model_file(&self, pool: &Arc<Pool>) -> Result<String, Error> {
        let sets = DataSets::new(self);
        let mut reader = Columns::all(&sets.train_files()?)?;
        let rows = sample(&mut reader)?;
        let sampled = rows.num_rows();
        let mut names = Vec::new();
        for field in reader.schema.fields() {
            add_names(&mut names, field.name().clone(), field.data_type());
        }

        let label = find_column(&names, &self.label, "--label")?;
        if reader.in_some_files.contains(label) {
            let message = format!("--label: some of the files have no column \"{label}\"");
            return Err(Error::input(message, "name only the files that have it"));
        }
        let rows = with_odd_rows(rows, &mut reader, &names, label)?;
        let mut label = Label::new(&rows, label, &self.positive)?;
        sets.add_classes(&mut label)?;

        let keep = find_columns(&names, &self.keep, "--keep")?;
        let drop = find_columns(&names, &self.drop, "--drop")?;
        let mut profiles = Profile::all(&rows, &names, &label.column, &reader.in_some_files);
        unpad(&mut profiles, &drop);
        sets.compare_columns(&mut profiles)?;
        let is_all_rows = sampled as u64 == reader.rows();
        let roles = roles::assign(&profiles, &label, &keep, &drop, is_all_rows);

        let analysis = Analysis {
            data: sets.lines(reader.rows(), &profiles, &roles, &label)?,
            rows: reader.rows(),
            sampled,
            label: &label,
            profiles: &profiles,
            roles: &roles,
        };
        analysis.model_file(self.arch, pool)
    }
}

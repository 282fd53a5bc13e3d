//! `xdl init` from start to end: it samples the data, gives each column a role, and writes the model.

use std::sync::Arc;

use arrow_array::RecordBatch;
use xdl_data::Columns;
use xdl_kernels::Pool;

use super::ages::{Ages, hint_at_elapsed};
use super::clock::calendar_clock;
use super::counters::Counters;
use super::derived::Derived;
use super::joins::{Join, SideTables};
use super::latest::Latest;
use super::lists::unpad;
use super::next;
use super::odd_rows::with_odd_rows;
use super::options::{Init, Target};
use super::profile::{Profile, column_names};
use super::roles::{self, Choices};
use super::signal::Label;
use super::split::DataSets;
use super::write::Analysis;
use crate::Error;
use crate::error::find_column;
use crate::sample::sample;

impl Init {
    /// What the sampled `rows`, whose columns are `names`, can gain.
    fn derive(
        &self,
        rows: &RecordBatch,
        names: &[String],
        label: &str,
        tables: &SideTables,
        latest: Option<Latest>,
    ) -> Result<Derived, Error> {
        let state = latest.as_ref().map(|latest| &latest.state);
        let known_time = state.map(|state| state.time.as_str());
        // A side table may yet bring the label.
        let label = find_column(names, label, "--label").map_or(label, String::as_str);
        let joined = tables.join(rows, label, known_time)?;
        let mut taken = names.to_vec();
        taken.extend(joined.joins.iter().flat_map(Join::names));
        let counters = Counters::find(rows, names, &taken, state);
        taken.extend(counters.elapsed.iter().map(|own| own.name.clone()));
        let ages = Ages::find(&joined, &taken);
        let latest = latest.map(|latest| latest.lookups).unwrap_or_default();
        Ok(Derived { joins: joined.joins, counters, ages, latest })
    }

    /// `--keep` and `--drop`, which may also name the history of a joined column.
    fn choices(&self, names: &[String], derived: &Derived) -> Result<Choices, Error> {
        let mut names = names.to_vec();
        names.extend(derived.joins.iter().flat_map(Join::history_names));
        names.extend(derived.joins.iter().flat_map(|join| join.dropped.clone()));
        Choices::new(&names, self)
    }

    pub fn model_file(&self, pool: &Arc<Pool>) -> Result<String, Error> {
        let is_next = matches!(self.target, Target::NextItem(_));
        if let Some(arch) = self.arch.filter(|arch| arch.predicts_next_item() != is_next) {
            let (what, help) = if is_next {
                ("a label", "with --next, choose sasrec or hstu")
            } else {
                ("the next item", "name the items with --next in place of --label")
            };
            return Err(Error::usage(format!("--arch {} predicts {what}", arch.name()), help));
        }
        match &self.target {
            Target::Label(label) => self.model_of_label(label, pool),
            Target::NextItem(item) => next::model_file(self, item),
        }
    }

    fn model_of_label(&self, label: &str, pool: &Arc<Pool>) -> Result<String, Error> {
        let sets = DataSets::new(self);
        let files = sets.train_files()?;
        let mut reader = Columns::all(&files)?;
        let own_names = column_names(&reader.schema);
        let tables = SideTables::open(&self.join, &own_names, &self.drop)?;
        reader.row_values += tables.row_values();
        let rows = sample(&mut reader)?;
        let sampled = rows.num_rows();
        let latest = Latest::find(&files, &own_names)?;
        let known_time = latest.as_ref().map(|latest| latest.state.time.clone());
        let mut derived = self.derive(&rows, &own_names, label, &tables, latest)?;
        drop(tables);
        let names = [&own_names[..], &derived.names()].concat();

        let label = find_column(&names, label, "--label")?;
        if reader.in_some_files.contains(label) {
            let message = format!("--label: some of the files have no column \"{label}\"");
            return Err(Error::input(message, "name only the files that have it"));
        }
        let rows = with_odd_rows(rows, &mut reader, derived.load()?.as_ref(), &names, label)?;
        let mut label = Label::new(&rows, label, &self.positive)?;
        sets.add_classes(&mut label)?;

        let choices = self.choices(&names, &derived)?;
        let mut profiles = Profile::all(&rows, &names, &label.column, &reader.in_some_files);
        for join in &derived.joins {
            join.name_profiles(&mut profiles);
            join.add_dropped(&mut profiles);
        }
        unpad(&mut profiles, &choices.drop);
        sets.compare_columns(&mut profiles, &own_names)?;
        derived.pass_on_flaws(&mut profiles);
        let is_all_rows = sampled as u64 == reader.rows();
        let mut known = derived.counters.roles(&profiles, &label, &choices);
        known.extend(derived.ages.roles(&choices));
        let mut roles = roles::assign(&profiles, &label, &choices, &known, is_all_rows);
        let own: Vec<_> = profiles.iter().filter(|own| own_names.contains(&own.name)).collect();
        if let Some(clock) = calendar_clock(&own, known_time.as_deref()) {
            hint_at_elapsed(&profiles, &mut roles, &clock);
        }
        for join in &mut derived.joins {
            join.leave_out_aliases(&profiles, &mut roles, &choices);
            join.add_histories(&mut profiles, &mut roles, &label, &choices);
        }

        let is_label_joined = !own_names.contains(&label.column);
        let analysis = Analysis {
            data: sets.lines(reader.rows(), &profiles, &roles, &label, is_label_joined)?,
            rows: reader.rows(),
            sampled,
            label: &label,
            profiles: &profiles,
            roles: &roles,
            derived: &derived,
        };
        analysis.model_file(self.arch, pool)
    }
}

//! Has a followed run take up a newer side table between two rounds, so that new rows find their keys.

use std::collections::BTreeMap;

use xdl_checkpoint::{Checked, RunFolder, SideTableCopies, SideTableCopy};
use xdl_data::Error::Storage;
use xdl_data::{Plan, Purpose, Survey, TableSource, TableSources};
use xdl_inference::{Network, report_lookups, store_table};
use xdl_spec::Lookup;

use crate::error::Error;
use crate::run_files::{PLANS, stored_plans};
use crate::run_tables::LoadedTables;
use crate::side_tables::KeptTables;
use crate::source::traits::TrainingData;

pub(super) struct FollowedTables {
    /// It joins the `current` tables.
    network: Network,
    run: RunFolder,
    loaded: LoadedTables,
    current: SideTableCopies,
    /// Those of the checkpoint that was begun last, which may not have been published yet.
    drafted: SideTableCopies,
    /// By lookup, a hash of the files at its `path` that have been taken up or refused, if it has any.
    judged: BTreeMap<String, Option<u64>>,
    /// Whether the current tables are yet to be measured on some rows.
    is_unmeasured: bool,
}

struct NewerTable {
    copy: SideTableCopy,
    /// It joins that table.
    network: Network,
}

impl FollowedTables {
    pub fn new(data: &TrainingData, run: &RunFolder) -> FollowedTables {
        FollowedTables {
            network: data.network.clone(),
            run: run.clone(),
            loaded: data.loaded_tables.clone(),
            current: data.stored_tables.clone(),
            drafted: SideTableCopies::new(),
            judged: BTreeMap::new(),
            is_unmeasured: false,
        }
    }

    /// The tables for a checkpoint that begins now.
    pub fn for_checkpoint(&mut self) -> SideTableCopies {
        self.drafted = self.current.clone();
        self.current.clone()
    }

    /// Takes up each table whose files have changed. It fails only if the run's own folder does.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let model = self.network.model.clone();
        let joined = self.network.joins.sources();
        for lookup in model.lookups.iter().filter(|lookup| joined.contains_key(&lookup.name)) {
            let listing = TableSource::listing_hash(lookup).ok();
            if self.judged.get(&lookup.name) == Some(&listing) {
                continue;
            }
            match self.load_newer(lookup) {
                Ok(Some(newer)) => self.take_up(lookup, newer)?,
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(
                        "{}: the run keeps the table that it has: {error}",
                        lookup.entry()
                    );
                    // The storage may be back by the next round.
                    if matches!(error, Error::Data(Storage(_)) | Error::Checkpoint(_)) {
                        continue;
                    }
                }
            }
            self.judged.insert(lookup.name.clone(), listing);
        }
        Ok(())
    }

    fn sources(&self) -> TableSources {
        let model = &*self.network.model;
        KeptTables { run: &self.run, tables: &self.current, model }.sources(model)
    }

    /// The table at the lookup's `path`, in memory and stored, unless the run has it already.
    fn load_newer(&self, lookup: &Lookup) -> Result<Option<NewerTable>, Error> {
        let source = TableSource::at_path(lookup)?;
        let mut sources = self.sources();
        let earlier = &sources[&lookup.name];
        if earlier.digest == source.digest {
            return Ok(None);
        }
        sources.insert(lookup.name.clone(), source.clone().in_place_of(earlier, lookup));
        let network = self.loaded.load(&self.network, &sources)?;
        Ok(Some(NewerTable { copy: store_table(&self.run.root, lookup, &source)?, network }))
    }

    /// Names the table in `data.json` for the workers.
    fn take_up(&mut self, lookup: &Lookup, newer: NewerTable) -> Result<(), Error> {
        let mut tables = self.current.clone();
        tables.insert(lookup.name.clone(), newer.copy);
        let mut plans = stored_plans(&self.run)?;
        plans.lookups = tables.clone();
        self.run.root.write_json(PLANS, &plans)?;
        let earlier = std::mem::replace(&mut self.current, tables);
        self.network = newer.network;
        self.is_unmeasured = true;
        tracing::info!("{}: loaded {}", lookup.entry(), lookup.files.join(", "));

        // A worker that is late may still be reading the earlier ones.
        let needed =
            [&self.current, &earlier, &self.drafted].into_iter().flat_map(BTreeMap::values);
        Ok(self.run.sweep_side_tables(needed)?)
    }

    /// Measures the share of absent keys on the first rows that a newer table is joined to.
    pub fn measure(&mut self, plan: &Plan) {
        if !std::mem::take(&mut self.is_unmeasured) {
            return;
        }
        let encoder = self.network.with_new_counts().encoder(Purpose::Train);
        Survey::of_files(plan, &encoder);
        report_lookups(&encoder.joins, "a sample of the new rows");
        for (lookup, counts) in encoder.joins.counts() {
            if let Some(table) = self.current.get_mut(&lookup.name) {
                table.stats.absent_share = counts.absent_share();
            }
        }
    }
}

//! The columns that are not in a request: joined ones, elapsed times, and the latest state. Each
//! gets its entry in the model file only if the model reads it.

use ahash::AHashSet;
use xdl_data::Joins;
use xdl_spec::{Elapsed, Lookup, Model};

use super::ages::Ages;
use super::counters::Counters;
use super::elapsed::elapsed_entry;
use super::features::UniqueNames;
use super::joins::Join;
use super::profile::Profile;
use super::text::{entry, list, quoted};
use crate::Error;

pub(super) struct Derived {
    pub joins: Vec<Join>,
    pub counters: Counters,
    pub ages: Ages,
    /// For scoring only.
    pub latest: Vec<Lookup>,
}

/// The entries that a model needs.
#[derive(Default)]
pub(super) struct DerivedLines {
    pub joins: Vec<String>,
    pub latest: Vec<String>,
    pub elapsed: Vec<String>,
}

impl DerivedLines {
    pub fn sections(&self) -> [(String, Vec<String>); 2] {
        let mut lookups = self.joins.clone();
        if !self.latest.is_empty() {
            lookups.push("# The latest state, so that a request needs only ids and a time.".into());
            lookups.extend(self.latest.iter().cloned());
        }
        [
            ("[lookups]    # tables whose columns are joined by a key".into(), lookups),
            ("[elapsed]    # null for never".into(), self.elapsed.clone()),
        ]
    }
}

fn one_or_list(texts: &[String]) -> String {
    if let [only] = texts { quoted(only) } else { list(texts) }
}

/// `columns` are written only if there are some.
pub(super) fn lookup_entry(name: &str, lookup: &Lookup, columns: Option<&[String]>) -> String {
    let mut keys = vec![format!("path = {}", one_or_list(&lookup.files))];
    keys.push(format!("key = {}", one_or_list(&lookup.key)));
    if lookup.on != lookup.key {
        keys.push(format!("on = {}", one_or_list(&lookup.on)));
    }
    if !lookup.prefix.is_empty() {
        keys.push(format!("prefix = {}", quoted(&lookup.prefix)));
    }
    if let Some(columns) = columns {
        keys.push(format!("columns = {}", list(columns)));
        let histories = lookup.history_columns.as_deref().unwrap_or_default();
        if !histories.is_empty() {
            keys.push(format!("history_columns = {}", list(histories)));
        }
    }
    if lookup.scoring_only {
        keys.push("scoring_only = true".into());
    }
    let times = [
        ("valid_from", &lookup.valid_from),
        ("valid_to", &lookup.valid_to),
        ("as_of", &lookup.as_of),
        ("time", &lookup.time),
    ];
    for (key, column) in times {
        if let Some(column) = column {
            keys.push(format!("{key} = {}", quoted(column)));
        }
    }
    if !lookup.zero_if_absent.is_empty() {
        keys.push(format!("zero_if_absent = {}", list(&lookup.zero_if_absent)));
    }
    entry(name, &keys)
}

/// The columns of the lookup's table that are among those `read`.
fn read_columns(lookup: &Lookup, read: &AHashSet<String>) -> Vec<String> {
    let columns = lookup.columns.iter().flatten();
    columns.filter(|column| read.contains(&lookup.name_of(column))).cloned().collect()
}

impl Derived {
    fn elapsed(&self) -> impl Iterator<Item = &Elapsed> {
        self.counters.elapsed.iter().chain(&self.ages.elapsed)
    }

    /// The columns that the data gains.
    pub fn names(&self) -> Vec<String> {
        let elapsed = self.elapsed().map(|own| own.name.clone());
        self.joins.iter().flat_map(Join::names).chain(elapsed).collect()
    }

    /// What adds them to the data's rows. `None` if there are none.
    pub fn load(&self) -> Result<Option<Joins>, Error> {
        if self.names().is_empty() {
            return Ok(None);
        }
        let lookups: Vec<_> = self.joins.iter().map(|join| join.lookup.clone()).collect();
        let elapsed: Vec<_> = self.elapsed().cloned().collect();
        Ok(Some(Joins::as_stored(&lookups, &elapsed)?))
    }

    /// A column cannot be used if one that it comes from is not in all files.
    pub fn pass_on_flaws(&self, profiles: &mut [Profile]) {
        let joined = self.joins.iter().map(|join| {
            let sources = join.lookup.on.iter().chain(&join.lookup.time);
            (sources.collect::<Vec<_>>(), join.names())
        });
        let elapsed = self.elapsed();
        let elapsed = elapsed.map(|own| (vec![&own.from, &own.to], vec![own.name.clone()]));
        for (sources, names) in joined.chain(elapsed) {
            let is_lacking = |own: &&Profile| own.is_optional || own.flaw.is_some();
            let mut sources = profiles.iter().filter(|own| sources.contains(&&own.name));
            let Some(source) = sources.find(is_lacking) else { continue };
            let why = source.flaw.as_deref().unwrap_or("some files lack it");
            let flaw = format!("it needs {}, and {why}", quoted(&source.name));
            for own in profiles.iter_mut().filter(|own| names.contains(&own.name)) {
                own.flaw = Some(flaw.clone());
            }
        }
    }

    /// The entries for what `model` reads, and for what those entries read in turn.
    pub fn lines(&self, model: &Model) -> DerivedLines {
        let columns = model.feature_columns().chain(model.task_columns());
        let mut read: AHashSet<String> = columns.cloned().collect();
        let mut lines = DerivedLines::default();
        for own in self.elapsed() {
            if read.contains(&own.name) {
                read.extend([own.from.clone(), own.to.clone()]);
                lines.elapsed.push(elapsed_entry(own));
            }
        }
        for Join { lookup, lists_columns, .. } in self.joins.iter().rev() {
            let columns = read_columns(lookup, &read);
            let mut histories = lookup.history_columns.clone().unwrap_or_default();
            histories.retain(|column| read.contains(&lookup.history_name_of(column)));
            if columns.is_empty() && histories.is_empty() {
                continue;
            }
            read.extend(lookup.on.iter().chain(&lookup.time).cloned());
            if !histories.is_empty() {
                read.insert(lookup.history_key());
            }
            let lookup = Lookup { history_columns: Some(histories), ..lookup.clone() };
            let listed = lists_columns.then_some(&columns[..]);
            lines.joins.insert(0, lookup_entry(&lookup.name, &lookup, listed));
        }
        let mut names = UniqueNames::default();
        let is_join = |name: &str| self.joins.iter().any(|join| join.lookup.name == name);
        for lookup in &self.latest {
            let columns = read_columns(lookup, &read);
            if !columns.is_empty() {
                let mut lookup = lookup.clone();
                lookup.zero_if_absent.retain(|column| columns.contains(column));
                let name = names.take_unless(&lookup.name, is_join);
                // Another column may have the name of the state's own time.
                let clashes = lookup.as_of.as_ref().is_some_and(|as_of| read.contains(as_of));
                let listed = clashes.then_some(&columns[..]);
                lines.latest.push(lookup_entry(&name, &lookup, listed));
            }
        }
        lines
    }
}

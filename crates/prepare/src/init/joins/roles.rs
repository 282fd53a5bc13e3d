//! What is decided about a joined column beyond what is about any: whether it only repeats its key,
//! and whether it gets a history.

use super::Join;
use crate::init::profile::{Padding, Profile};
use crate::init::recipe::MANY_IDS;
use crate::init::roles::{Choices, Role};
use crate::init::signal::Label;
use crate::init::text::quoted;
use crate::init::words::words;

/// Each one costs as much as the key's own history does.
const MOST_HISTORIES: usize = 2;
/// The history of a column with fewer values is much the same for all.
const LEAST_HISTORY_VALUES: usize = 3;

fn place(profiles: &[Profile], name: &str) -> Option<usize> {
    profiles.iter().position(|own| own.name == name)
}

/// The history of `column`, which lies as that of its key does.
fn history(name: String, column: &Profile, key_history: &Profile) -> Profile {
    let padding = key_history.padding.as_ref().map(|padding| Padding {
        column: Some(padding.column.clone().unwrap_or(key_history.name.clone())),
        ..padding.clone()
    });
    Profile {
        kind: column.kind,
        form: key_history.form,
        padding,
        spans: key_history.spans.clone(),
        ids: key_history.ids.clone(),
        present: key_history.present,
        distinct: column.distinct,
        ..Profile::empty(&name)
    }
}

impl Join {
    /// A prefix such as `items_` says nothing of what a column holds.
    pub fn name_profiles(&self, profiles: &mut [Profile]) {
        for column in self.lookup.columns.iter().flatten() {
            if let Some(at) = place(profiles, &self.lookup.name_of(column)) {
                profiles[at].words = words(column);
            }
        }
    }

    /// Its columns that were never loaded are listed as left out too.
    pub fn add_dropped(&self, profiles: &mut Vec<Profile>) {
        for name in &self.dropped {
            if place(profiles, name).is_none() {
                profiles.push(Profile::empty(name));
            }
        }
    }

    /// The place of its key, if that is one column.
    fn key_place(&self, profiles: &[Profile]) -> Option<usize> {
        let [on] = &self.lookup.on[..] else { return None };
        place(profiles, on)
    }

    /// A title or a second id would only be the key's embedding again.
    pub fn leave_out_aliases(&self, profiles: &[Profile], roles: &mut [Role], choices: &Choices) {
        let Some(key) = self.key_place(profiles).filter(|&at| roles[at] == Role::Id) else {
            return;
        };
        for at in self.names().iter().filter_map(|name| place(profiles, name)) {
            let own = &profiles[at];
            let rows = profiles[key].ids.iter().flatten().zip(own.ids.iter().flatten());
            let keys = rows.filter_map(|(key, value)| value.and(*key));
            let keys = keys.collect::<ahash::AHashSet<_>>().len();
            let is_alias = own.distinct >= MANY_IDS && 100 * own.distinct >= 95 * keys;
            let is_wanted = choices.keep.contains(&own.name) || roles.contains(&Role::History(at));
            if roles[at] == Role::Id && is_alias && !is_wanted {
                let key = quoted(&profiles[key].name);
                roles[at] = Role::LeftOut(format!("it is only another name for {key}"));
            }
        }
    }

    /// The names that the histories of its columns would have.
    pub fn history_names(&self) -> Vec<String> {
        let columns = self.lookup.columns.iter().flatten();
        let dropped = self.dropped.iter().map(|name| format!("{}{name}", xdl_spec::HISTORY_PREFIX));
        columns.map(|column| self.lookup.history_name_of(column)).chain(dropped).collect()
    }

    /// Where the key has a history, adds those of the categories that say most of the label, and
    /// those that `--keep` names.
    pub fn add_histories(
        &mut self,
        profiles: &mut Vec<Profile>,
        roles: &mut Vec<Role>,
        label: &Label,
        choices: &Choices,
    ) {
        let Some(key) = self.key_place(profiles) else { return };
        let Some(line) = place(profiles, &self.lookup.history_key()) else { return };
        let is_text = profiles[line].is_text_list || profiles[line].separator.is_some();
        let is_history = matches!(roles[line], Role::History(_) | Role::Bag(None));
        if !is_history || is_text || profiles[line].is_optional {
            return;
        }
        let mut ranked = Vec::new();
        for column in self.lookup.columns.iter().flatten() {
            let name = self.lookup.history_name_of(column);
            let Some(at) = place(profiles, &self.lookup.name_of(column)) else { continue };
            let is_taken = place(profiles, &name).is_some();
            if roles[at] != Role::Id || is_taken || choices.drop.contains(&name) {
                continue;
            }
            let own = &profiles[at];
            let is_kept = choices.keep.contains(&name);
            let groups_keys = 2 * own.distinct <= profiles[key].distinct;
            if is_kept || (own.distinct >= LEAST_HISTORY_VALUES && groups_keys) {
                let auc = label.auc_of_keys(&own.keys());
                ranked.push(Candidate { column: column.clone(), at, is_kept, auc });
            }
        }
        ranked.sort_by(|a, b| b.auc.total_cmp(&a.auc));
        for (rank, Candidate { column, at, is_kept, .. }) in ranked.into_iter().enumerate() {
            if rank < MOST_HISTORIES || is_kept {
                let name = self.lookup.history_name_of(&column);
                profiles.push(history(name, &profiles[at], &profiles[line]));
                roles.push(Role::History(at));
                self.lookup.history_columns.get_or_insert_default().push(column);
            }
        }
    }
}

/// A table's column that may get a history, with the place of its profile.
struct Candidate {
    column: String,
    at: usize,
    is_kept: bool,
    auc: f64,
}

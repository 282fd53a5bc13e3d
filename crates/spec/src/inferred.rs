//! Fills in what a model file leaves to the training data. The resolved file gains it too, so that
//! a stored model reads all later data in the same way.

use toml::{Table, Value};

use crate::kinds::Kind;
use crate::labels::Classes;
use crate::layers::LayerKind;
use crate::lists::{Lists, padding_to_value};
use crate::model::Model;
use crate::modules::{ModuleTrace, PROBE, Probe};
use crate::retrieval::{POSITIONS, Positions};
use crate::times::{SCALES, TimeScale};

impl Model {
    /// Gives the dense entry or server tower `key` the shape that its data has.
    pub fn set_dense_width(&mut self, key: &str, width: usize) {
        let contents = self.server_towers.iter_mut().map(|tower| &mut tower.content.vector);
        for vector in self.dense.iter_mut().chain(contents) {
            if vector.key == key {
                vector.width = Some(width);
                vector.shape = vec![width];
            }
        }
        self.resolved_entry(key).insert("shape".into(), vec![width as i64].into());
    }

    /// Says which columns, and which columns' histories, the data gains from a lookup.
    pub fn set_lookup_columns(&mut self, at: usize, columns: Vec<String>, histories: Vec<String>) {
        let entry = self.resolved_entry(&self.lookups[at].entry());
        entry.insert("columns".into(), columns.clone().into());
        entry.insert("history_columns".into(), histories.clone().into());
        self.lookups[at].columns = Some(columns);
        self.lookups[at].history_columns = Some(histories);
    }

    /// Says what a time column's numbers count, unless the model file has.
    pub fn settle_time_scale(&mut self, column: &str, scale: TimeScale) {
        if self.times.contains_key(column) {
            return;
        }
        self.times.insert(column.to_owned(), scale);
        let entry = Table::from_iter([("numbers".to_owned(), SCALES.write(&scale))]);
        let section = self.resolved.entry("times").or_insert(Table::new().into());
        section
            .as_table_mut()
            .expect("a section is a table")
            .insert(column.to_owned(), entry.into());
    }

    /// Has a lookup read other files.
    pub fn set_lookup_files(&mut self, at: usize, files: Vec<String>) {
        self.resolved_entry(&self.lookups[at].entry()).insert("path".into(), files.clone().into());
        self.lookups[at].files = files;
    }

    /// Gives the lookups that leave their columns open those that they have in `stored`, and time
    /// columns their scales. It returns whether every lookup is one of `stored`'s.
    pub fn inherit_joins(&mut self, stored: &Model) -> bool {
        for (column, &scale) in &stored.times {
            self.settle_time_scale(column, scale);
        }
        let mut has_all = true;
        for at in 0..self.lookups.len() {
            let own = &self.lookups[at];
            let Some(theirs) = stored.lookups.iter().find(|theirs| theirs.name == own.name) else {
                has_all = false;
                continue;
            };
            let columns = own.columns.as_ref().or(theirs.columns.as_ref());
            let histories = own.history_columns.as_ref().or(theirs.history_columns.as_ref());
            self.set_lookup_columns(
                at,
                columns.cloned().unwrap_or_default(),
                histories.cloned().unwrap_or_default(),
            );
        }
        has_all
    }

    /// Gives the layer of this name what its module has shown, if it is a module.
    pub fn set_trace(&mut self, name: &str, trace: ModuleTrace) {
        let layer = self.layers.iter_mut().find(|layer| layer.name == name);
        let Some(LayerKind::Module(module)) = layer.map(|layer| &mut layer.kind) else { return };
        let value = trace.to_value();
        module.trace = Some(trace);
        self.resolved_entry(&format!("layers.{name}")).insert("trace".into(), value);
    }

    pub fn set_loss_probe(&mut self, task: usize, probe: Probe) {
        let entry = self.resolved_entry(&format!("tasks.{}", self.tasks[task].name));
        entry.insert("loss_probe".into(), PROBE.write(&probe));
        self.tasks[task].loss_probe = Some(probe);
    }

    /// Gives a task the classes that its data has shown.
    pub fn set_classes(&mut self, task: usize, classes: Classes) {
        let entry = self.resolved_entry(&format!("tasks.{}", self.tasks[task].name));
        for (key, set) in classes.keys() {
            entry.insert(key.into(), set.to_value());
        }
        self.tasks[task].classes = classes;
    }

    /// Says which positions a next-item task learns, unless the model file has.
    pub fn settle_positions(&mut self, positions: Positions) {
        let Some(task) = self.recommending() else { return };
        if !task.predicts_next_item() || task.candidate.positions.is_some() {
            return;
        }
        let at = task.index;
        let entry = self.resolved_entry(&format!("tasks.{}", self.tasks[at].name));
        entry.insert("positions".into(), POSITIONS.write(&positions));
        self.tasks[at].candidate.as_mut().expect("it retrieves").positions = Some(positions);
    }

    /// Settles what the model file has left open about a column of the entry `found.entry`. The
    /// resolved file gains only what differs from a plain list, which is what no key means there.
    pub fn settle_lists(&mut self, column: &str, found: &Lists) {
        let mut settled = Table::new();
        for own in self.sparse.iter_mut().flat_map(|feature| &mut feature.columns) {
            if own.name != column || own.lists.entry != found.entry {
                continue;
            }
            if own.lists.are_text.is_none() {
                own.lists.are_text = found.are_text;
                if found.are_text == Some(true) {
                    settled.insert("text_lists".into(), true.into());
                }
            }
            if own.lists.padding.is_none() {
                own.lists.padding.clone_from(&found.padding);
                own.lists.padding_column.clone_from(&found.padding_column);
                if let Some(values) = &found.padding
                    && found.is_padded()
                {
                    settled.insert("padding".into(), padding_to_value(values));
                }
                if let Some(other) = &found.padding_column {
                    settled.insert("padding_column".into(), other.as_str().into());
                }
            }
        }

        let entry = self.resolved_entry(&found.entry);
        let has_several_columns = entry.contains_key("columns") || entry.contains_key("cross");
        for (key, value) in settled {
            if !has_several_columns {
                entry.insert(key, value);
            } else if let Value::Table(by_column) = entry.entry(key).or_insert(Table::new().into())
            {
                by_column.insert(column.into(), value);
            }
        }
    }

    /// The table of an entry such as `sparse.history` in the resolved file.
    fn resolved_entry(&mut self, key: &str) -> &mut Table {
        let (section, name) = key.split_once('.').expect("a key within a section");
        self.resolved[section][name].as_table_mut().expect("an entry is a table")
    }
}

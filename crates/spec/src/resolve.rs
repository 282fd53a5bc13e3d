//! Follows the names in a sparse feature's `share`, `server_tower` and `cross`, to find its table
//! and its columns.

use crate::error::{Error, Result, suggest};
use crate::lists::Lists;
use crate::model_file::{ModelFile, join};
use crate::optimizer::Optimizer;
use crate::sparse::{DeclaredSparse, IdColumn, Sparse, SparseKeys};
use crate::tables::{Settings, Table};
use crate::towers::ServerTower;

pub(crate) struct Resolver<'a> {
    pub file: &'a ModelFile,
    pub declared: &'a [DeclaredSparse],
    /// The settings in `[tables]`.
    pub defaults: &'a Settings,
    /// The optimiser of a table that is given none.
    pub optimizer: Optimizer,
    pub towers: &'a [ServerTower],
}

impl Resolver<'_> {
    /// Resolves one feature, and adds its table to `tables` if that is new.
    pub fn resolve(&self, feature: &DeclaredSparse, tables: &mut Vec<Table>) -> Result<Sparse> {
        let table = self.table_of(self.owner_of_table(feature)?)?;
        let name = &table.name;
        if let Some(dim) = feature.dim
            && dim != table.dim
        {
            let message = format!("is {dim}, but the table of `{name}` has {}", table.dim);
            return Err(self.error(feature, "dim", message).help("leave `dim` out"));
        }
        if tables.iter().any(|other| other.name == *name && other.tower != table.tower) {
            let message = format!("the feature `{name}` has a table of that name");
            let error = self.file.error(&join("server_towers", name), message);
            return Err(error.help("rename the tower"));
        }
        let position = match tables.iter().position(|other| *other == table) {
            Some(position) => position,
            None => {
                tables.push(table);
                tables.len() - 1
            }
        };

        let mut columns = Vec::new();
        let mut max_length = None;
        if let Some(names) = &feature.cross {
            for (name, lists) in names.iter().zip(&feature.crossed_lists) {
                columns.push(self.crossed_column(feature, name, lists)?);
            }
            max_length = feature.column.max_length;
        } else {
            columns.push(feature.column.clone());
        }
        Ok(Sparse {
            name: feature.name.clone(),
            key: feature.key.clone(),
            columns,
            table: position,
            pooling: feature.pooling,
            max_length,
        })
    }

    /// The feature that `share` names, or else `feature` itself.
    fn owner_of_table<'f>(&'f self, feature: &'f DeclaredSparse) -> Result<&'f DeclaredSparse> {
        let Some(name) = &feature.share else { return Ok(feature) };
        let Some(owner) = self.find(name) else {
            let names: Vec<_> = self.declared.iter().map(|other| other.name.as_str()).collect();
            let error =
                self.error(feature, "share", format!("no sparse feature is named `{name}`"));
            return Err(error.help(suggest(name, "sparse features", &names)));
        };
        if owner.share.is_some() {
            let error = self.error(feature, "share", format!("`{name}` has no table of its own"));
            return Err(error.help("name a feature that has no `share`"));
        }
        Ok(owner)
    }

    fn table_of(&self, owner: &DeclaredSparse) -> Result<Table> {
        if owner.settings.is_frozen(self.defaults) && owner.settings.are_about_training() {
            let message = "has settings for training, and `tables.frozen` freezes it";
            let error = self.file.error(&owner.key, message);
            return Err(error.help("remove them, or give it `frozen = false`"));
        }
        let Some(name) = &owner.tower else {
            let dim = owner.dim.unwrap_or(SparseKeys::dim().default());
            return Ok(owner.settings.table(&owner.name, dim, self.defaults, self.optimizer));
        };
        let Some(index) = self.towers.iter().position(|tower| tower.name == *name) else {
            let message = format!("there is no `[server_towers.{name}]`");
            let error = self.error(owner, "server_tower", message);
            if self.towers.is_empty() {
                return Err(error);
            }
            let names: Vec<_> = self.towers.iter().map(|tower| tower.name.as_str()).collect();
            return Err(error.help(suggest(name, "towers", &names)));
        };
        Ok(Table {
            tower: Some(index),
            optimizer: Some(self.optimizer),
            ..Table::plain(name, self.towers[index].output_width())
        })
    }

    /// A name in `cross` is a sparse feature if there is one of that name, and else a column.
    fn crossed_column(
        &self,
        cross: &DeclaredSparse,
        name: &str,
        lists: &Lists,
    ) -> Result<IdColumn> {
        let mut column = match self.find(name) {
            Some(other) if other.cross.is_some() => {
                let error = self.error(cross, "cross", format!("`{name}` is itself a cross"));
                return Err(error.help("name its parts"));
            }
            Some(_) if lists.are_text.is_some() || lists.padding.is_some() => {
                let message = format!("`{name}` is a feature, with its own keys");
                let help = format!("move its `padding` or `text_lists` to `{name}`");
                return Err(self.error(cross, "cross", message).help(help));
            }
            Some(other) => other.column.clone(),
            None => IdColumn { name: name.to_owned(), lists: lists.clone(), ..IdColumn::default() },
        };
        column.optional |= cross.column.optional;
        Ok(column)
    }

    fn find(&self, name: &str) -> Option<&DeclaredSparse> {
        self.declared.iter().find(|feature| feature.name == name)
    }

    fn error(&self, feature: &DeclaredSparse, key: &str, message: String) -> Error {
        self.file.error(&join(&feature.key, key), message)
    }
}

pub(crate) fn refuse_unused_towers(
    file: &ModelFile,
    towers: &[ServerTower],
    tables: &[Table],
) -> Result<()> {
    for (index, tower) in towers.iter().enumerate() {
        if tables.iter().all(|table| table.tower != Some(index)) {
            let name = &tower.name;
            let error = file.error(&tower.content.vector.key, format!("no feature uses `{name}`"));
            let help = format!("give a sparse feature `server_tower = \"{name}\"`, or remove it");
            return Err(error.help(help));
        }
    }
    Ok(())
}

//! Gives a model's id columns the spellings that its training data has shown.

use std::collections::BTreeMap;

use xdl_batch::id::Spelling;

use crate::model::Model;

/// The spelling of each column by its name. One that is not named has [`Spelling::Plain`].
pub type Spellings = BTreeMap<String, Spelling>;

impl Model {
    pub fn spellings(&self) -> Spellings {
        let columns = self.sparse.iter().flat_map(|feature| &feature.columns);
        columns
            .filter(|column| column.spelling != Spelling::Plain)
            .map(|column| (column.name.clone(), column.spelling))
            .collect()
    }

    /// Whatever gives ids to one table must hash a UUID one way: its features, its pretrained
    /// vectors and its server tower's content.
    pub fn set_spellings(&mut self, spellings: &Spellings) {
        let own = |name: &str| spellings.get(name).copied().unwrap_or_default();
        let mut of_tables = vec![Spelling::Plain; self.tables.len()];
        for feature in &self.sparse {
            if let [column] = &feature.columns[..] {
                of_tables[feature.table] = of_tables[feature.table].max(own(&column.name));
            }
        }
        for feature in &mut self.sparse {
            let shared = Some(of_tables[feature.table]).filter(|shared| *shared >= Spelling::Uuid);
            for column in &mut feature.columns {
                column.spelling = shared.unwrap_or(own(&column.name));
            }
        }
        for (table, spelling) in self.tables.iter_mut().zip(of_tables) {
            if let Some(vectors) = &mut table.pretrained {
                vectors.id_spelling = spelling;
            }
            if let Some(tower) = table.tower {
                self.server_towers[tower].content.id_spelling = spelling;
            }
        }
    }
}

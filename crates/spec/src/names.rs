//! The names by which layers and tasks refer to features and layers.

use std::collections::HashMap;

use crate::error::suggest;
use crate::section::*;
use crate::{Input, limits};

/// What each name stands for, and which names have been asked for.
#[derive(Default)]
pub(crate) struct Names {
    meanings: HashMap<String, (String, Vec<Input>)>,
    in_order: Vec<String>,
    /// The declared sparse features that layers read, in the order of the model's features.
    pub sparse_read: Vec<usize>,
    pub read: std::collections::HashSet<Input>,
}

impl Names {
    /// Adds `input` to what `name` stands for. `key` is the entry that declares it.
    pub fn declare(&mut self, name: &str, key: &str, input: Input, root: &Section) -> Result<()> {
        let (owner, inputs) = self.meanings.entry(name.to_owned()).or_insert_with(|| {
            self.in_order.push(name.to_owned());
            (key.to_owned(), Vec::new())
        });
        if owner != key {
            let error = root.error(key, format!("the name `{name}` is taken by `{owner}`"));
            return Err(
                error.help("rename one; a feature can keep its column with `column = \"...\"`")
            );
        }
        if !inputs.contains(&input) {
            inputs.push(input);
        }
        Ok(())
    }

    /// Reads a list of names as the features and layers that they stand for.
    pub fn inputs(&mut self, section: &mut Section, key: &'static str) -> Result<Vec<Input>> {
        let other = if key == "fields" { "inputs" } else { "fields" };
        if ["inputs", "fields"].contains(&key) && section.has(other) && !section.has(key) {
            return Err(section
                .error(other, "is not a key of this type of layer")
                .help(format!("rename it to `{key}`")));
        }
        let mut inputs = Vec::new();
        for name in section.required(key, List(Text))? {
            inputs.extend(self.follow(&name, section, key)?);
            if inputs.len() > 2 * limits::FEATURES {
                return Err(section.error(
                    key,
                    format!("more than the limit of {} inputs", 2 * limits::FEATURES),
                ));
            }
        }
        if inputs.is_empty() {
            return Err(section.error(key, "is empty").help("name at least one feature or layer"));
        }
        Ok(inputs)
    }

    pub fn follow(&mut self, name: &str, section: &Section, key: &str) -> Result<Vec<Input>> {
        let Some((_, inputs)) = self.meanings.get(name) else {
            let names: Vec<_> = self.in_order.iter().map(String::as_str).collect();
            let error = section.error(key, format!("no feature or layer is named `{name}`"));
            return Err(error.help(suggest(name, "names", &names)));
        };
        self.read.extend(inputs);
        let renumber = |input: &Input| match *input {
            Input::Sparse(declared) => Input::Sparse(
                self.sparse_read.iter().position(|&read| read == declared).unwrap_or_else(|| {
                    self.sparse_read.push(declared);
                    self.sparse_read.len() - 1
                }),
            ),
            other => other,
        };
        Ok(inputs.iter().map(renumber).collect())
    }
}

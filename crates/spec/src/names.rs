//! The names by which layers and tasks refer to features and layers.

use std::collections::{HashMap, HashSet};

use crate::dense::Dense;
use crate::error::{Result, suggest};
use crate::layers::{Input, Layer, LayerKind};
use crate::model_file::{ModelFile, join};
use crate::section::Section;
use crate::sparse::DeclaredSparse;

/// One output of an `mmoe` or `ple` layer. Each becomes a layer too, after those of the file.
pub(crate) struct Gate {
    /// The name by which it is read, which is `LAYER.GATE`.
    pub name: String,
    pub layer: usize,
    /// Its position among the layer's gates.
    pub position: usize,
}

impl Gate {
    pub fn to_layer(&self) -> Layer {
        let kind = LayerKind::Gate { layer: Input::Layer(self.layer), gate: self.position };
        Layer { name: self.name.clone(), kind }
    }
}

/// What each name stands for, and which features and layers have been read.
///
/// In here an `Input::Sparse` counts the declared features. In what [`Names::follow`] returns it
/// counts only those that are read, as the model does.
pub(crate) struct Names<'a> {
    sparse: &'a [DeclaredSparse],
    dense: &'a [Dense],
    layer_names: &'a [String],
    gates: &'a [Gate],
    meanings: HashMap<String, Meaning>,
    /// The names in the order in which an error lists them.
    in_order: Vec<String>,
    read: HashSet<Input>,
    /// The declared sparse features that have been read, in the order of their first use.
    sparse_read: Vec<usize>,
    /// The same for those that are read for each item, and not for each row.
    item_features: Vec<usize>,
}

struct Meaning {
    /// The entry that declares the name, such as `sparse.fields`.
    entry: String,
    inputs: Vec<Input>,
}

impl<'a> Names<'a> {
    pub fn new(
        file: &ModelFile,
        sparse: &'a [DeclaredSparse],
        dense: &'a [Dense],
        layer_names: &'a [String],
        gates: &'a [Gate],
    ) -> Result<Self> {
        let mut names = Names {
            sparse,
            dense,
            layer_names,
            gates,
            meanings: HashMap::new(),
            in_order: Vec::new(),
            read: HashSet::new(),
            sparse_read: Vec::new(),
            item_features: Vec::new(),
        };
        for (index, name) in layer_names.iter().enumerate() {
            if gates.iter().any(|gate| gate.layer == index) {
                // Its gates read it, and its name stands for them.
                names.read.insert(Input::Layer(index));
            } else {
                names.declare(file, name, &join("layers", name), Input::Layer(index))?;
            }
        }
        for (index, gate) in gates.iter().enumerate() {
            let entry = join("layers", &layer_names[gate.layer]);
            names.declare(file, &gate.name, &entry, Input::Layer(layer_names.len() + index))?;
        }
        for (index, feature) in sparse.iter().enumerate() {
            names.declare(file, &feature.name, &feature.key, Input::Sparse(index))?;
        }
        for (index, feature) in dense.iter().enumerate() {
            names.declare(file, &feature.name, &feature.key, Input::Dense(index))?;
        }
        Ok(names)
    }

    /// Makes `input` answer to its own name and to its entry's, which differ for a member of a
    /// group and for a gate.
    fn declare(&mut self, file: &ModelFile, own: &str, entry: &str, input: Input) -> Result<()> {
        let (_, entry_name) = entry.split_once('.').expect("a key within a section");
        for name in [entry_name, own] {
            if !self.meanings.contains_key(name) {
                self.in_order.push(name.to_owned());
            }
            let unclaimed = || Meaning { entry: entry.to_owned(), inputs: Vec::new() };
            let meaning = self.meanings.entry(name.to_owned()).or_insert_with(unclaimed);
            if meaning.entry != entry {
                let message = format!("the name `{name}` is taken by `{}`", meaning.entry);
                let help = "rename one; a feature can keep its column with `column = \"...\"`";
                return Err(file.error(entry, message).help(help));
            }
            if !meaning.inputs.contains(&input) {
                meaning.inputs.push(input);
            }
        }
        Ok(())
    }

    /// What `name` stands for. `key` gave the name.
    fn meaning<T>(&self, name: &str, section: &Section<T>, key: &str) -> Result<Vec<Input>> {
        let Some(meaning) = self.meanings.get(name) else {
            let names: Vec<_> = self.in_order.iter().map(String::as_str).collect();
            let error = section.error(key, format!("no feature or layer is named `{name}`"));
            return Err(error.help(suggest(name, "names", &names)));
        };
        Ok(meaning.inputs.clone())
    }

    /// The features or layers that `name` stands for, which now count as read. `key` gave the name.
    pub fn follow<T>(&mut self, name: &str, section: &Section<T>, key: &str) -> Result<Vec<Input>> {
        let mut inputs = self.meaning(name, section, key)?;
        for input in &mut inputs {
            self.read.insert(*input);
            if let Input::Sparse(index) = input {
                renumber(index, &mut self.sparse_read);
            }
        }
        Ok(inputs)
    }

    /// Has the sparse features that `name` stands for read for each item.
    pub fn follow_item_feature<T>(
        &mut self,
        name: &str,
        section: &Section<T>,
        key: &str,
    ) -> Result<()> {
        for input in self.meaning(name, section, key)? {
            let Input::Sparse(mut index) = input else {
                let help = "give a number `boundaries`, and a vector a `server_tower`";
                let error = section.error(key, format!("`{name}` is not a sparse feature"));
                return Err(error.help(help));
            };
            self.read.insert(input);
            renumber(&mut index, &mut self.item_features);
        }
        Ok(())
    }

    pub fn item_features(&self) -> impl Iterator<Item = &'a DeclaredSparse> {
        self.item_features.iter().map(|&index| &self.sparse[index])
    }

    /// The sparse features that have been read, in the model's order.
    pub fn sparse_read(&self) -> impl Iterator<Item = &'a DeclaredSparse> {
        self.sparse_read.iter().map(|&index| &self.sparse[index])
    }

    /// The name of the layer that nothing has read, if there is just one.
    pub fn only_unread_layer<'l>(&self, layers: &'l [Layer]) -> Option<&'l str> {
        let unread: Vec<usize> =
            (0..layers.len()).filter(|&index| !self.is_read(Input::Layer(index))).collect();
        match unread[..] {
            [only] => Some(&layers[only].name),
            _ => None,
        }
    }

    /// Fails on the first layer or feature that nothing uses.
    pub fn refuse_unused(&self, file: &ModelFile, layers: &[Layer]) -> Result<()> {
        let unused = |key: &str, name: &str| {
            let error = file.error(key, format!("no layer or task uses `{name}`"));
            Err(error.help(format!("add \"{name}\" to a layer's `inputs`, or remove it")))
        };
        for (index, layer) in layers.iter().enumerate() {
            if !self.is_read(Input::Layer(index)) {
                return unused(&self.key_of_layer(index), &layer.name);
            }
        }
        for (index, feature) in self.sparse.iter().enumerate() {
            if !self.is_read(Input::Sparse(index))
                && !self
                    .sparse_read()
                    .chain(self.item_features())
                    .any(|other| other.builds_on(feature))
            {
                return unused(&feature.key, &feature.name);
            }
        }
        for (index, feature) in self.dense.iter().enumerate() {
            if !self.is_read(Input::Dense(index)) {
                return unused(&feature.key, &feature.name);
            }
        }
        Ok(())
    }

    fn is_read(&self, input: Input) -> bool {
        self.read.contains(&input)
    }

    /// The dotted key that declares a layer or a gate.
    fn key_of_layer(&self, index: usize) -> String {
        if let Some(name) = self.layer_names.get(index) {
            return join("layers", name);
        }
        let gate = &self.gates[index - self.layer_names.len()];
        format!("layers.{}.gates", self.layer_names[gate.layer])
    }
}

/// Replaces `index` by its position in `kept`, to which it is added if it is new.
pub(crate) fn renumber(index: &mut usize, kept: &mut Vec<usize>) {
    if let Some(position) = kept.iter().position(|other| other == index) {
        *index = position;
    } else {
        kept.push(*index);
        *index = kept.len() - 1;
    }
}

//! One layer and what it reads, as a model of its own.

use crate::error::{Result, suggest};
use crate::layers::{Input, Layer, LayerKind};
use crate::model::Model;
use crate::names::renumber;
use crate::tasks::{Loss, Task};

/// Keeps the items at the positions `kept`, in that order.
fn pick<T: Clone>(items: &[T], kept: &[usize]) -> Vec<T> {
    kept.iter().map(|&index| items[index].clone()).collect()
}

impl Model {
    /// The part of the model that computes the layer `name`.
    ///
    /// Its one task has the layer's name, and puts out the layer's values as they are. Weights and
    /// tables keep their names, so the whole model's checkpoint fills them.
    /// Sequences that are `paired` stay so, since that decides what a null in one of them means.
    pub fn up_to_layer(&self, name: &str, paired: &[Vec<usize>]) -> Result<Model> {
        let Some(last) = self.layers.iter().position(|layer| layer.name == name) else {
            let names: Vec<_> = self.layers.iter().map(|layer| layer.name.as_str()).collect();
            let error = self.error("layers", format!("no layer is named `{name}`"));
            return Err(error.help(suggest(name, "layers", &names)));
        };
        if self.recommending().is_some_and(|own| own.predicts_next_item()) {
            let error = self.error("layers", "a next-item model's layers are sequences");
            return Err(error.help("use `xdl recommend`"));
        }
        let mut model = self.clone();

        let mut kept_layers = vec![last];
        let mut kept_sparse = Vec::new();
        let mut kept_dense = Vec::new();
        model.layers.clear();
        while let Some(&next) = kept_layers.get(model.layers.len()) {
            let mut layer = self.layers[next].clone();
            for input in layer.kind.inputs_mut() {
                match input {
                    Input::Sparse(index) => renumber(index, &mut kept_sparse),
                    Input::Dense(index) => renumber(index, &mut kept_dense),
                    Input::Layer(index) => renumber(index, &mut kept_layers),
                }
            }
            model.layers.push(layer);
        }
        for group in paired {
            if !group.iter().any(|feature| kept_sparse.contains(feature)) {
                continue;
            }
            let mut inputs = Vec::new();
            for mut feature in group.iter().copied() {
                renumber(&mut feature, &mut kept_sparse);
                inputs.push(Input::Sparse(feature));
            }
            model.layers.push(Layer { name: name.to_owned(), kind: LayerKind::Concat { inputs } });
        }
        model.sparse = pick(&self.sparse, &kept_sparse);
        model.dense = pick(&self.dense, &kept_dense);

        let mut kept_tables = Vec::new();
        for feature in &mut model.sparse {
            renumber(&mut feature.table, &mut kept_tables);
        }
        model.tables = pick(&self.tables, &kept_tables);

        let mut kept_towers = Vec::new();
        for table in &mut model.tables {
            if let Some(tower) = &mut table.tower {
                renumber(tower, &mut kept_towers);
            }
        }
        model.server_towers = pick(&self.server_towers, &kept_towers);

        model.tasks = vec![Task {
            name: name.to_owned(),
            input: 0,
            given: None,
            loss: Loss::Mse,
            loss_function: None,
            loss_probe: None,
            candidate: None,
            ..self.tasks[0].clone()
        }];
        Ok(model)
    }
}

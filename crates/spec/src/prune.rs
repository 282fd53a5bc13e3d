//! One layer and what it reads, as a model of its own.

use crate::error::suggest;
use crate::{Error, Input, Layer, LayerKind, Loss, Model, Task};

/// Keeps the items at `wanted`, in that order.
fn pick<T: Clone>(items: &[T], wanted: &[usize]) -> Vec<T> {
    wanted.iter().map(|&at| items[at].clone()).collect()
}

/// Makes `index` its place in `wanted`, to which it is added if it is new.
fn renumber(index: &mut usize, wanted: &mut Vec<usize>) {
    *index = wanted.iter().position(|other| other == index).unwrap_or_else(|| {
        wanted.push(*index);
        wanted.len() - 1
    });
}

impl Model {
    /// Its one task has the layer's name, and puts out the layer's values as they are. Weights and
    /// tables keep their names, so the whole model's checkpoint fills them.
    /// Sequences that are `paired` stay so, since that decides what a null in one of them means.
    pub fn up_to_layer(&self, name: &str, paired: &[Vec<usize>]) -> Result<Model, Error> {
        let Some(last) = self.layers.iter().position(|layer| layer.name == name) else {
            let names: Vec<_> = self.layers.iter().map(|layer| layer.name.as_str()).collect();
            return Err(self
                .error("layers", format!("no layer is named `{name}`"))
                .help(suggest(name, "layers", &names)));
        };
        let ([mut sparse, mut dense, mut tables, mut towers], mut wanted) =
            (<[Vec<usize>; 4]>::default(), vec![last]);
        let mut model = self.clone();
        model.layers.clear();
        while let Some(&next) = wanted.get(model.layers.len()) {
            let mut layer = self.layers[next].clone();
            layer.kind.inputs_mut().into_iter().for_each(|input| match input {
                Input::Sparse(index) => renumber(index, &mut sparse),
                Input::Dense(index) => renumber(index, &mut dense),
                Input::Layer(index) => renumber(index, &mut wanted),
            });
            model.layers.push(layer);
        }
        for group in paired {
            if group.iter().any(|feature| sparse.contains(feature)) {
                let inputs = group.iter().copied().map(|mut feature| {
                    renumber(&mut feature, &mut sparse);
                    Input::Sparse(feature)
                });
                model.layers.push(Layer {
                    name: name.to_owned(),
                    kind: LayerKind::Concat { inputs: inputs.collect() },
                });
            }
        }
        (model.sparse, model.dense) = (pick(&self.sparse, &sparse), pick(&self.dense, &dense));
        model.sparse.iter_mut().for_each(|feature| renumber(&mut feature.table, &mut tables));
        model.tables = pick(&self.tables, &tables);
        model
            .tables
            .iter_mut()
            .flat_map(|table| &mut table.tower)
            .for_each(|tower| renumber(tower, &mut towers));
        model.server_towers = pick(&self.server_towers, &towers);
        model.tasks = vec![Task {
            name: name.to_owned(),
            input: 0,
            given: None,
            loss: Loss::Mse,
            candidate: None,
            ..self.tasks[0].clone()
        }];
        Ok(model)
    }
}

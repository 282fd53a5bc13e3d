//! A model with random weights and a random batch.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{
    Batch, Candidates, Deduplicator, Dense, GroundTruth, Random, Sparse, TaskTargets, Unique,
};
use xdl_graph::{Graph, compile};
use xdl_kernels::Pool;
use xdl_spec::{Loss, Model, Task};

use super::models::model;
use crate::{Executor, Gradients, Inputs};

pub(super) struct Case {
    pub graph: Arc<Graph>,
    pub sparse_names: Vec<String>,
    pub batch: Batch,
    pub unique: Unique,
    pub rows: Vec<Vec<f32>>,
    pub weights: Vec<f32>,
}

/// A dense parameter, or all rows of a table.
struct Tensor {
    name: String,
    table: Option<usize>,
    range: Range<usize>,
}

fn random_numbers(random: &mut Random, rows: usize, width: usize) -> Dense {
    Dense { width, values: (0..rows * width).map(|_| random.unit()).collect() }
}

fn random_targets(random: &mut Random, rows: usize, task: &Task) -> TaskTargets {
    let mut numbers = random_numbers(random, rows, if task.candidate.is_some() { 1 } else { 2 });
    if task.loss == Loss::Softmax {
        for row in numbers.values.chunks_mut(2) {
            row[0] = row[0].round();
            row[1] = 1.0 - row[0];
        }
    }
    if task.loss_weight != 1.0 {
        numbers.values[0] = f32::NAN;
    }
    let truth = if task.candidate.is_some() {
        let ids = Sparse {
            ids: (0..rows as u64).map(|row| row % 7).collect(),
            values: Vec::new(),
            segments: (0..=rows as u32).collect(),
        };
        GroundTruth::Candidates(Candidates { ids, log_frequencies: numbers, seen: None })
    } else {
        GroundTruth::Labels(numbers)
    };
    let weights = (task.name != "a").then(|| random_numbers(random, rows, 1));
    TaskTargets { truth, weights, groups: None }
}

impl Case {
    /// The batch has a row for each of `lengths`, which is the length of its sequences.
    pub fn new(layers: &str, lengths: &[usize]) -> Case {
        Case::of(&model(layers).unwrap(), layers, lengths)
    }

    /// The same for any model. `name` seeds it.
    pub fn of(model: &Model, name: &str, lengths: &[usize]) -> Case {
        let graph = Arc::new(compile(model).unwrap());
        let mut random = Random::new(1, name);
        let mut batch = Batch { rows: lengths.len(), ..Batch::default() };
        for feature in &model.sparse {
            let mut sparse = Sparse::default();
            for &length in lengths {
                let ids =
                    if feature.pooling.is_none() { length } else { random.bits() as usize % 3 };
                for _ in 0..ids {
                    sparse.push(random.bits() % 9, (random.bits() % 8) as f32 / 4.0);
                }
                sparse.end_sample();
            }
            batch.sparse.push(sparse);
        }
        for feature in &model.dense {
            batch.dense.push(random_numbers(&mut random, batch.rows, feature.width.unwrap()));
        }
        for task in &model.tasks {
            batch.targets.push(random_targets(&mut random, batch.rows, task));
        }

        let mut unique = Unique::default();
        Deduplicator::default().batch(&batch, &model.features_by_table(), &mut unique);
        let mut rows = Vec::new();
        for table in &unique.tables {
            rows.push((0..3 * table.ids.len()).map(|_| random.uniform(1.0)).collect());
        }
        let mut weights = graph.layout.initial_weights();
        for weight in &mut weights {
            *weight = 2.0 * *weight + random.uniform(0.05);
        }
        let sparse_names = model.sparse.iter().map(|feature| feature.name.clone()).collect();
        Case { graph, sparse_names, batch, unique, rows, weights }
    }

    /// For each sparse feature, whether it has one of these names.
    pub fn features(&self, names: &[&str]) -> Vec<bool> {
        self.sparse_names.iter().map(|name| names.contains(&name.as_str())).collect()
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { batch: &self.batch, unique: &self.unique, rows: &self.rows, shared: None }
    }

    pub fn executor(&self) -> Executor {
        let mut executor = Executor::new(self.graph.clone());
        executor.weights_mut().clone_from(&self.weights);
        executor
    }

    /// The weighted sum of all losses, and its gradient.
    pub fn gradients(&self, pool: &Pool) -> (f64, Gradients) {
        let mut gradients = Gradients::default();
        let losses = self.executor().gradients(pool, self.inputs(), 7, &mut gradients).unwrap();
        let task_weights = self.graph.task_losses.iter().map(|loss| loss.weight);
        let weights =
            task_weights.chain(self.graph.auxiliary_losses.iter().map(|loss| loss.weight));
        let weighted = losses.iter().zip(weights).map(|(loss, weight)| loss * f64::from(weight));
        (weighted.sum(), gradients)
    }

    /// Moves each trained parameter, and each table's rows, in a random direction.
    pub fn check_against_finite_differences(&mut self, pool: &Pool, name: &str) {
        // A long step may cross a kink, such as ReLU's, and a short one drowns in rounding.
        const STEPS: [f32; 3] = [2e-3, 5e-4, 1e-4];
        let (_, gradients) = self.gradients(pool);
        for tensor in self.trained_tensors() {
            let mut random = Random::new(2, &tensor.name);
            let direction: Vec<f32> = tensor.range.clone().map(|_| random.uniform(1.0)).collect();
            let gradient = tensor.table.map_or(&gradients.dense, |table| &gradients.tables[table]);
            let terms = gradient[tensor.range.clone()].iter().zip(&direction);
            let got = f64::from(terms.map(|(g, direction)| g * direction).sum::<f32>());
            let is_its_slope = |step: f32| {
                let ahead = self.loss_after_step(pool, &tensor, &direction, step);
                let behind = self.loss_after_step(pool, &tensor, &direction, -2.0 * step);
                self.loss_after_step(pool, &tensor, &direction, step);
                let want = (ahead - behind) / f64::from(2.0 * step);
                (got - want).abs() < 3e-5 + 0.02 * want.abs()
            };
            assert!(
                STEPS.into_iter().any(is_its_slope),
                "{name} on {}: {} has {got}, which is not its slope",
                pool.isa(),
                tensor.name
            );
        }
    }

    fn trained_tensors(&self) -> Vec<Tensor> {
        let layout = &self.graph.layout;
        let mut tensors = Vec::new();
        for parameter in layout.parameters() {
            if parameter.range.end <= layout.trained_floats() {
                let name = parameter.name.clone();
                tensors.push(Tensor { name, table: None, range: parameter.range.clone() });
            }
        }
        for (table, rows) in self.rows.iter().enumerate() {
            let name = format!("table {table}");
            tensors.push(Tensor { name, table: Some(table), range: 0..rows.len() });
        }
        tensors
    }

    fn loss_after_step(
        &mut self,
        pool: &Pool,
        tensor: &Tensor,
        direction: &[f32],
        step: f32,
    ) -> f64 {
        let values = tensor.table.map_or(&mut self.weights, |table| &mut self.rows[table]);
        for (value, direction) in values[tensor.range.clone()].iter_mut().zip(direction) {
            *value += step * direction;
        }
        self.gradients(pool).0
    }
}

use std::path::Path;
use std::sync::Arc;

use xdl_batch::{Batch, Deduplicator, Dense, Random, Shared, Sparse, Unique};
use xdl_kernels::{Isa, Pool};
use xdl_spec::{Loss, Model};

use crate::*;

/// `x` stands for the layers under test, which a last layer turns into the logits of a task for each loss.
fn model(layers: &str) -> Result<Model, xdl_spec::Error> {
    let text = format!(
        r#"
        data.train = "/unread"
        dense.price = {{ shape = 3 }}
        dense.photo = {{ shape = [5, 4, 3] }}
        tasks.a = {{ input = "logit" }}
        tasks.c = {{ input = "logit", loss = "softmax" }}
        tasks.d = {{ input = "logit", loss = "mse", loss_weight = 0.1, output_scale = 3, output_offset = -1 }}
        tasks.b = {{ input = "logit", loss_weight = 0.5 }}
        [sparse]
        item = {{ dim = 3 }}
        tags = {{ dim = 3, pool = "mean" }}
        words = {{ share = "tags", pool = "sqrtn" }}
        seen = {{ share = "item", pool = "none" }}
        [layers]
        history = {{ type = "pool", inputs = ["seen"] }}
        logit = {{ type = "mlp", inputs = ["x", "item", "tags", "words", "price", "history", "glance"], output_units = 2 }}
        glance = {{ type = "mlp", inputs = ["photo"], output_units = 1 }}
        {layers}
        "#
    );
    Model::parse(&text, Path::new("test.toml"), &[])
}

struct Case {
    graph: Arc<Graph>,
    batch: Batch,
    unique: Unique,
    rows: Vec<Vec<f32>>,
    weights: Weights,
}

impl Case {
    fn new(layers: &str, lengths: &[usize]) -> Case {
        let (model, mut random) = (model(layers).unwrap(), Random::new(1, layers));
        let graph = Arc::new(compile(&model).unwrap());
        let mut batch = Batch {
            rows: lengths.len(),
            sparse: vec![Sparse::default(); model.sparse.len()],
            ..Batch::default()
        };
        for (feature, sparse) in model.sparse.iter().zip(&mut batch.sparse) {
            for &length in lengths {
                let ids =
                    if feature.pooling.is_none() { length } else { random.bits() as usize % 3 };
                (0..ids)
                    .for_each(|_| sparse.push(random.bits() % 9, (random.bits() % 8) as f32 / 4.0));
                sparse.end_sample();
            }
        }
        let mut numbers = |width| Dense {
            width,
            values: (0..width * lengths.len()).map(|_| random.unit()).collect(),
        };
        batch.dense = model.dense.iter().map(|feature| numbers(feature.width.unwrap())).collect();
        for task in &model.tasks {
            let mut labels = numbers(if task.candidate.is_some() { 1 } else { 2 });
            if task.loss == Loss::Softmax {
                labels
                    .values
                    .chunks_mut(2)
                    .for_each(|row| (row[0], row[1]) = (row[0].round(), 1.0 - row[0].round()));
            }
            if task.loss_weight != 1.0 {
                labels.values[0] = f32::NAN;
            }
            batch.labels.push(labels);
            let (ids, segments) = (
                (0..batch.rows as u64).map(|row| row % 7).collect(),
                (0..=batch.rows as u32).collect(),
            );
            batch.groups.push(Sparse { ids, segments, ..Sparse::default() });
            batch.weights.push(numbers(usize::from(task.name != "a")));
        }

        let mut unique = Unique::default();
        Deduplicator::default().batch(&batch, &model.features_by_table(), &mut unique);
        let rows = unique
            .tables
            .iter()
            .map(|table| (0..3 * table.ids.len()).map(|_| random.uniform(1.0)).collect())
            .collect();
        let flat = graph
            .initial_weights()
            .iter()
            .map(|weight| 2.0 * weight + random.uniform(0.05))
            .collect();
        let weights = Weights { flat, ..Weights::default() };
        Case { graph, batch, unique, rows, weights }
    }

    fn gradients(&mut self, pool: &Pool) -> (f64, Gradients) {
        let (inputs, mut gradients) = (
            Inputs { batch: &self.batch, unique: &self.unique, rows: &self.rows },
            Gradients::default(),
        );
        self.weights.prepare_for_training(pool, &self.graph, inputs);
        let losses = Tower::new(self.graph.clone())
            .gradients(pool, &self.weights, inputs, 7, &mut gradients)
            .unwrap();
        let weights = self
            .graph
            .heads
            .iter()
            .map(|head| head.loss_weight)
            .chain(self.graph.auxiliary.iter().map(|(_, weight)| *weight));
        let weighted = losses.iter().zip(weights).map(|(loss, weight)| loss * f64::from(weight));
        (weighted.sum(), gradients)
    }

    /// Moves each parameter, and each table's rows, in a random direction.
    fn check_against_finite_differences(&mut self, pool: &Pool, name: &str) {
        // A long step may cross a kink, such as ReLU's, and a short one drowns in rounding.
        const STEPS: [f32; 3] = [2e-3, 5e-4, 1e-4];
        let (_, gradients) = self.gradients(pool);
        let graph = self.graph.clone();
        let trained = graph
            .parameters()
            .iter()
            .filter(|parameter| parameter.range.end <= graph.trained_floats());
        let dense = trained.map(|parameter| {
            (parameter.name.clone(), None, &gradients.dense, parameter.range.clone())
        });
        let tables = gradients
            .tables
            .iter()
            .enumerate()
            .map(|(table, all)| (format!("table {table}"), Some(table), all, 0..all.len()));
        for (what, table, gradient, range) in dense.chain(tables) {
            let mut random = Random::new(2, &what);
            let direction: Vec<f32> = range.clone().map(|_| random.uniform(1.0)).collect();
            let mut loss_after = |step: f32| {
                let values = table.map_or(&mut self.weights.flat, |table| &mut self.rows[table]);
                values[range.clone()]
                    .iter_mut()
                    .zip(&direction)
                    .for_each(|(value, direction)| *value += step * direction);
                self.gradients(pool).0
            };
            let mut slopes = STEPS.into_iter().map(|step| {
                let slope = (loss_after(step) - loss_after(-2.0 * step)) / f64::from(2.0 * step);
                loss_after(step);
                slope
            });
            let got = f64::from(
                gradient[range.clone()]
                    .iter()
                    .zip(&direction)
                    .map(|(g, direction)| g * direction)
                    .sum::<f32>(),
            );
            assert!(
                slopes.any(|want| (got - want).abs() < 3e-5 + 0.02 * want.abs()),
                "{name} on {}: {what} has {got}, which is not its slope",
                pool.isa()
            );
        }
    }
}

fn layers() -> Vec<String> {
    let mlp = |keys: &str| {
        format!(r#"x = {{ type = "mlp", inputs = ["item", "price", "tags"], {keys} }}"#)
    };
    let din = |keys: &str| {
        format!(r#"x = {{ type = "din_attention", query = ["item"], keys = ["seen"], {keys} }}"#)
    };
    let mut all = vec![
        mlp(r#"units = [70, 50], activation = "tanh""#),
        mlp(r#"units = [9], activation = "gelu", dropout = 0.3, l2_normalize = true"#),
        mlp(r#"units = [9, 5], activation = "tanh", batch_norm = true"#),
        din("units = []"),
r#"x = { type = "sum", inputs = ["item", "price"] }"#.into(),
r#"x = { type = "add", fields = ["item", "price", "item"] }"#.into(),
r#"x = { type = "multiply", fields = ["item", "price", "history", "item"] }"#.into(),
r#"x = { type = "fm", fields = ["item", "price", "tags", "history"] }"#.into(),
r#"x = { type = "cross_net", inputs = ["item", "price"] }"#.into(),
r#"x = { type = "cross_net", inputs = ["item", "price"], depth = 3, rank = 2 }"#.into(),
r#"x = { type = "piecewise_linear", inputs = ["item", "price"], boundaries = [-0.7, 0.1, 0.9] }"#.into(),
r#"x = { type = "piecewise_linear", inputs = ["price"], boundaries = [0, 0.5, 0.6, 2], dim = 4 }"#.into(),
r#"x = { type = "feature_gate", inputs = ["item", "price"], context = ["tags"], units = [5] }"#.into(),
r#"x = { type = "bilinear", left = ["item", "price"], right = ["tags"], heads = 3 }"#.into(),
r#"x = { type = "mmoe", inputs = ["item", "price"], units = [5], activation = "tanh", gates = ["a", "b"] }"#.into(),
r#"x = { type = "ple", inputs = ["item"], depth = 2, units = [5], activation = "tanh", gates = ["a", "b"] }"#.into(),
r#"x = { type = "pool", inputs = ["y"] }
           y = { type = "gru", inputs = ["seen"], aux_loss = 0.7 }"#.into(),
r#"x = { type = "augru", query = ["item"], keys = ["y"], units = 17, attention_units = [4] }
           y = { type = "gru", inputs = ["seen"], units = [4, 9], aux_loss = true }"#.into(),
r#"x = { type = "pool", inputs = ["y"], pool = "mean" }
           y = { type = "transformer", inputs = ["seen", "z"], heads = 2, depth = 2, activation = "gelu", dropout = 0.1 }
           z = { type = "mlp", inputs = ["seen"], output_units = 7 }"#.into(),
r#"x = { type = "pool", inputs = ["y", "z"] }
           y = { type = "multiply", fields = ["seen", "seen"] }
           z = { type = "fm", fields = ["seen", "y"] }"#.into(),
r#"x = { type = "mlp", inputs = ["item"], output_units = 2 }
           [tasks.e]
           input = "x"
           given = "a"
           [tasks.f]
           loss = "in_batch_softmax"
           query = "logit"
           candidate = "x"
           candidate_id = "item"
           temperature = 0.5
           loss_weight = 0.7"#.into(),
        r#"x = { type = "conv2d", inputs = ["photo"], filters = 2, kernel = 2, activation = "tanh" }"#.into(),
        r#"x = { type = "conv2d", inputs = ["y"], filters = 3, kernel = 5, activation = "gelu" }
           y = { type = "conv2d", inputs = ["photo"], filters = 9, activation = "sigmoid", max_pool = 2 }"#.into(),
        din("units = [7], softmax = false"),
        r#"x = { type = "dot_interaction", fields = ["item", "price", "tags", "history"] }"#.into(),
        r#"x = { type = "concat", inputs = ["history", "item", "history"] }"#.into(),
        r#"x = { type = "din_attention", query = ["price"], keys = ["y"], units = [4] }
           y = { type = "mlp", inputs = ["seen", "seen"], units = [300, 250], activation = "tanh", output_units = 3 }"#
            .into(),
    ];
    for activation in ["relu", "prelu", "dice", "sigmoid"] {
        all.extend([mlp, din].map(|layer: fn(&str) -> String| {
            layer(&format!(r#"units = [9, 5], activation = "{activation}""#))
        }));
    }
    all.extend(
        ["mean", "sqrtn", "max"]
            .map(|pool| format!(r#"x = {{ type = "pool", inputs = ["seen"], pool = "{pool}" }}"#)),
    );
    all
}

#[test]
fn every_gradient_matches_finite_differences() {
    let lengths: Vec<_> = (0..40).map(|row| row % 5).collect();
    for isa in Isa::available() {
        let pool = Pool::new(1, isa).unwrap();
        layers().iter().for_each(|layers| {
            Case::new(layers, &lengths).check_against_finite_differences(&pool, layers)
        });
    }
}

#[test]
fn a_lone_row_and_empty_histories_train() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    for layers in layers() {
        for lengths in [&[1][..], &[0, 0, 0, 0, 0, 0]] {
            Case::new(&layers, lengths).gradients(&pool);
        }
    }
    let layers = r#"x = { type = "mlp", inputs = ["price"], units = [4], activation = "dice", batch_norm = true }"#;
    let mut case = Case::new(layers, &[1]);
    case.check_against_finite_differences(&pool, layers);
    let (_, gradients) = case.gradients(&pool);
    let first =
        case.graph.parameters().iter().find(|parameter| parameter.name == "x.0.weight").unwrap();
    assert!(gradients.dense[first.range.clone()].iter().all(|g| *g != 0.0));
    assert_eq!(
        gradients.dense[case.graph.trained_floats()..],
        case.weights.flat[case.graph.trained_floats()..]
    );
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let lengths: Vec<_> = (0..600).map(|row| row % 7 + row % 97 / 96 * 300).collect();
    let pools = [1, 2, 5].map(|threads| Pool::new(threads, Isa::best()).unwrap());
    for layers in layers() {
        let mut case = Case::new(&layers, &lengths);
        let [one, two, five] = pools
            .each_ref()
            .map(|pool| case.gradients(pool))
            .map(|(loss, all)| (loss, all.dense, all.tables));
        assert!(one == two && one == five, "{layers}");
    }
}

#[test]
fn a_score_does_not_depend_on_the_neighbours() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    for layers in layers() {
        let mut case = Case::new(
            &layers,
            &[1, if layers.contains("transformer") { 1_500 } else { 10_000 }, 0, 3],
        );
        case.weights.prepare_for_scoring(&pool, &case.graph);
        let mut tower = Tower::new(case.graph.clone());
        let mut score = |batch: &Batch, unique: &Unique| {
            tower
                .logits(&pool, &case.weights, Inputs { batch, unique, rows: &case.rows }, None)
                .unwrap()
                .remove(0)
        };
        let together = score(&case.batch, &case.unique);
        assert!(together.values.iter().all(|logit| logit.is_finite()));
        for row in 0..4 {
            let mut alone = Batch::default();
            alone.append(&case.batch, row..row + 1);
            let slots = case
                .batch
                .sparse
                .iter()
                .zip(&case.unique.slots)
                .map(|(sparse, slots)| slots[sparse.span(row..row + 1)].to_vec());
            let unique = Unique { slots: slots.collect(), ..Unique::default() };
            assert_eq!(score(&alone, &unique).values, together.samples(row..row + 1), "{layers}");
        }
    }
}

#[test]
fn wrong_wiring_names_the_layer() {
    let cases = [
        (r#"x = { type = "concat", inputs = ["logit"] }"#, "cycle: logit reads x reads logit"),
        (
            r#"x = { type = "concat", inputs = ["seen", "item"] }"#,
            "layers.x.inputs: `seen` is a sequence and `item` is a vector",
        ),
        (
            r#"x = { type = "pool", inputs = ["item"] }"#,
            "`item` is a vector, and a sequence is needed",
        ),
        (
            r#"x = { type = "din_attention", query = ["item", "tags"], keys = ["seen"] }"#,
            "is 6 wide, but `keys` is 3 wide\n  --> test.toml:18",
        ),
        (r#"x = { type = "dot_interaction", fields = ["item"] }"#, "at least two"),
        (
            r#"x = { type = "fm", fields = ["item", "photo"] }"#,
            "`photo` is 60 wide, but `item` is 3 wide",
        ),
        (
            r#"x = { type = "multiply", fields = ["item", "seen"] }"#,
            "`seen` is a sequence and `item` is a vector",
        ),
        (
            r#"x = { type = "transformer", inputs = ["seen"], heads = 2 }"#,
            "layers.x.heads: is 2, and `inputs` is 3 wide",
        ),
        (r#"x = { type = "gru", inputs = ["item"] }"#, "a sequence is needed"),
        (
            r#"x = { type = "ple", inputs = ["item"], experts = 200, depth = 200, units = [1], gates = ["a"] }"#,
            "limit of 8192 tensors",
        ),
        (
            r#"x = { type = "conv2d", inputs = ["price"], filters = 2 }"#,
            "layers.x.inputs: is not an image",
        ),
        (
            r#"x = { type = "conv2d", inputs = ["photo"], filters = 2, max_pool = 5 }"#,
            "the image is 5 by 4",
        ),
        (
            r#"x = { type = "mlp", inputs = ["item"], units = [1000000, 1000000] }"#,
            "limit of 268435456 dense parameters",
        ),
    ];
    for (layers, want) in cases {
        let error = compile(&model(layers).unwrap()).err().unwrap().to_string();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn sharing_any_features_changes_no_bit() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    let groups: Vec<u32> = [(0, 40), (1, 1), (2, 3), (3, 30)]
        .into_iter()
        .flat_map(|(group, rows)| vec![group; rows])
        .collect();
    let lengths: Vec<_> = (0..groups.len()).map(|row| [70, 0, 2, 5][row % 4]).collect();
    for layers in layers() {
        let mut case = Case::new(&layers, &lengths);
        case.weights.prepare_for_scoring(&pool, &case.graph);
        let (mut tower, features) = (Tower::new(case.graph.clone()), case.batch.sparse.len());
        for mask in 0..2 << features {
            let is_shared = |feature: usize| mask >> feature & 1 == 1;
            let (sparse, dense) =
                ((0..features).map(is_shared).collect(), vec![is_shared(features); 2]);
            let shared = Shared { sparse, dense, groups: groups.clone() };
            // A shared feature takes these of the case's rows, and any other all of them.
            let mut score = |rows: &[u32], shared: Option<&Shared>| {
                let (mut picked, mut batch, mut slots) =
                    (Batch::default(), case.batch.clone(), case.unique.slots.clone());
                let rows = || rows.iter().map(|&row| row as usize..row as usize + 1);
                rows().for_each(|row| picked.append(&case.batch, row));
                for feature in (0..features).filter(|&feature| is_shared(feature)) {
                    let spans = rows().map(|row| case.batch.sparse[feature].span(row));
                    slots[feature] =
                        spans.flat_map(|span| case.unique.slots[feature][span].to_vec()).collect();
                    batch.sparse[feature] = picked.sparse[feature].clone();
                }
                if is_shared(features) {
                    batch.dense = picked.dense;
                }
                let inputs = Inputs {
                    batch: &batch,
                    unique: &Unique { slots, ..Unique::default() },
                    rows: &case.rows,
                };
                tower.logits(&pool, &case.weights, inputs, shared).unwrap()
            };
            assert_eq!(
                score(&[0, 1, 2, 3], Some(&shared)),
                score(&groups, None),
                "{layers}, {mask:b}"
            );
        }
    }
}

#[test]
fn a_batch_whose_dense_inputs_bf16_would_flatten_is_not_rounded() {
    let mut case =
        Case::new(r#"x = { type = "mlp", inputs = ["photo"], units = [16] }"#, &[2; 200]);
    Arc::get_mut(&mut case.graph).unwrap().is_bf16 = true;
    let pool = Pool::new(1, Isa::best()).unwrap();
    let mut random = Random::new(1, "prices");
    // A centre, the most distance from it, and whether every other row is null.
    let kept = [(0.0, 1.0, false), (9.0, 8.0, true), (1.0, 0.0, true)];
    let lost = [(1e3, 1.0, false), (1e3, 1.0, true), (6.9, 1e-3, true), (-0.01, 1e-5, false)];
    for (cases, is_rounded) in [(&kept[..], true), (&lost[..], false)] {
        for &(centre, distance, has_nulls) in cases {
            let prices = &mut case.batch.dense[0];
            for (row, values) in prices.values.chunks_mut(prices.width).enumerate() {
                let is_null = has_nulls && row % 2 == 0;
                values[1] = if is_null { 0.0 } else { centre + random.uniform(distance) };
            }
            case.gradients(&pool);
            assert_eq!(case.weights.is_bf16, is_rounded, "{centre} ± {distance}");
        }
    }
}

#[test]
fn a_tiny_score_is_the_same_on_any_thread() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    for loss in [Loss::Logistic, Loss::Softmax] {
        let scores = || {
            let mut logits = Dense { width: 4, values: vec![0.0, -80.0, -88.0, -95.0] };
            to_scores(loss, &mut logits);
            logits.values
        };
        assert_eq!(pool.map([()], |()| scores()), [scores()]);
        assert!(scores()[1] > 0.0);
    }
}

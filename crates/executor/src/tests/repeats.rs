//! Each way of computing what repeats only once, against the plain graph on the flat batch.

use std::sync::Arc;

use xdl_batch::{Batch, Deduplicator, Random, Shared, Sparse, Unique};
use xdl_graph::Op;
use xdl_kernels::{Isa, Pool, multiply_adds};

use super::case::Case;
use super::models::{layers, model};
use crate::plan::Plan;
use crate::program::Program;
use crate::{Gradients, Inputs};

const POOLED: [&str; 3] = ["item", "tags", "words"];

/// Layers that are wide enough to be split.
const WIDE_LAYERS: [&str; 5] = [
    r#"x = { type = "mlp", inputs = ["item", "photo", "tags", "history", "words"], units = [70, 50] }"#,
    r#"x = { type = "mlp", inputs = ["item", "tags", "item"], units = [300], batch_norm = true }"#,
    r#"x = { type = "mlp", inputs = ["words", "y"], units = [300], activation = "tanh" }
       y = { type = "concat", inputs = ["tags", "item"] }"#,
    r#"x = { type = "mmoe", inputs = ["tags", "photo", "item"], units = [40], gates = ["a", "b"] }"#,
    r#"x = { type = "cross_net", inputs = ["item", "photo", "tags"] }"#,
];

#[derive(Debug)]
struct Trained {
    losses: Vec<f64>,
    gradients: Gradients,
    multiply_adds: u64,
}

impl Trained {
    fn new(train: impl FnOnce(&mut Gradients) -> Vec<f64>) -> Trained {
        // Leftovers must not show.
        let mut gradients = Gradients { dense: vec![1e9; 99], tables: vec![vec![1e9; 99]] };
        let before = multiply_adds();
        let losses = train(&mut gradients);
        Trained { losses, gradients, multiply_adds: multiply_adds() - before }
    }

    /// By the graph as the model file gives it.
    fn plain(case: &Case, pool: &Pool, inputs: Inputs) -> Trained {
        let plan = Plan::flat(&case.graph, Program::training(&case.graph));
        Trained::by(case, pool, &plan, inputs)
    }

    fn by(case: &Case, pool: &Pool, plan: &Plan, inputs: Inputs) -> Trained {
        let mut executor = case.executor();
        executor.id_blocks.fields.choose_all(&case.graph, inputs);
        Trained::new(|gradients| executor.gradients_by(pool, plan, inputs, 7, gradients).unwrap())
    }

    #[track_caller]
    fn assert_close(&self, want: &Trained, case: &Case, name: &str) {
        for (got, want) in self.losses.iter().zip(&want.losses) {
            assert!((got - want).abs() <= 1e-5 * want.abs(), "{name}: loss {got} is not {want}");
        }
        let largest = |values: &[f32]| values.iter().fold(0.0, |most, x| x.abs().max(most));
        // A bias before a batch norm has no gradient but rounding.
        let floor = 1e-6 * largest(&want.gradients.dense[..case.graph.layout.trained_floats()]);
        let compare = |tensor: &str, got: &[f32], want: &[f32]| {
            assert_eq!(got.len(), want.len());
            let tolerance = floor + 1e-4 * largest(want);
            for (got, want) in got.iter().zip(want) {
                assert!((got - want).abs() <= tolerance, "{name}: {tensor} has {got}, not {want}");
            }
        };
        for parameter in case.graph.layout.parameters() {
            let [got, want] = [self, want].map(|it| &it.gradients.dense[parameter.range.clone()]);
            compare(&parameter.name, got, want);
        }
        for (got, want) in self.gradients.tables.iter().zip(&want.gradients.tables) {
            compare("a table", got, want);
        }
    }

    fn has_bits_of(&self, other: &Trained) -> bool {
        self.losses == other.losses
            && self.gradients.dense == other.gradients.dense
            && self.gradients.tables == other.gradients.tables
    }
}

/// The case's batch, but with only these of its `rows` in the features that are shared.
fn pick_shared_rows(case: &Case, shared: &Shared, rows: &[u32]) -> (Batch, Unique) {
    let rows = || rows.iter().map(|&row| row as usize..row as usize + 1);
    let mut picked = Batch::default();
    for row in rows() {
        picked.append(&case.batch, row);
    }
    let mut batch = case.batch.clone();
    let mut slots = case.unique.slots.clone();
    for feature in (0..shared.sparse.len()).filter(|&feature| shared.sparse[feature]) {
        let spans = rows().map(|row| case.batch.sparse[feature].span(row));
        slots[feature] = spans.flat_map(|span| case.unique.slots[feature][span].to_vec()).collect();
        batch.sparse[feature] = picked.sparse[feature].clone();
    }
    for feature in (0..shared.dense.len()).filter(|&feature| shared.dense[feature]) {
        batch.dense[feature] = picked.dense[feature].clone();
    }
    (batch, Unique { slots, ..Unique::default() })
}

#[test]
fn sharing_any_features_changes_no_bit() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    let groups: Vec<u32> = [vec![0; 40], vec![1; 1], vec![2; 3], vec![3; 30]].concat();
    let lengths: Vec<_> = (0..groups.len()).map(|row| [70, 0, 2, 5][row % 4]).collect();
    for layers in layers() {
        let case = Case::new(&layers, &lengths);
        let mut executor = case.executor();
        let features = case.batch.sparse.len();
        // It has a bit for each sparse feature, and one for both dense features.
        for mask in 0..2 << features {
            let is_shared = |feature: usize| mask >> feature & 1 == 1;
            let shared = Shared {
                sparse: (0..features).map(is_shared).collect(),
                dense: vec![is_shared(features); 2],
                groups: groups.clone(),
            };
            let mut score = |rows: &[u32], sharing: Option<&Shared>| {
                let (batch, unique) = pick_shared_rows(&case, &shared, rows);
                let inputs =
                    Inputs { batch: &batch, unique: &unique, rows: &case.rows, shared: sharing };
                executor.logits(&pool, inputs).unwrap()
            };
            let once_for_each_group = score(&[0, 1, 2, 3], Some(&shared));
            assert_eq!(once_for_each_group, score(&groups, None), "{layers}, {mask:b}");
        }
    }
}

/// A case whose pooled features have at most one id in a row, with no weight. It is mostly one of
/// so many `ids`, and sometimes one that no other row has.
fn case_of_single_ids(layers: &str, rows: usize, ids: u64) -> Case {
    let mut case = Case::new(layers, &vec![2; rows]);
    let model = model(layers).unwrap();
    let mut random = Random::new(3, layers);
    for (sparse, feature) in case.batch.sparse.iter_mut().zip(&model.sparse) {
        if feature.pooling.is_some() {
            *sparse = Sparse::default();
            for _ in 0..rows {
                match random.bits() % 20 {
                    0 | 1 => {}
                    2 => sparse.push(random.bits(), 1.0),
                    _ => sparse.push(random.bits() % ids, 1.0),
                }
                sparse.end_sample();
            }
        }
    }
    Deduplicator::default().batch(&case.batch, &model.features_by_table(), &mut case.unique);
    for (rows, table) in case.rows.iter_mut().zip(&case.unique.tables) {
        *rows = (0..3 * table.ids.len()).map(|_| random.uniform(1.0)).collect();
    }
    case
}

/// For each row, its request. There are enough of both for several chunks.
fn requests() -> Vec<u32> {
    let sizes = (0..40).map(|request| if request == 7 { 70 } else { 1 + request % 3 });
    sizes.zip(0..).flat_map(|(size, request)| vec![request; size]).collect()
}

/// The name `dense` stands for both dense features.
fn sharing(case: &Case, names: &[&str]) -> Shared {
    let dense = vec![names.contains(&"dense"); 2];
    Shared { sparse: case.features(names), dense, groups: requests() }
}

#[test]
fn sharing_any_features_gives_the_gradients_of_the_flat_batch() {
    let [one, pool] = [1, 3].map(|threads| Pool::new(threads, Isa::best()).unwrap());
    let lengths: Vec<_> = (0..requests().len()).map(|row| [9, 0, 2, 5][row % 4]).collect();
    let firsts: Vec<u32> = (0..40).collect();
    for layers in layers().into_iter().chain(WIDE_LAYERS.map(String::from)) {
        let case = Case::new(&layers, &lengths);
        // One executor meets all plans, as it would in a run.
        let mut executor = case.executor();
        for names in [
            &["item", "tags", "words", "seen", "dense"][..],
            &["tags", "words", "seen", "dense"],
            &["item", "tags", "words", "seen"],
            &["tags", "words", "dense"],
            &["seen"],
            &["item"],
            &[],
        ] {
            let shared = sharing(&case, names);
            let (batch, unique) = pick_shared_rows(&case, &shared, &shared.groups);
            let flat = Inputs { batch: &batch, unique: &unique, ..case.inputs() };
            let want = Trained::plain(&case, &pool, flat);

            let (batch, unique) = pick_shared_rows(&case, &shared, &firsts);
            let inputs = Inputs { batch: &batch, unique: &unique, shared: Some(&shared), ..flat };
            let got = Trained::new(|into| executor.gradients(&pool, inputs, 7, into).unwrap());
            got.assert_close(&want, &case, &format!("{layers}, {names:?}"));
            let alone =
                Trained::new(|into| case.executor().gradients(&one, inputs, 7, into).unwrap());
            assert!(got.has_bits_of(&alone), "{layers}, {names:?}");
        }
    }
}

#[test]
fn a_shared_history_and_a_shared_part_of_a_layer_are_multiplied_once_for_each_request() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let firsts: Vec<u32> = (0..40).collect();
    for layers in [
        r#"x = { type = "mlp", inputs = ["item", "photo"], units = [70], activation = "tanh" }"#,
        r#"x = { type = "pool", inputs = ["y"] }
           y = { type = "gru", inputs = ["seen"], units = 20 }"#,
        r#"x = { type = "pool", inputs = ["y"] }
           y = { type = "transformer", inputs = ["seen"], heads = 1 }"#,
    ] {
        let case = Case::new(layers, &vec![9; requests().len()]);
        let shared = sharing(&case, &["tags", "words", "seen", "dense"]);
        let (batch, unique) = pick_shared_rows(&case, &shared, &firsts);
        let inputs =
            Inputs { batch: &batch, unique: &unique, rows: &case.rows, shared: Some(&shared) };
        let got = Trained::new(|into| case.executor().gradients(&pool, inputs, 7, into).unwrap());
        let flat = Trained::plain(&case, &pool, case.inputs());
        // There are 3.7 rows in a request.
        assert!(5 * got.multiply_adds < 2 * flat.multiply_adds, "{layers}");
    }
}

#[test]
fn multiplying_each_distinct_id_once_gives_the_plain_gradients_on_any_threads() {
    for isa in Isa::available() {
        let pools = [1, 5].map(|threads| Pool::new(threads, isa).unwrap());
        for layers in WIDE_LAYERS {
            // The second has several blocks of ids.
            for (rows, ids) in [(150, 7), (9_000, 300)] {
                if rows > 1_000 && isa != Isa::best() {
                    continue;
                }
                let case = case_of_single_ids(layers, rows, ids);
                let plan = Plan::training(&case.graph, None, &case.features(&POOLED));
                assert!(plan.graph.nodes.iter().any(|node| matches!(node.op, Op::IdProducts(_))));
                let [one, five] =
                    pools.each_ref().map(|pool| Trained::by(&case, pool, &plan, case.inputs()));
                assert!(one.has_bits_of(&five), "{layers}");
                one.assert_close(&Trained::plain(&case, &pools[0], case.inputs()), &case, layers);
            }
        }
    }
}

#[test]
fn shared_columns_and_distinct_ids_split_one_layer_together() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    let firsts: Vec<u32> = (0..40).collect();
    for layers in WIDE_LAYERS {
        let case = case_of_single_ids(layers, requests().len(), 5);
        let shared = sharing(&case, &["tags", "seen"]);
        let (batch, unique) = pick_shared_rows(&case, &shared, &shared.groups);
        let flat = Inputs { batch: &batch, unique: &unique, ..case.inputs() };
        let want = Trained::plain(&case, &pool, flat);

        let (batch, unique) = pick_shared_rows(&case, &shared, &firsts);
        let inputs = Inputs { batch: &batch, unique: &unique, shared: Some(&shared), ..flat };
        let plan = Plan::training(&case.graph, Some(&shared), &case.features(&["item"]));
        Trained::by(&case, &pool, &plan, inputs).assert_close(&want, &case, layers);
    }
}

#[test]
fn only_fields_of_single_ids_that_repeat_are_multiplied_by_id() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let layers = &WIDE_LAYERS[0].replace("70", "300");
    let chosen = |mut case: Case| {
        // The choice looks only at the ids, which the same numbers serve as wider rows.
        for table in &mut Arc::get_mut(&mut case.graph).unwrap().tables {
            table.dim = 15;
        }
        for rows in &mut case.rows {
            *rows = rows.repeat(5);
        }
        case.executor().id_blocks.fields.choose(&pool, &case.graph, case.inputs())
    };
    let repeating = case_of_single_ids(layers, 500, 20);
    let pooled = repeating.features(&POOLED);
    assert_eq!(chosen(repeating), pooled);
    assert_eq!(chosen(case_of_single_ids(layers, 500, 100_000)), [false; 4]);
    assert_eq!(chosen(Case::new(layers, &[2; 500])), [false; 4]);
    // A narrow layer and a small batch have too little arithmetic to pay for the lists of ids.
    assert_eq!(chosen(case_of_single_ids(WIDE_LAYERS[0], 200, 20)), [false; 4]);
}

#[test]
fn merging_equal_positions_gives_the_plain_gradients_with_less_arithmetic() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    // Each position has one of 9 ids and one of 8 weights.
    let lengths: Vec<_> = (0..40).map(|row| [200, 0, 1, 30][row % 4]).collect();
    let mut merging = 0;
    for layers in layers() {
        let case = Case::new(&layers, &lengths);
        let plan = Plan::training(&case.graph, None, &[false; 4]);
        let got = Trained::by(&case, &pool, &plan, case.inputs());
        let want = Trained::plain(&case, &pool, case.inputs());
        got.assert_close(&want, &case, &layers);
        if !plan.rows.merged_sequences.is_empty() {
            assert!(got.multiply_adds < want.multiply_adds, "{layers}");
            merging += 1;
        }
    }
    assert_eq!(merging, 6, "all attention but that with Dice or a GRU");
}

#[test]
fn paired_sequences_are_merged_only_where_both_agree_and_are_shared_together() {
    let layers = r#"x = { type = "din_attention", query = ["item", "tags"], keys = ["seen", "kinds"] }
        [sparse.kinds]
        share = "tags"
        pool = "none""#;
    let pool = Pool::new(2, Isa::best()).unwrap();
    let lengths: Vec<_> = (0..requests().len()).map(|row| [300, 0, 1, 30][row % 4]).collect();
    let case = Case::new(layers, &lengths);
    let plan = Plan::training(&case.graph, None, &[false; 5]);
    assert_eq!(plan.rows.merged_sequences.iter().map(Vec::len).collect::<Vec<_>>(), [2]);
    let got = Trained::by(&case, &pool, &plan, case.inputs());
    let want = Trained::plain(&case, &pool, case.inputs());
    got.assert_close(&want, &case, "merged");
    assert!(got.multiply_adds < want.multiply_adds);

    let shared = sharing(&case, &["seen", "kinds"]);
    let (batch, unique) = pick_shared_rows(&case, &shared, &shared.groups);
    let flat = Inputs { batch: &batch, unique: &unique, ..case.inputs() };
    let want = Trained::plain(&case, &pool, flat);
    let (batch, unique) = pick_shared_rows(&case, &shared, &Vec::from_iter(0..40));
    let inputs = Inputs { batch: &batch, unique: &unique, shared: Some(&shared), ..flat };
    let got = Trained::new(|into| case.executor().gradients(&pool, inputs, 7, into).unwrap());
    got.assert_close(&want, &case, "shared");
}

#[test]
fn one_large_table_is_summed_in_ranges_with_the_same_bits() {
    let case = Case::new(r#"x = { type = "pool", inputs = ["seen"] }"#, &[100; 300]);
    let [one, five] = [1, 5].map(|threads| {
        Trained::plain(&case, &Pool::new(threads, Isa::best()).unwrap(), case.inputs())
    });
    assert!(one.has_bits_of(&five));
}

#[test]
fn the_zeros_of_a_relu_are_skipped_and_the_gradients_stay_right() {
    let layers = r#"x = { type = "mlp", inputs = ["photo", "item"], units = [270, 250] }"#;
    let mut case = Case::new(layers, &[2; 100]);
    let dense = Case::new(&layers.replace("] }", r#"], activation = "tanh" }"#), &[2; 100]);
    for isa in Isa::available() {
        let pool = Pool::new(2, isa).unwrap();
        let [skipping, dense] = [&case, &dense].map(|it| Trained::plain(it, &pool, it.inputs()));
        assert!(10 * skipping.multiply_adds < 7 * dense.multiply_adds, "{isa}");
        case.check_against_finite_differences(&pool, layers);
    }
}

#[test]
fn a_split_layer_in_bf16_is_close_to_the_plain_one_in_f32() {
    let layers = r#"x = { type = "mlp", inputs = ["item", "photo", "tags"], units = [70, 50], activation = "tanh" }"#;
    let pool = Pool::new(2, Isa::best()).unwrap();
    let mut case = case_of_single_ids(layers, 150, 7);
    let want = Trained::plain(&case, &pool, case.inputs()).gradients;
    Arc::get_mut(&mut case.graph).unwrap().allows_bf16 = true;
    let plan = Plan::training(&case.graph, None, &case.features(&POOLED));
    let got = Trained::by(&case, &pool, &plan, case.inputs()).gradients;
    let pairs = got.tables.iter().zip(&want.tables).chain([(&got.dense, &want.dense)]);
    for (got, want) in pairs {
        let error: f32 = got.iter().zip(want).map(|(got, want)| (got - want).powi(2)).sum();
        let size: f32 = want.iter().map(|want| want * want).sum();
        assert!(error < 1e-3 * size, "{error} of {size}");
    }
}

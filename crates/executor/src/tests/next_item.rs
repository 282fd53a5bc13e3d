//! The causal layers, and the loss at every position.

use std::path::Path;

use xdl_batch::{Deduplicator, Random};
use xdl_graph::{LossFunction, NextItemSoftmax, compile};
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;

use super::case::Case;
use crate::{Gradients, next_item_targets};

const LAYERS: [&str; 4] = [
    r#"{ type = "sasrec", inputs = ["seen"], heads = 2, dropout = 0.1 }"#,
    r#"{ type = "hstu", inputs = ["seen"], depth = 1 }"#,
    r#"{ type = "hstu", inputs = ["seen"], heads = 2, dropout = 0.1, times = "times" }"#,
    r#"{ type = "gru", inputs = ["seen"] }"#,
];
const MAX_LENGTH: usize = 120;

fn model(layer: &str, task_keys: &str) -> Model {
    let times = format!(r#"dense.times = {{ transform = "gaps", shape = {MAX_LENGTH} }}"#);
    let text = format!(
        r#"
        data.train = "/unread"
        sparse.item = {{ dim = 6 }}
        sparse.seen = {{ share = "item", pool = "none", max_length = {MAX_LENGTH} }}
        {}
        layers.states = {layer}
        [tasks.next]
        loss = "next_item"
        query = "states"
        candidate = "item"
        temperature = 2
        loss_weight = 0.7
        {task_keys}
        "#,
        if layer.contains("times") { &times } else { "" }
    );
    Model::parse(&text, Path::new("test.toml"), &[]).unwrap()
}

/// Rows of these `lengths` over 400 items. Every third item is no negative, and the others have
/// corrections.
fn case(layer: &str, task_keys: &str, lengths: &[usize]) -> Case {
    const ITEMS: u64 = 400;
    let model = model(layer, task_keys);
    let mut case = Case::of(&model, layer, lengths);
    let mut random = Random::new(3, layer);
    for id in case.batch.sparse.iter_mut().flat_map(|sparse| &mut sparse.ids) {
        *id = random.bits() % ITEMS;
    }
    for gap in case.batch.dense.iter_mut().flat_map(|dense| &mut dense.values) {
        *gap = (20.0 * *gap).exp2().floor();
    }
    let mut deduplicator = Deduplicator::default();
    let features = model.features_by_table();
    deduplicator.batch(&case.batch, &features, &mut case.unique);
    let negatives: Vec<_> = (0..ITEMS).filter(|id| id % 3 > 0).collect();
    case.unique.items.negatives =
        deduplicator.extend(&mut case.unique, 0, &features[0], &negatives);
    case.unique.items.corrections = negatives.iter().map(|_| random.unit()).collect();
    case.rows[0] = (0..6 * case.unique.tables[0].ids.len()).map(|_| random.uniform(1.0)).collect();
    case
}

fn softmax_of(case: &Case) -> NextItemSoftmax {
    let LossFunction::NextItem(softmax) = case.graph.task_losses[0].function else { panic!() };
    softmax
}

/// Each position's state, from a training pass.
fn states(case: &Case, pool: &Pool) -> Vec<Vec<f32>> {
    let mut executor = case.executor();
    executor.gradients(pool, case.inputs(), 7, &mut Gradients::default()).unwrap();
    let states = executor.last_values(executor.last_graph.states_of(0));
    states.values.chunks(states.width).map(<[f32]>::to_vec).collect()
}

#[test]
fn every_gradient_matches_finite_differences() {
    for isa in Isa::available() {
        let pool = Pool::new(1, isa).unwrap();
        for layer in LAYERS {
            case(layer, "", &[3, 0, 53, 1, 9, 40, 2])
                .check_against_finite_differences(&pool, layer);
        }
    }
}

#[test]
fn no_position_sees_a_later_one() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    for layer in LAYERS {
        let whole = states(&case(layer, "", &[MAX_LENGTH]), &pool);
        for kept in [1, 7, 48, 49, 100] {
            // The later items and times are others.
            let mut changed = case(layer, "", &[MAX_LENGTH]);
            let history = softmax_of(&changed).history;
            changed.unique.slots[history][kept..].reverse();
            for times in &mut changed.batch.dense {
                times.values[kept..].fill(1e6);
            }
            let got = states(&changed, &pool);
            assert_eq!(got[..kept], whole[..kept], "{layer}");
            assert_ne!(got[kept..], whole[kept..], "{layer}");

            // Nor does a position know how many follow it.
            let mut cut = case(layer, "", &[MAX_LENGTH]);
            let sparse = &mut cut.batch.sparse[history];
            sparse.ids.truncate(kept);
            sparse.values.truncate(kept);
            sparse.segments[1] = kept as u32;
            cut.unique.slots[history].truncate(kept);
            for times in &mut cut.batch.dense {
                times.values.rotate_left(kept);
            }
            assert_eq!(states(&cut, &pool), whole[..kept], "{layer}");
        }
    }
}

#[test]
fn a_layer_that_could_look_ahead_is_refused() {
    for layer in [
        r#"{ type = "transformer", inputs = ["seen"] }"#,
        r#"{ type = "mlp", inputs = ["seen"], units = [6], batch_norm = true }"#,
        r#"{ type = "mlp", inputs = ["seen"], units = [6], activation = "dice" }"#,
    ] {
        let error = compile(&model(layer, "")).unwrap_err();
        assert!(error.message.contains("could see the item"), "{error}");
    }
}

/// The mean cross entropy, one logit at a time in `f64`.
fn plain_loss(case: &Case, states: &[Vec<f32>], masks_seen: bool) -> f64 {
    let softmax = softmax_of(case);
    let slot = |feature: usize, at: usize| {
        (case.batch.sparse[feature].value(at) != 0.0).then(|| case.unique.slots[feature][at])
    };
    let mut sum = 0.0;
    let mut targets = 0.0;
    for row in 0..case.batch.rows {
        let history = case.batch.sparse[softmax.history].span(row..row + 1);
        let own = case.batch.sparse[softmax.last_item].span(row..row + 1).next();
        let mut items: Vec<_> = history.clone().map(|at| slot(softmax.history, at)).collect();
        items.push(own.and_then(|at| slot(softmax.last_item, at)));
        let repeats =
            (0..items.len()).any(|at| items[at].is_some() && items[..at].contains(&items[at]));
        for (place, state) in states[history].iter().enumerate() {
            let Some(next) = items[place + 1] else { continue };
            let logit = |slot: u32| {
                let terms = state.iter().zip(&case.rows[0][slot as usize * 6..]);
                terms.map(|(&x, &y)| f64::from(x) * f64::from(y)).sum::<f64>() / 2.0
            };
            let mut total = logit(next).exp();
            let items_of_batch = &case.unique.items;
            for (&slot, &correction) in
                items_of_batch.negatives.iter().zip(&items_of_batch.corrections)
            {
                let is_masked = masks_seen && !repeats && items[..=place].contains(&Some(slot));
                if slot != next && !is_masked {
                    total += (logit(slot) + f64::from(correction)).exp();
                }
            }
            sum += f64::from(case.batch.targets[0].weight(row)) * (total.ln() - logit(next));
            targets += 1.0;
        }
    }
    sum / targets
}

#[test]
fn the_fused_loss_is_the_plain_cross_entropy() {
    let lengths: Vec<_> = (0..70).map(|row| [12, 0, 90, 3, 20][row % 5]).collect();
    for isa in Isa::available() {
        let pool = Pool::new(2, isa).unwrap();
        for (keys, masks_seen) in [("", true), ("keep_seen = true", false)] {
            let case = case(LAYERS[0], keys, &lengths);
            let want = 0.7 * plain_loss(&case, &states(&case, &pool), masks_seen);
            let (got, _) = case.gradients(&pool);
            assert!((got - want).abs() < 1e-5, "{isa}: {got} is not {want}");
        }
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let lengths: Vec<_> = (0..100).map(|row| row * 7 % MAX_LENGTH).collect();
    let pools = [1, 2, 5].map(|threads| Pool::new(threads, Isa::best()).unwrap());
    for layer in LAYERS {
        let case = case(layer, "", &lengths);
        let [one, two, five] = pools.each_ref().map(|pool| {
            let (loss, gradients) = case.gradients(pool);
            (loss, gradients.dense, gradients.tables)
        });
        assert!(one == two && one == five, "{layer}");
    }
}

#[test]
fn a_batch_with_nothing_to_predict_has_no_loss() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    for layer in LAYERS {
        let (loss, gradients) = case(layer, "", &[0, 0, 0]).gradients(&pool);
        assert_eq!(loss, 0.0);
        assert!(gradients.dense.iter().chain(&gradients.tables[0]).all(|&own| own == 0.0));
    }
}

#[test]
fn a_skipped_target_is_a_later_item_of_its_own_row() {
    let mut case = case(LAYERS[3], "skip = 0.25", &[100; 60]);
    let softmax = softmax_of(&case);
    // Each position has an item of its own, and no row has a last one.
    case.batch.sparse[softmax.history].values.clear();
    case.unique.slots[softmax.history] = (0..6000).collect();
    case.unique.tables[0].ids = (0..6000).collect();
    case.batch.sparse[softmax.last_item].segments.fill(0);
    let targets = next_item_targets(&softmax, case.inputs(), 7);
    assert!(targets.iter().all(|own| own.slot as usize / 100 == own.position / 100));
    for (distance, share) in [(0, 0.0), (1, 0.75), (2, 0.1875), (3, 0.047)] {
        let at_distance = targets.iter().filter(|own| own.slot as usize == own.position + distance);
        assert!((at_distance.count() as f64 / targets.len() as f64 - share).abs() < 0.02);
    }
}

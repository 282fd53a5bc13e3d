mod case;
mod models;
mod next_item;
mod repeats;

use std::sync::Arc;

use xdl_batch::{Batch, Dense, Random, Unique};
use xdl_kernels::{Isa, Pool};
use xdl_spec::Loss;

use self::case::Case;
use self::models::layers;
use crate::plan::Plan;
use crate::program::Program;
use crate::*;

#[test]
fn every_gradient_matches_finite_differences() {
    let lengths: Vec<_> = (0..40).map(|row| row % 5).collect();
    for isa in Isa::available() {
        let pool = Pool::new(1, isa).unwrap();
        for layers in layers() {
            Case::new(&layers, &lengths).check_against_finite_differences(&pool, &layers);
        }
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
    let layout = &case.graph.layout;
    let first = layout.parameters().iter().find(|parameter| parameter.name == "x.0.weight");
    assert!(gradients.dense[first.unwrap().range.clone()].iter().all(|g| *g != 0.0));
    assert_eq!(gradients.dense[layout.trained_floats()..], case.weights[layout.trained_floats()..]);
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let lengths: Vec<_> = (0..600).map(|row| row % 7 + row % 97 / 96 * 300).collect();
    let pools = [1, 2, 5].map(|threads| Pool::new(threads, Isa::best()).unwrap());
    for layers in layers() {
        let case = Case::new(&layers, &lengths);
        let [one, two, five] = pools.each_ref().map(|pool| {
            let (loss, gradients) = case.gradients(pool);
            (loss, gradients.dense, gradients.tables)
        });
        assert!(one == two && one == five, "{layers}");
    }
}

#[test]
fn given_the_logits_gradient_the_backward_pass_alone_changes_no_bit() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    let lengths: Vec<_> = (0..40).map(|row| row % 5).collect();
    for layers in layers() {
        let mut case = Case::new(&layers, &lengths);
        let graph = Arc::get_mut(&mut case.graph).unwrap();
        if graph.differs_in_training() || !graph.auxiliary_losses.is_empty() {
            continue;
        }
        // The first task is logistic, and has all its labels and no sample weights.
        graph.outputs.truncate(1);
        graph.task_losses.truncate(1);
        let plain = Plan::flat(&case.graph, Program::training(&case.graph));
        let mut want = Gradients::default();
        case.executor().gradients_by(&pool, &plain, case.inputs(), 7, &mut want).unwrap();

        let mut executor = case.executor();
        let mut d_logits = executor.logits(&pool, case.inputs()).unwrap();
        let labels = &case.batch.targets[0].labels().values;
        let share = 1.0 / labels.len() as f32;
        for (logit, label) in d_logits[0].values.iter_mut().zip(labels) {
            *logit = share * (sigmoid(*logit) - label);
        }
        let values = executor.forward(&pool, case.inputs()).unwrap();
        // Another executor has none of that pass in its buffers.
        let mut got = Gradients::default();
        case.executor().backward(&pool, case.inputs(), &values, &d_logits, &mut got).unwrap();
        assert!(got.dense == want.dense && got.tables == want.tables, "{layers}");
    }
}

#[test]
fn changed_weights_are_packed_again_and_leave_a_shared_executor_alone() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let mut case = Case::new(r#"x = { type = "mlp", inputs = ["price"], units = [4] }"#, &[2; 5]);
    let mut executor = case.executor();
    let before = executor.logits(&pool, case.inputs()).unwrap();
    let mut shared = executor.share();
    for weight in &mut case.weights {
        *weight *= 0.5;
    }
    executor.weights_mut().clone_from(&case.weights);
    let after = executor.logits(&pool, case.inputs()).unwrap();
    assert_eq!(after, case.executor().logits(&pool, case.inputs()).unwrap());
    assert_ne!(after, before);
    assert_eq!(shared.logits(&pool, case.inputs()).unwrap(), before);
}

#[test]
fn a_score_does_not_depend_on_the_neighbours() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    for layers in layers() {
        let long = if layers.contains("transformer") { 1_500 } else { 10_000 };
        let case = Case::new(&layers, &[1, long, 0, 3]);
        let mut executor = case.executor();
        let mut score = |batch: &Batch, unique: &Unique| {
            let inputs = Inputs { batch, unique, rows: &case.rows, shared: None };
            executor.logits(&pool, inputs).unwrap().remove(0)
        };
        let together = score(&case.batch, &case.unique);
        assert!(together.values.iter().all(|logit| logit.is_finite()));
        for row in 0..4 {
            let mut alone = Batch::default();
            alone.append(&case.batch, row..row + 1);
            let mut unique = Unique::default();
            for (sparse, slots) in case.batch.sparse.iter().zip(&case.unique.slots) {
                unique.slots.push(slots[sparse.span(row..row + 1)].to_vec());
            }
            assert_eq!(score(&alone, &unique).values, together.samples(row..row + 1), "{layers}");
        }
    }
}

#[test]
fn a_batch_whose_dense_inputs_bf16_would_flatten_is_not_rounded() {
    let mut case =
        Case::new(r#"x = { type = "mlp", inputs = ["photo"], units = [16] }"#, &[2; 200]);
    Arc::get_mut(&mut case.graph).unwrap().allows_bf16 = true;
    let mut executor = case.executor();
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
            executor.gradients(&pool, case.inputs(), 7, &mut Gradients::default()).unwrap();
            assert_eq!(executor.weights.is_bf16(), is_rounded, "{centre} ± {distance}");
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

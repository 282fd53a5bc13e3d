//! Each kernel against plain `f64` arithmetic, on every instruction set that this CPU has.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array1, Array2, Axis, s};

use crate::*;

fn random(rng: &mut fastrand::Rng, rows: usize, cols: usize) -> Array2<f32> {
    Array2::from_shape_simple_fn((rows, cols), || rng.f32() * 2.0 - 1.0)
}

fn wide(x: &Array2<f32>) -> Array2<f64> {
    x.mapv(f64::from)
}

#[track_caller]
fn assert_close(isa: Isa, got: View, want: &Array2<f64>, tolerance: f64) {
    assert_eq!(got.dim(), want.dim());
    for ((at, got), want) in got.indexed_iter().zip(want) {
        let close = (f64::from(*got) - want).abs() <= tolerance * want.abs().max(1.0);
        assert!(close, "{isa} at {at:?}: {got} is not {want}");
    }
}

/// Runs `case` for many seeds on each instruction set.
fn cases(count: u64, case: impl Fn(Isa, &mut fastrand::Rng)) {
    for isa in Isa::available() {
        (0..count).for_each(|seed| case(isa, &mut fastrand::Rng::with_seed(seed)));
    }
}

const ACTIVATIONS: [Activation; 4] =
    [Activation::Identity, Activation::Relu, Activation::Sigmoid, Activation::Tanh];

fn plain(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Relu => x.max(0.0),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
    }
}

#[test]
fn gemm_matches_ndarray_and_stays_inside_its_block() {
    cases(300, |isa, rng| {
        let (m, k, n) = (rng.usize(0..110), rng.usize(0..140), rng.usize(1..140));
        let (a, b, bias) = (random(rng, m, k), random(rng, k, n), random(rng, 1, n));
        let [a_t, b_t] = [&a, &b].map(|x| x.t().as_standard_layout().into_owned());
        let mut packed = Packed::default();
        packed.pack(isa, if rng.bool() { b.view() } else { b_t.t() });
        let before = random(rng, m + 2, n + 2);
        let accumulate = rng.bool();
        let epilogue = Epilogue {
            accumulate,
            bias: bias.as_slice().filter(|_| !accumulate && rng.bool()),
            activation: ACTIVATIONS[rng.usize(0..4)],
        };

        let mut c = before.clone();
        let lhs = if rng.bool() { a.view() } else { a_t.t() };
        let rhs = if rng.bool() { Rhs::Packed(&packed) } else { Rhs::View(b.view()) };
        isa.gemm(lhs, rhs, c.slice_mut(s![1..m + 1, 1..n + 1]), epilogue);

        let mut want = wide(&before);
        let mut block = want.slice_mut(s![1..m + 1, 1..n + 1]);
        block *= f64::from(accumulate);
        block += &(wide(&a).dot(&wide(&b)) + wide(&bias) * f64::from(epilogue.bias.is_some()));
        block.mapv_inplace(|x| plain(epilogue.activation, x));
        assert_close(isa, c.view(), &want, 2e-5);
    });
}

#[test]
fn a_row_of_a_product_does_not_depend_on_the_others() {
    cases(20, |isa, rng| {
        let (a, b) = (random(rng, 23, 37), random(rng, 37, 45));
        let epilogue = Epilogue { activation: Activation::Sigmoid, ..Epilogue::default() };
        let (mut all, mut one) = (Array2::zeros((23, 45)), Array2::zeros((1, 45)));
        let row = rng.usize(0..23);
        isa.gemm(a.view(), Rhs::View(b.view()), all.view_mut(), epilogue);
        isa.gemm(a.slice(s![row..=row, ..]), Rhs::View(b.view()), one.view_mut(), epilogue);
        assert_eq!(all.row(row), one.row(0));
    });
}

#[test]
fn outer_products_sum_over_parts() {
    cases(40, |isa, rng| {
        let (m, n) = (rng.usize(1..110), rng.usize(1..80));
        let rows: Vec<_> = (0..rng.usize(0..5)).map(|_| rng.usize(0..300)).collect();
        let parts: Vec<_> = rows.iter().map(|&k| (random(rng, k, m), random(rng, k, n))).collect();
        let mut c = random(rng, m, n);
        let views = parts.iter().map(|(a, b)| (a.view(), b.view()));
        isa.sum_outer_products(views, c.view_mut(), false, &mut OuterScratch::default());
        let want =
            parts.iter().fold(Array2::zeros((m, n)), |sum, (a, b)| sum + wide(a).t().dot(&wide(b)));
        assert_close(isa, c.view(), &want, 1e-4);
    });
}

/// Zero in a random share of its places, with some rows all zero and some with none.
fn with_zeros(rng: &mut fastrand::Rng, rows: usize, cols: usize) -> Array2<f32> {
    let mut x = random(rng, rows, cols);
    let share = rng.f32();
    for mut row in x.rows_mut() {
        let share = [0.0, 1.0, share, share, share][rng.usize(0..5)];
        row.mapv_inplace(|x| if rng.f32() < share { 0.0 } else { x });
    }
    x
}

fn bits(x: &Array2<f32>) -> Array2<u32> {
    x.mapv(f32::to_bits)
}

#[test]
fn skipping_zeros_changes_no_bit_of_a_product() {
    cases(100, |isa, rng| {
        let (m, k, n) = (rng.usize(0..140), rng.usize(0..200), rng.usize(1..300));
        let (a, b, bias) = (with_zeros(rng, m, k), random(rng, k, n), random(rng, 1, n));
        let mut packed = Packed::default();
        packed.pack(isa, b.view());
        let mut non_zeros = NonZeros::default();
        non_zeros.find(isa, a.view());
        assert_eq!(non_zeros.count(), a.iter().filter(|&&x| x != 0.0).count());
        let accumulate = rng.bool();
        let epilogue = Epilogue {
            accumulate,
            bias: bias.as_slice().filter(|_| !accumulate && rng.bool()),
            activation: ACTIVATIONS[rng.usize(0..4)],
        };
        let mut want = random(rng, m + 2, n + 2);
        let mut got = want.clone();
        let block = s![1..m + 1, 1..n + 1];
        isa.gemm(a.view(), Rhs::Packed(&packed), want.slice_mut(block), epilogue);
        let before = multiply_adds();
        isa.gemm_skipping_zeros(a.view(), &non_zeros, &packed, got.slice_mut(block), epilogue);
        assert_eq!(bits(&got), bits(&want), "{isa}");
        assert_eq!(multiply_adds() - before, (non_zeros.count() * n) as u64);
    });
}

#[test]
fn skipping_zeros_changes_no_bit_of_a_weight_gradient() {
    cases(40, |isa, rng| {
        let (m, n) = (rng.usize(1..200), rng.usize(1..200));
        let outputs = rng.usize(0..m)..m;
        let mut parts = Vec::new();
        for _ in 0..rng.usize(0..4) {
            let rows = rng.usize(0..200);
            let a = with_zeros(rng, rows, m);
            let (mut by_row, mut by_column) = (NonZeros::default(), NonZeros::default());
            by_row.find(isa, a.view());
            by_column.transpose(&by_row);
            parts.push((a, by_column, random(rng, rows, n)));
        }
        let parts = parts.iter().map(|(a, non_zeros, b)| SparseOuterPart {
            a: a.slice(s![.., outputs.clone()]),
            non_zeros,
            first_column: outputs.start,
            b: b.view(),
        });
        let mut want = random(rng, outputs.len(), n);
        let mut got = want.clone();
        let views = parts.clone().map(|part| (part.a, part.b));
        isa.sum_outer_products(views, want.view_mut(), false, &mut OuterScratch::default());
        isa.sum_outer_products_skipping_zeros(parts, got.view_mut());
        assert_eq!(bits(&got), bits(&want), "{isa}");
    });
}

#[test]
fn a_product_is_added_to_chosen_rows() {
    cases(40, |isa, rng| {
        let (k, n) = (rng.usize(1..40), rng.usize(1..140));
        let rows: Vec<usize> = (0..40).filter(|_| rng.bool()).collect();
        let (a, b, mut c) = (random(rng, rows.len(), k), random(rng, k, n), random(rng, 40, n));
        let mut want = wide(&c);
        for (&row, product) in rows.iter().zip(wide(&a).dot(&wide(&b)).rows()) {
            want.row_mut(row).scaled_add(1.0, &product);
        }
        let mut packed = Packed::default();
        packed.pack(isa, b.view());
        isa.gemm_into_rows(a.view(), &packed, &rows, c.view_mut());
        assert_close(isa, c.view(), &want, 1e-5);
    });
}

#[test]
fn a_nan_is_not_skipped() {
    for isa in Isa::available() {
        let mut non_zeros = NonZeros::default();
        non_zeros.find(isa, ndarray::array![[0.0, -0.0, f32::NAN, f32::INFINITY]].view());
        assert_eq!(non_zeros.count(), 2, "{isa}");
    }
}

#[test]
fn listed_rows_are_summed() {
    cases(40, |isa, rng| {
        let cols = rng.usize(1..450);
        let rows = random(rng, 9, cols);
        let mut picks = Vec::new();
        let mut bounds = vec![0];
        let mut want = Array2::zeros((5, cols));
        for mut want in want.rows_mut() {
            for _ in 0..rng.usize(0..6) {
                let pick = rng.u32(0..9);
                want += &rows.row(pick as usize).mapv(f64::from);
                picks.push(pick);
            }
            bounds.push(picks.len() as u32);
        }
        let slices: Vec<_> = rows.as_slice().unwrap().chunks(cols).collect();
        let mut got = random(rng, 5, cols);
        isa.sum_listed_rows(&slices, &picks, &bounds, got.view_mut());
        assert_close(isa, got.view(), &want, 1e-6);
    });
}

#[test]
fn picked_rows_are_summed_and_a_pick_past_the_end_adds_nothing() {
    cases(40, |isa, rng| {
        let cols = rng.usize(1..450);
        let start = rng.bool().then(|| random(rng, 5, cols));
        let mut want = start.as_ref().map_or(Array2::zeros((5, cols)), wide);
        let mut sources = Vec::new();
        for rows in 0..rng.usize(0..6) {
            let rows = random(rng, rows, cols);
            let picks = [0; 5].map(|_| [0, 1, 2, 3, u32::MAX][rng.usize(0..5)]);
            for (mut want, pick) in want.rows_mut().into_iter().zip(picks) {
                if (pick as usize) < rows.nrows() {
                    want += &rows.row(pick as usize).mapv(f64::from);
                }
            }
            sources.push((rows, picks));
        }
        let sources = sources.iter().map(|(rows, picks)| PickedRows { rows: rows.view(), picks });
        let mut got = random(rng, 5, cols);
        let start = start.as_ref().map(|start| start.view());
        isa.sum_picked_rows(start, &Vec::from_iter(sources), got.view_mut());
        assert_close(isa, got.view(), &want, 1e-6);
    });
}

#[test]
fn a_loop_counts_the_multiply_adds_of_all_its_threads() {
    let pool = Pool::new(3, Isa::best()).unwrap();
    let before = multiply_adds();
    pool.map(0..200, |_| {
        let (a, b) = (Array2::zeros((20, 30)), Array2::zeros((30, 50)));
        let mut c = Array2::zeros((20, 50));
        pool.isa().gemm(a.view(), Rhs::View(b.view()), c.view_mut(), Epilogue::default());
    });
    assert_eq!(multiply_adds() - before, 200 * 20 * 30 * 50);
}

#[test]
fn bf16_products_are_those_of_the_rounded_operands_where_the_cpu_has_them() {
    cases(60, |isa, rng| {
        let to_nearest_even =
            |x: f32| f32::from_bits((x.to_bits() + 0x7fff + (x.to_bits() >> 16 & 1)) & !0xffff);
        let rounded = |x: &Array2<f32>| {
            wide(&x.mapv(|x| if isa.has_bf16() { to_nearest_even(x) } else { x }))
        };
        let (m, k, n) = (rng.usize(0..200), rng.usize(1..140), rng.usize(1..140));
        let (a, b, bias, mut packed) =
            (random(rng, m, k), random(rng, k, n), random(rng, 1, n), Packed::default());
        packed.pack(isa, b.view());
        packed.round_to_bf16(isa);
        let (mut c, activation) = (random(rng, m, n), ACTIVATIONS[rng.usize(0..4)]);
        let accumulate = rng.bool();
        let start = if accumulate { wide(&c) } else { wide(&bias) };
        let epilogue =
            Epilogue { accumulate, bias: bias.as_slice().filter(|_| !accumulate), activation };
        isa.gemm(a.view(), Rhs::Packed(&packed), c.view_mut(), epilogue);
        assert_close(
            isa,
            c.view(),
            &(rounded(&a).dot(&rounded(&b)) + start).mapv(|x| plain(activation, x)),
            2e-5,
        );

        let (cut, mut sum) = (rng.usize(0..=m), random(rng, k, n));
        let parts =
            [0..cut, cut..m].map(|rows| (a.slice(s![rows.clone(), ..]), c.slice(s![rows, ..])));
        isa.sum_outer_products(
            parts.into_iter(),
            sum.view_mut(),
            true,
            &mut OuterScratch::default(),
        );
        assert_close(isa, sum.view(), &rounded(&a).t().dot(&rounded(&c)), 1e-4);
    });
}

/// By Simpson's rule, so that it shares nothing with the kernel's approximation.
fn normal_distribution(x: f64) -> f64 {
    let (density, h) = (|t: f64| (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt(), x / 200.0);
    let strip = |t: f64| (density(t) + 4.0 * density(t + h / 2.0) + density(t + h)) * h / 6.0;
    0.5 + (0..200).map(|i| strip(f64::from(i) * h)).sum::<f64>()
}

#[test]
fn activations_and_their_derivatives() {
    cases(10, |isa, rng| {
        let cols = rng.usize(1..40);
        let (x, g) = (random(rng, 5, cols) * 8.0, random(rng, 5, cols));
        let check = |y: &Array2<f32>, dx: &Array2<f32>, f: &dyn Fn(f64) -> f64| {
            assert_close(isa, y.view(), &wide(&x).mapv(f), 1e-6);
            let slopes = wide(&x).mapv(|x| (f(x + 1e-6) - f(x - 1e-6)) / 2e-6);
            assert_close(isa, dx.view(), &(slopes * wide(&g)), 2e-6);
        };
        for activation in ACTIVATIONS {
            let (mut y, mut dx) = (x.clone(), g.clone());
            isa.activate(activation, x.view(), y.view_mut());
            isa.activate_backward(activation, y.view(), dx.view_mut());
            check(&y, &dx, &|x| plain(activation, x));
        }
        let (mut y, mut dx) = (x.clone(), g.clone());
        isa.gelu(x.view(), y.view_mut());
        isa.gelu_backward(x.view(), dx.view_mut());
        check(&y, &dx, &|x| x * normal_distribution(x));

        let mut dx = g.clone();
        isa.prelu(0.25, x.view(), y.view_mut());
        let d_slope = isa.prelu_backward(0.25, x.view(), dx.view_mut());
        check(&y, &dx, &|x| x.max(0.25 * x));
        assert!(
            (f64::from(d_slope) - (wide(&x).mapv(|x| x.min(0.0)) * wide(&g)).sum()).abs() < 1e-4
        );

        let scores = x.row(0).mapv(|x| x * 30.0).to_vec();
        let mut y = Array2::zeros((1, cols));
        isa.softmax(&scores, y.as_slice_mut().unwrap());
        let want = Array1::from(scores).mapv(|x| f64::from(x).exp()).insert_axis(Axis(0));
        assert_close(isa, y.view(), &(&want / want.sum()), 1e-6);
    });
}

#[test]
fn exponentials_are_shifted_by_the_greatest_value_and_summed() {
    cases(200, |isa, rng| {
        let length = rng.usize(0..150);
        let mut x = 20.0 * random(rng, 1, length);
        if length > 0 {
            x[[0, rng.usize(..length)]] = f32::NEG_INFINITY;
        }
        let least_shift = 40.0 * rng.f32() - 20.0;
        let shift = x.iter().copied().fold(least_shift, f32::max);
        let want = wide(&x).mapv(|x| (x - f64::from(shift)).exp());
        let found = isa.exponentiate(x.as_slice_mut().unwrap(), least_shift);
        assert_eq!(found.shift, shift);
        assert_close(isa, x.view(), &want, 1e-6);
        assert!((f64::from(found.sum) - want.sum()).abs() < 1e-5, "{isa}");
    });
}

#[test]
fn activations_saturate_and_pass_nan_on() {
    for isa in Isa::available() {
        let x = ndarray::array![[-1e30, 1e30, f32::NAN]];
        let mut y = x.clone();
        isa.activate(Activation::Sigmoid, x.view(), y.view_mut());
        assert!(y[(0, 0)] < 1e-37 && y[(0, 1)] == 1.0 && y[(0, 2)].is_nan(), "{isa}: {y}");
        isa.activate(Activation::Relu, x.view(), y.view_mut());
        assert!(y[(0, 2)].is_nan() && !isa.all_finite(y.as_slice().unwrap()));
        assert!(isa.all_finite(&[f32::MAX; 40]));
    }
}

#[test]
fn row_kernels() {
    cases(40, |isa, rng| {
        let (rows, cols) = (rng.usize(1..70), rng.usize(1..50));
        let [x, y, g] = [(); 3].map(|()| random(rng, rows, cols));
        let v = random(rng, 1, cols);
        let v_slice = v.as_slice().unwrap();

        for accumulate in [false, true] {
            let mut out = y.clone();
            isa.assign(x.view(), out.view_mut(), accumulate);
            assert_close(isa, out.view(), &(wide(&x) + wide(&y) * f64::from(accumulate)), 1e-6);
        }
        let mut transposed = Array2::zeros((cols, rows));
        isa.transpose(x.view(), transposed.view_mut());
        assert_eq!(transposed, x.t());

        let column_sums = |x: Array2<f64>| x.sum_axis(Axis(0)) + wide(&v);
        let mut sums = v.clone();
        isa.add_column_sums(x.view(), sums.as_slice_mut().unwrap());
        assert_close(isa, sums.view(), &column_sums(wide(&x)), 1e-5);

        let mut dots = Array2::zeros((rows, 1));
        isa.row_dots(x.view(), v_slice, dots.as_slice_mut().unwrap());
        assert_close(isa, dots.view(), &wide(&x).dot(&wide(&v).t()), 1e-5);

        let mut out = g.clone();
        isa.add_scaled_columns(y.view(), x.view(), v_slice, out.view_mut());
        assert_close(isa, out.view(), &(wide(&y) + wide(&x) * wide(&v)), 1e-6);

        isa.add_scaled_rows(y.view(), x.view(), dots.as_slice().unwrap(), out.view_mut());
        assert_close(isa, out.view(), &(wide(&y) + wide(&x) * wide(&dots)), 1e-6);

        let (mut d_base, mut d_x, mut d_v) = (y.clone(), y.clone(), v.clone());
        let gradients = (d_base.view_mut(), d_x.view_mut(), d_v.as_slice_mut().unwrap());
        isa.add_scaled_columns_backward(g.view(), (x.view(), v_slice), gradients);
        assert_close(isa, d_base.view(), &(wide(&y) + wide(&g)), 1e-6);
        assert_close(isa, d_x.view(), &(wide(&y) + wide(&g) * wide(&v)), 1e-6);
        assert_close(isa, d_v.view(), &column_sums(wide(&g) * wide(&x)), 1e-5);
    });
}

#[test]
fn pooling_and_its_gradient() {
    cases(60, |isa, rng| {
        let pooling = [Pooling::Sum, Pooling::Mean, Pooling::Sqrtn, Pooling::Max][rng.usize(0..4)];
        let (dim, count) = (rng.usize(1..40), 6);
        let single = rng.usize(0..4) == 0;
        let mut bounds = vec![0];
        (0..count)
            .for_each(|bag| bounds.push(bounds[bag] + if single { 1 } else { rng.u32(0..5) }));
        let entries = bounds[count] as usize;
        let slots: Vec<_> = (0..entries).map(|_| rng.u32(0..7)).collect();
        let weights: Vec<_> =
            (0..entries * rng.usize(0..2)).map(|_| f32::from(rng.u8(0..4)) / 2.0).collect();
        let bags =
            Bags { bounds: (!single).then_some(&bounds), slots: Some(&slots), weights: &weights };
        let (rows, g) = (random(rng, 7, dim), random(rng, count, dim));

        let reference = |rows: &Array2<f64>| {
            Array2::from_shape_fn((count, dim), |(bag, col)| {
                let (w, x): (Vec<f64>, Vec<f64>) = (bounds[bag] as usize..bounds[bag + 1] as usize)
                    .map(|i| {
                        (f64::from(*weights.get(i).unwrap_or(&1.0)), rows[(slots[i] as usize, col)])
                    })
                    .filter(|(w, _)| *w != 0.0)
                    .unzip();
                let (w, x) = (Array1::from(w), Array1::from(x));
                match pooling {
                    _ if w.is_empty() => 0.0,
                    Pooling::Sum => w.dot(&x),
                    Pooling::Mean => w.dot(&x) / w.sum(),
                    Pooling::Sqrtn => w.dot(&x) / w.dot(&w).sqrt(),
                    Pooling::Max => (w * x).fold(f64::MIN, |a, b| a.max(*b)),
                }
            })
        };
        let (mut out, mut d_rows) = (g.clone(), Array2::zeros((7, dim)));
        isa.pool(pooling, bags, rows.view(), out.view_mut());
        let cut = rng.usize(0..=7);
        for own in [0..cut, cut..7] {
            let d_rows =
                RowGradients { first_row: own.start, values: d_rows.slice_mut(s![own, ..]) };
            isa.pool_backward(pooling, bags, rows.view(), g.view(), d_rows);
        }
        assert_close(isa, out.view(), &reference(&wide(&rows)), 1e-6);
        let slopes = Array2::from_shape_fn((7, dim), |at| {
            let mut moved = wide(&rows);
            moved[at] += 1e-8;
            ((reference(&moved) - reference(&wide(&rows))) * wide(&g)).sum() / 1e-8
        });
        assert_close(isa, d_rows.view(), &slopes, 1e-5);
    });
}

#[test]
fn the_pool_runs_each_item_once_in_nested_and_concurrent_loops() {
    for threads in [1, 2, 5] {
        let (pool, calls) = (Pool::new(threads, Isa::best()).unwrap(), AtomicUsize::new(0));
        let tasks: Vec<_> = (0..50).map(|i| pool.spawn(move || i * i)).collect();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let sums = pool.map(0..40, |i| {
                        let inner =
                            pool.map(0..i, |j| (calls.fetch_add(1, Ordering::Relaxed), j).1);
                        inner.iter().sum::<usize>()
                    });
                    assert!(sums.iter().enumerate().all(|(i, sum)| 2 * sum + i == i * i));
                });
            }
        });
        assert_eq!(calls.into_inner(), 3 * 780);
        assert!(tasks.into_iter().map(Task::wait).eq((0..50).map(|i| i * i)));
    }
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    let pool = Pool::new(3, Isa::best()).unwrap();
    let failing = std::panic::AssertUnwindSafe(|| pool.map(0..9, |i| assert_ne!(i, 7)));
    assert!(std::panic::catch_unwind(failing).is_err());
    assert_eq!(pool.map(0..3, |i| i + 1), [1, 2, 3]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn denormals_are_flushed_inside_the_pool_only() {
    let half = || (std::hint::black_box(f32::MIN_POSITIVE) / 2.0).to_bits();
    let pool = Pool::new(2, Isa::best()).unwrap();
    assert_eq!(pool.map(0..64, |_| half()), [0; 64]);
    assert_eq!(pool.spawn(half).wait(), 0);
    assert_ne!(half(), 0);
}

mod bookmarks;

use std::collections::BTreeMap;

use xdl_batch::Random;
use xdl_batch::id::{PARTITIONS, partition};
use xdl_kernels::{Isa, Pool};
use xdl_optim::Update;
use xdl_spec::{Bounds, Init, Optimizer, Rule, Schedule};

use crate::{Absent, Bookmark, RowGradients, SnapshotRows, Table};

const MOMENTUM: Optimizer = Optimizer {
    rule: Rule::Momentum { momentum: 0.5, nesterov: false },
    lr: 1.0,
    l2: 0.0,
    schedule: Schedule { warmup_steps: 0, decay: xdl_spec::Decay::Constant },
};

fn spec(name: &str, dim: usize) -> xdl_spec::Table {
    xdl_spec::Table {
        init: Init::Uniform { limit: 1.0 },
        optimizer: Some(MOMENTUM),
        ..xdl_spec::Table::plain(name, dim)
    }
}

fn read(table: &Table, ids: &[u64], absent: Absent) -> Vec<f32> {
    let mut out = vec![f32::NAN; ids.len() * table.dim()];
    table.read(Isa::best(), ids, absent, &mut out);
    out
}

/// Trains on each id with its count, in `ranges` pieces.
fn step(
    table: &mut Table,
    pool: &Pool,
    ranges: usize,
    ids: &BTreeMap<u64, u32>,
    gradient: impl Fn(u64, usize) -> f32 + Sync,
) {
    step_with(table, pool, ranges, ids, &BTreeMap::new(), gradient);
}

/// What a read of these ids leaves for each.
fn bookmarks(table: &Table, ids: &BTreeMap<u64, u32>) -> BTreeMap<u64, Bookmark> {
    let ids: Vec<u64> = ids.keys().copied().collect();
    let mut out = vec![0.0; ids.len() * table.dim()];
    let mut bookmarks = vec![Bookmark::default(); ids.len()];
    table.read_and_bookmark(Isa::best(), &ids, Absent::Initial, &mut out, &mut bookmarks);
    ids.into_iter().zip(bookmarks).collect()
}

/// The same as [`step`], with a bookmark for some of the ids.
fn step_with(
    table: &mut Table,
    pool: &Pool,
    ranges: usize,
    ids: &BTreeMap<u64, u32>,
    bookmarks: &BTreeMap<u64, Bookmark>,
    gradient: impl Fn(u64, usize) -> f32 + Sync,
) {
    let dim = table.dim();
    let update = Update::new(&MOMENTUM, 0, 1, 1.0);
    pool.map(table.partition_ranges(0..PARTITIONS, ranges), |mut range| {
        let own = ids.iter().filter(|(id, _)| range.partitions().contains(&partition(**id)));
        let (ids, counts): (Vec<u64>, Vec<u32>) = own.unzip();
        let gradients: Vec<_> =
            (0..ids.len() * dim).map(|at| gradient(ids[at / dim], at % dim)).collect();
        let bookmarks: Vec<_> =
            ids.iter().map(|id| bookmarks.get(id).copied().unwrap_or_default()).collect();
        let step = RowGradients {
            ids: &ids,
            gradients: &gradients,
            counts: &counts,
            bookmarks: &bookmarks,
        };
        range.update(pool.isa(), step, &update).unwrap();
    });
    table.step += 1;
}

/// Each id's row, which is empty while it awaits admission, the last step that saw it, and its count.
type Plain = BTreeMap<u64, (Vec<f32>, u32, u32)>;

fn trim(plain: &mut Plain, bounds: Bounds, step: u32) {
    plain
        .retain(|_, (_, seen, _)| bounds.expire_after_steps.is_none_or(|most| step - *seen < most));
    let Some(most) = bounds.max_rows else { return };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (&id, (row, seen, count)) in &*plain {
        let usefulness = f64::from(*count) / f64::from(step - seen + 1).powi(2);
        groups.entry((partition(id), row.is_empty())).or_default().push((usefulness, id));
    }
    for ((number, awaits), mut all) in groups {
        let quota = (0..most as usize).skip(number).step_by(PARTITIONS).len();
        let quota = if awaits { 4 * (quota + 1) } else { quota };
        if all.len() > quota {
            all.sort_by(|a, b| b.partial_cmp(a).unwrap());
            let kept = quota - quota * (PARTITIONS + number) / (64 * PARTITIONS);
            all[kept..].iter().for_each(|(_, id)| drop(plain.remove(id)));
        }
    }
}

fn restore(spec: &xdl_spec::Table, step: u64, chain: &[SnapshotRows]) -> Table {
    let mut table = Table::new(spec, 1, true);
    table.step = step;
    let mut range = table.partition_range(0..PARTITIONS);
    range.is_stored = true;
    range.expect(&chain[0].rows.ids, &chain[0].pending.ids, true).unwrap();
    for SnapshotRows { rows, pending, removed, .. } in chain {
        range.remove(removed);
        range.set_rowless(&pending.ids, &pending.words).unwrap();
        range.set_rows(&rows.ids, &rows.words).unwrap();
    }
    table
}

/// All that a chain of snapshots holds, with as much of the row metadata as the table keeps.
fn assert_holds(table: &Table, chain: &[SnapshotRows], want: &Plain) {
    let mut got = BTreeMap::<u64, Vec<u32>>::new();
    for SnapshotRows { rows, pending, removed, .. } in chain {
        removed.iter().for_each(|id| drop(got.remove(id)));
        for (records, words) in [(rows, table.record_words()), (pending, table.metadata_words())] {
            for (at, &id) in records.ids.iter().enumerate() {
                got.insert(
                    id,
                    records.words[at * words..][..words].iter().map(|x| x.to_bits()).collect(),
                );
            }
        }
    }
    let record = |(row, seen, count): &(Vec<f32>, u32, u32)| {
        row.iter()
            .map(|x| x.to_bits())
            .chain([*seen, *count].into_iter().take(table.metadata_words()))
            .collect()
    };
    assert!(got == want.iter().map(|(id, all)| (*id, record(all))).collect());
    assert_eq!(
        chain[chain.len() - 1].live_rows,
        want.values().filter(|all| !all.0.is_empty()).count()
    );
}

#[test]
fn it_behaves_as_a_plain_map_through_updates_bounds_saves_beside_updates_and_restores() {
    let pool = Pool::new(3, Isa::best()).unwrap();
    for seed in 0..16 {
        let mut random = Random::new(seed, "test");
        let dim = [1, 3, 16, 21][seed as usize / 4];
        let bounds = Bounds {
            admit_after: (seed & 1 > 0).then_some(3),
            expire_after_steps: (seed & 2 > 0).then_some([2, 24][seed as usize / 8]),
            max_rows: (seed & 4 > 0).then_some([300, 18_000][seed as usize / 8]),
        };
        let untouched = Table::new(&spec("items", dim), 1, false);
        let spec = xdl_spec::Table { bounds, ..spec("items", dim) };
        let mut table = Table::new(&spec, 1, true);
        let mut plain = Plain::new();
        let mut chain = Vec::new();
        // The save under way: what it must come to, and its partitions still to read.
        let mut saving: Option<(Plain, Vec<usize>)> = None;
        // Some are of earlier steps, and so from before a snapshot or a restore.
        let mut marks = BTreeMap::new();
        for now in 1..=60 {
            let mut ids = BTreeMap::from([(0, 1), (u64::MAX, 2), (1 << 63, 1)]);
            for _ in 0..random.bits() % 1200 {
                // Two partitions get half of the ids, and so long runs of full buckets.
                let first = random.bits() % 9000;
                let is_narrow = random.unit() < 0.5;
                let id = (first * 128..).find(|&id| !is_narrow || partition(id) < 2).unwrap();
                *ids.entry(id).or_default() += 1;
            }
            let gradient = |id: u64, col: usize| (id % 7) as f32 - (now as usize + col) as f32;
            for (&id, more) in &ids {
                let (row, seen, count) = plain.entry(id).or_default();
                *seen = now;
                *count += more;
                if row.is_empty() && *count >= bounds.admit_after.unwrap_or(0) {
                    *row = [read(&untouched, &[id], Absent::Initial), vec![0.0; dim]].concat();
                }
                for col in 0..row.len() / 2 {
                    row[dim + col] = 0.5 * row[dim + col] + gradient(id, col);
                    row[col] -= row[dim + col];
                }
            }
            let touched: Vec<u64> = plain.keys().copied().collect();
            trim(&mut plain, bounds, now);
            if now % 3 > 0 {
                marks.extend(bookmarks(&table, &ids));
            }
            step_with(&mut table, &pool, 1 + now as usize % 7, &ids, &marks, gradient);
            let zeros = vec![0.0; dim];
            let weights = |id| plain.get(id).and_then(|all| all.0.get(..dim)).unwrap_or(&zeros);
            assert!(
                read(&table, &touched, Absent::Zeros).iter().eq(touched.iter().flat_map(weights)),
                "seed {seed}"
            );

            let (want, due) = saving.get_or_insert_with(|| {
                let is_full = chain.is_empty() || random.unit() < 0.2;
                chain.truncate(if is_full { 0 } else { usize::MAX });
                chain.push(SnapshotRows::default());
                table.snapshot(is_full);
                (plain.clone(), (0..PARTITIONS).collect())
            });
            let out = chain.last_mut().unwrap();
            let is_at_once = *want == plain && random.unit() < 0.4;
            due.retain(|&at| {
                !((is_at_once || random.unit() < 0.8) && table.read_snapshot(at, out))
            });
            if due.is_empty() {
                assert_holds(&table, &chain, want);
                assert_eq!(table.copy_on_write_bytes(), 0);
                if is_at_once {
                    table = restore(&spec, now.into(), &chain);
                }
                saving = None;
            }
        }
    }
}

#[test]
fn a_snapshot_is_whole_although_its_partition_grows_while_it_is_read() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let mut table = Table::new(&spec("items", 512), 1, true);
    let all: Vec<u64> = (0..).filter(|&id| partition(id) == 0).take(3000).collect();
    let ids = |range: std::ops::Range<usize>| all[range].iter().map(|&id| (id, 1)).collect();
    step(&mut table, &pool, 1, &ids(0..600), |_, _| 1.0);
    let want = read(&table, &all[..600], Absent::Zeros);
    let mut out = SnapshotRows::default();
    let mut calls = 0;
    table.snapshot(true);
    while !table.read_snapshot(0, &mut out) {
        step(&mut table, &pool, 1, &ids(580 - 20 * calls..600 + 200 * calls), |_, _| 1.0);
        calls += 1;
    }
    let mut got: Vec<_> = out.rows.ids.iter().zip(out.rows.words.chunks(1024)).collect();
    got.sort_by_key(|(id, _)| **id);
    assert!(calls > 3 && got.iter().flat_map(|(_, row)| &row[..512]).eq(&want));
}

#[test]
fn memory_is_flat_on_ids_that_keep_changing() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let bounds = Bounds { admit_after: Some(2), expire_after_steps: Some(16), max_rows: None };
    let mut table = Table::new(&xdl_spec::Table { bounds, ..spec("items", 8) }, 1, false);
    let bytes: Vec<_> = (0..200)
        .map(|now| {
            let ids = (now * 2000..(now + 1) * 2000).map(|id| (id, 1 + id as u32 % 2)).collect();
            step(&mut table, &pool, 2, &ids, |_, _| 1.0);
            table.bytes()
        })
        .collect();
    assert!(
        bytes[199] < bytes[60] * 115 / 100 && table.rows_in(0..PARTITIONS) <= 18_000,
        "{bytes:?}"
    );
}

#[test]
fn f16_rows_follow_updates_far_smaller_than_their_spacing() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let ids = (0..200).map(|id| (id, 1)).collect();
    let [exact, half] = [false, true].map(|is_half| {
        let mut table = Table::new(&xdl_spec::Table { is_half, ..spec("items", 5) }, 1, false);
        (0..200).for_each(|_| step(&mut table, &pool, 1, &ids, |_, _| 1e-5));
        read(&table, &Vec::from_iter(0..200), Absent::Zeros)
    });
    // All have moved by 0.004, of which rounding to the nearest would lose nearly all.
    let drift = exact.iter().zip(&half).map(|(a, b)| a - b).sum::<f32>() / 1000.0;
    assert!(exact != half && drift.abs() < 2e-4, "{drift}");
}

#[test]
fn a_read_changes_nothing_and_initial_values_depend_on_seed_table_and_id() {
    let table = |name, seed| Table::new(&spec(name, 4), seed, false);
    let items = table("items", 1);
    let first = read(&items, &[7], Absent::Initial);
    assert_eq!(read(&items, &[9, 7], Absent::Initial)[4..], first);
    assert_ne!(read(&items, &[8], Absent::Initial), first);
    assert_ne!(read(&table("users", 1), &[7], Absent::Initial), first);
    assert_ne!(read(&table("items", 2), &[7], Absent::Initial), first);
    assert_eq!(read(&items, &[7], Absent::Zeros), [0.0; 4]);
    assert_eq!((items.rows_in(0..PARTITIONS), items.bytes()), (0, 0));
}

#[test]
fn the_index_takes_under_21_bytes_a_row() {
    let mut table = Table::new(&spec("items", 1), 1, false);
    for block in 0..8 {
        let ids: Vec<u64> = (block * 50_000..(block + 1) * 50_000).collect();
        table.partition_range(0..PARTITIONS).set_rows(&ids, &[1.0; 100_000]).unwrap();
        assert!(table.bytes() < table.rows_in(0..PARTITIONS) * (8 + 21));
    }
}

/// Each weight is pulled towards 1 whenever its id comes. Under a penalty on the whole table at every
/// step, the optimum for an id that comes once in `period` steps is `1 / (1 + l2 * period)`.
#[test]
fn a_lazy_penalty_finds_the_optimum_of_one_on_the_whole_table() {
    const L2: f32 = 0.1;
    const PERIODS: [u64; 4] = [1, 3, 10, 50];
    let eps = 1e-10;
    let initial_accumulator = 0.0;
    let rules = [
        (Rule::Sgd, 0.3),
        (Rule::Momentum { momentum: 0.5, nesterov: false }, 0.1),
        (Rule::Adagrad { eps, initial_accumulator }, 0.5),
        (Rule::RowwiseAdagrad { eps, initial_accumulator }, 0.5),
        (Rule::Rmsprop { alpha: 0.9, eps }, 0.05),
        (Rule::Adam { betas: [0.9, 0.999], eps }, 0.05),
        (Rule::Ftrl { l1: 0.0, beta: 0.0, initial_accumulator }, 0.5),
    ];
    for (rule, lr) in rules {
        let optimizer = Optimizer { rule, lr, ..MOMENTUM };
        let spec = xdl_spec::Table { l2: L2, optimizer: Some(optimizer), ..spec("a", 3) };
        let mut table = Table::new(&spec, 1, false);
        for step in 0..10_000 {
            let ids: Vec<u64> = PERIODS.into_iter().filter(|period| step % period == 0).collect();
            let before = read(&table, &PERIODS, Absent::Zeros);
            let gradients: Vec<_> =
                read(&table, &ids, Absent::Initial).iter().map(|w| w - 1.0).collect();
            let update = Update::new(&optimizer, step, 1, 1.0);
            let rows = RowGradients { ids: &ids, gradients: &gradients, ..RowGradients::default() };
            table.partition_range(0..PARTITIONS).update(Isa::best(), rows, &update).unwrap();
            table.step += 1;
            let after = read(&table, &PERIODS, Absent::Zeros);
            assert!(ids.contains(&50) || before[9..] == after[9..], "an idle row has changed");
        }
        for (row, period) in read(&table, &PERIODS, Absent::Zeros).chunks(3).zip(PERIODS) {
            let want = 1.0 / (1.0 + L2 * period as f32);
            assert!(
                row.iter().all(|got| (got - want).abs() < 0.01),
                "{rule:?}: {row:?} for {want}"
            );
        }
    }
}

use std::collections::BTreeMap;

use xdl_batch::Random;
use xdl_batch::id::{PARTITIONS, partition};
use xdl_kernels::{Isa, Pool};
use xdl_optim::{Update, states};
use xdl_spec::{Init, Optimizer, Rule, Schedule};

use crate::{Absent, Table};

const MOMENTUM: Optimizer = Optimizer {
    rule: Rule::Momentum { momentum: 0.5, nesterov: false },
    lr: 1.0,
    l2: 0.0,
    schedule: Schedule { warmup_steps: 0, decay: xdl_spec::Decay::Constant },
};

fn table(name: &str, dim: usize, seed: u64) -> Table {
    let spec =
        xdl_spec::Table { name: name.into(), dim, init: Init::Uniform { limit: 1.0 }, tower: None };
    Table::new(&spec, seed, &states(&MOMENTUM.rule))
}

fn read(table: &Table, ids: &[u64], absent: Absent) -> Vec<f32> {
    let mut out = vec![f32::NAN; ids.len() * table.dim()];
    table.read(Isa::best(), ids, absent, &mut out);
    out
}

#[test]
fn it_behaves_as_a_plain_map_under_updates_from_many_threads() {
    let pool = Pool::new(3, Isa::best()).unwrap();
    for seed in 0..6 {
        let (mut random, dim) = (Random::new(seed, "test"), [1, 3, 16, 21][seed as usize % 4]);
        let (mut table, untouched) = (table("items", dim, seed), table("items", dim, seed));
        let mut plain = BTreeMap::<u64, Vec<f32>>::new();
        for step in 0..30 {
            let mut ids = vec![0, u64::MAX, 1 << 63];
            ids.extend((0..random.bits() % 2000).map(|_| (random.bits() % 20_000) << (seed * 8)));
            let gradient = |id: u64, col: usize| (id % 7) as f32 - (step + col) as f32;
            for &id in &ids {
                let row = plain.entry(id).or_insert_with(|| {
                    [read(&untouched, &[id], Absent::Initial), vec![0.0; dim]].concat()
                });
                for col in 0..dim {
                    row[dim + col] = 0.5 * row[dim + col] + gradient(id, col);
                    row[col] -= row[dim + col];
                }
            }
            pool.map(table.shares(0..PARTITIONS, 1 + step % 7), |mut share| {
                let ids: Vec<_> = ids
                    .iter()
                    .copied()
                    .filter(|&id| share.partitions().contains(&partition(id)))
                    .collect();
                let gradients: Vec<_> =
                    ids.iter().flat_map(|&id| (0..dim).map(move |col| gradient(id, col))).collect();
                share
                    .update(pool.isa(), &ids, &gradients, &Update::new(&MOMENTUM, 0, 1, 1.0))
                    .unwrap();
            });
        }
        let mut scanned = BTreeMap::new();
        (0..PARTITIONS).for_each(|at| {
            table.scan(at, |id, row| assert!(scanned.insert(id, row.to_vec()).is_none()))
        });
        assert_eq!(scanned, plain);
        let ids: Vec<_> = plain.keys().copied().collect();
        assert!(
            read(&table, &ids, Absent::Zeros).iter().eq(plain.values().flat_map(|row| &row[..dim]))
        );
    }
}

#[test]
fn a_read_changes_nothing_and_initial_values_depend_on_seed_table_and_id() {
    let items = table("items", 4, 1);
    let first = read(&items, &[7], Absent::Initial);
    assert_eq!(read(&items, &[9, 7], Absent::Initial)[4..], first);
    assert_ne!(read(&items, &[8], Absent::Initial), first);
    assert_ne!(read(&table("users", 4, 1), &[7], Absent::Initial), first);
    assert_ne!(read(&table("items", 4, 2), &[7], Absent::Initial), first);
    assert_eq!(read(&items, &[7], Absent::Zeros), [0.0; 4]);
    assert_eq!((items.rows_in(0..PARTITIONS), items.bytes()), (0, 0));
}

#[test]
fn the_index_takes_under_21_bytes_a_row() {
    let mut table = table("items", 1, 1);
    for block in 0..8 {
        let ids: Vec<u64> = (block * 50_000..(block + 1) * 50_000).collect();
        table.share(0..PARTITIONS).restore(&ids, |_, row, _| row.fill(1.0)).unwrap();
        assert!(table.bytes() < table.rows_in(0..PARTITIONS) * (8 + 21));
    }
}

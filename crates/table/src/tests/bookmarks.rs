//! An update with bookmarks, beside the plain one that looks each id up.

use super::*;

fn counted(ids: impl Iterator<Item = u64>) -> BTreeMap<u64, u32> {
    ids.map(|id| (id, 1)).collect()
}

fn holding(table: &Table, marks: &BTreeMap<u64, Bookmark>) -> usize {
    marks.iter().filter(|(id, mark)| mark.holds(**id, table.rows.edition.get())).count()
}

fn read_out(table: &Table, out: &mut SnapshotRows, partitions: std::ops::Range<usize>) {
    for partition in partitions {
        while !table.read_snapshot(partition, out) {}
    }
}

fn by_id(table: &Table, saved: &SnapshotRows) -> BTreeMap<u64, Vec<f32>> {
    let records = saved.rows.words.chunks(table.record_words()).map(<[f32]>::to_vec);
    saved.rows.ids.iter().copied().zip(records).collect()
}

#[test]
fn bookmarks_change_neither_the_rows_nor_what_is_saved() {
    let pool = Pool::new(2, Isa::best()).unwrap();
    for (saves_increments, is_half) in [(false, false), (true, false), (false, true)] {
        let spec = xdl_spec::Table { is_half, ..spec("items", 10) };
        let [plain, marked] = [false, true].map(|uses_bookmarks| {
            let mut table = Table::new(&spec, 1, saves_increments);
            let mut random = Random::new(1, "test");
            let mut saves = Vec::new();
            let mut out = SnapshotRows::default();
            let mut used = 0;
            for now in 0..32 {
                let ids = counted((0..400).map(|_| random.bits() % 1500));
                let mut marks = bookmarks(&table, &ids);
                // As in a run, a save begins or goes on between a step's read and its update.
                match now % 8 {
                    3 => table.snapshot(!saves_increments || saves.is_empty()),
                    5 => read_out(&table, &mut out, 0..100),
                    7 => {
                        read_out(&table, &mut out, 100..PARTITIONS);
                        saves.push(by_id(&table, &out));
                        out.clear();
                    }
                    _ => {}
                }
                used += holding(&table, &marks);
                marks.retain(|_, _| uses_bookmarks);
                step_with(&mut table, &pool, 3, &ids, &marks, |id, col| {
                    (id as usize + col + now) as f32 / 4096.0
                });
            }
            assert!(used > 2000, "{used}");
            let bits = |row: &Vec<f32>| Vec::from_iter(row.iter().map(|x| x.to_bits()));
            let saved = saves.iter().flatten().map(|(id, row)| (*id, bits(row)));
            (Vec::from_iter(saved), read(&table, &Vec::from_iter(0..1500), Absent::Zeros))
        });
        assert!(plain == marked);
    }
}

#[test]
fn a_bookmark_of_another_id_another_table_or_a_removed_row_is_ignored() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let ids = counted(0..300);
    let trained = |earlier: std::ops::Range<u64>| {
        let mut table = Table::new(&spec("items", 4), 1, false);
        step(&mut table, &pool, 1, &counted(earlier), |_, _| 1.0);
        table
    };
    let after = |mut table: Table, marks: &BTreeMap<u64, Bookmark>| {
        step_with(&mut table, &pool, 1, &ids, marks, |id, _| id as f32);
        read(&table, &Vec::from_iter(0..300), Absent::Zeros)
    };
    let none = BTreeMap::new();

    let table = trained(0..300);
    let own = bookmarks(&table, &ids);
    assert_eq!(holding(&table, &own), 300);
    let shifted = own.iter().map(|(id, mark)| (id + 1, *mark)).collect();
    assert_eq!(after(table, &shifted), after(trained(0..300), &none));
    assert_eq!(after(trained(100..300), &own), after(trained(100..300), &none));

    let [mut marked, mut plain] = [trained(0..300), trained(0..300)];
    let stale = bookmarks(&marked, &ids);
    for table in [&mut marked, &mut plain] {
        table.partition_range(0..PARTITIONS).remove(&[7, 8]);
    }
    assert_eq!(after(marked, &stale), after(plain, &none));
}

#[test]
fn rows_of_each_short_length_are_read_whole() {
    for dim in 1..=20 {
        let mut table = Table::for_scoring(&spec("items", dim), xdl_batch::Precision::F32);
        let rows: Vec<f32> = (0..3 * dim).map(|at| at as f32).collect();
        table.partition_range(0..PARTITIONS).set_rows(&[5, 6, 7], &rows).unwrap();
        assert_eq!(read(&table, &[5, 6, 7], Absent::Zeros), rows);
    }
}

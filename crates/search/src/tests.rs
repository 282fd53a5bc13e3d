use fastrand::Rng;
use xdl_batch::Dense;
use xdl_kernels::{Isa, Pool};

use crate::{Answer, ItemVectors, Query};

/// Small whole numbers, whose products are exact in any order and often tie.
fn whole_numbers(rng: &mut Rng, rows: usize, width: usize) -> Dense {
    Dense { width, values: (0..rows * width).map(|_| rng.i32(-3..=3) as f32).collect() }
}

fn fractions(rng: &mut Rng, rows: usize, width: usize) -> Dense {
    Dense { width, values: (0..rows * width).map(|_| rng.f32() - 0.5).collect() }
}

fn plain(vector: &[f32]) -> Query<'_> {
    Query { vector, excluded: &[], allowed: None, target: None }
}

fn by_sorting(items: &Dense, query: &Query, top: usize) -> Answer {
    let mut all = Vec::new();
    for (place, item) in items.values.chunks(items.width).enumerate() {
        let score: f32 = item.iter().zip(query.vector).map(|(a, b)| a * b).sum();
        let is_allowed = query.allowed.is_none_or(|allowed| allowed[place]);
        if is_allowed && !query.excluded.contains(&(place as u32)) {
            all.push((place as u32, score));
        }
    }
    all.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
    let rank = all.iter().position(|item| Some(item.0) == query.target);
    let (items, scores) = all.into_iter().take(top).unzip();
    Answer { items, scores, rank: rank.map(|rank| rank as u32) }
}

#[test]
fn exact_search_equals_a_sort() {
    let mut rng = Rng::with_seed(1);
    let shapes = [(0, 4, 2), (1, 1, 3), (7, 3, 200), (513, 17, 97), (4700, 1, 5), (9000, 64, 4)];
    for isa in Isa::available() {
        let pool = Pool::new(3, isa).unwrap();
        for (len, width, rows) in shapes {
            let items = whole_numbers(&mut rng, len, width);
            let vectors = whole_numbers(&mut rng, rows, width);
            let allowed: Vec<bool> = (0..len).map(|_| rng.u8(..4) > 0).collect();
            let excluded: Vec<u32> = (0..len as u32).filter(|_| rng.u8(..50) == 0).collect();
            let mut queries: Vec<Query> = vectors.values.chunks(width).map(plain).collect();
            for (row, query) in queries.iter_mut().enumerate() {
                query.target = Some(rng.u32(..=len as u32));
                query.allowed = (row % 2 == 1).then_some(&allowed);
                query.excluded = if row % 3 == 0 { &[] } else { &excluded };
            }
            let searched = ItemVectors::new(&pool, &items);
            for top in [0, 1, 100, usize::MAX] {
                let sorted: Vec<_> =
                    queries.iter().map(|query| by_sorting(&items, query, top)).collect();
                assert_eq!(searched.search(&pool, &queries, top), sorted, "{isa} {len} {top}");
            }
        }
    }
}

#[test]
fn an_answer_depends_on_neither_threads_nor_other_queries() {
    let mut rng = Rng::with_seed(2);
    let mut items = fractions(&mut rng, 5003, 24);
    items.values.copy_within(..24, 5002 * 24);
    let vectors = fractions(&mut rng, 130, 24);
    let with_target = |vector| Query { target: Some(5002), ..plain(vector) };
    let queries: Vec<Query> = vectors.values.chunks(24).map(with_target).collect();
    let one = Pool::new(1, Isa::best()).unwrap();
    let many = Pool::new(4, Isa::best()).unwrap();
    let searched = ItemVectors::new(&many, &items);
    let together = searched.search(&many, &queries, 20);
    for (query, answer) in queries.iter().zip(together) {
        let twin = searched.search(&many, &[Query { target: Some(0), ..*query }], 0);
        assert_eq!(twin[0].rank.map(|rank| rank + 1), answer.rank);
        assert_eq!(searched.search(&one, &[*query], 20), [answer]);
    }
}

#[test]
fn a_score_that_is_no_number_comes_last() {
    let pool = Pool::new(1, Isa::best()).unwrap();
    let items = ItemVectors::new(&pool, &Dense { width: 1, values: vec![f32::NAN, -1.0, 2.0] });
    let answers = items.search(&pool, &[Query { target: Some(0), ..plain(&[1.0]) }], 3);
    assert_eq!(answers[0].items, [2, 1, 0]);
    assert_eq!(answers[0].rank, Some(2));
}

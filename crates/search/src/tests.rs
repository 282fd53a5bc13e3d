use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use xdl_batch::Dense;
use xdl_kernels::{Isa, Pool};

use crate::{Answer, IndexSettings, ItemVectors, Method, Query, Searcher};

/// Small whole numbers, whose products are exact in any order and often tie.
fn whole_numbers(rng: &mut Rng, rows: usize, width: usize) -> Dense {
    Dense { width, values: (0..rows * width).map(|_| rng.i32(-3..=3) as f32).collect() }
}

fn fractions(rng: &mut Rng, rows: usize, width: usize) -> Dense {
    Dense { width, values: (0..rows * width).map(|_| rng.f32() - 0.5).collect() }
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
            let mut queries: Vec<Query> = vectors.values.chunks(width).map(Query::plain).collect();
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
    let with_target = |vector| Query { target: Some(5002), ..Query::plain(vector) };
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
    let answers = items.search(&pool, &[Query { target: Some(0), ..Query::plain(&[1.0]) }], 3);
    assert_eq!(answers[0].items, [2, 1, 0]);
    assert_eq!(answers[0].rank, Some(2));
}

/// Vectors near a few centres, as trained ones are.
fn clustered(rng: &mut Rng, centres: &Dense, rows: usize) -> Dense {
    let mut vectors = fractions(rng, rows, centres.width);
    for (row, vector) in vectors.values.chunks_mut(centres.width).enumerate() {
        let centre = row % (centres.values.len() / centres.width);
        for (value, middle) in vector.iter_mut().zip(centres.samples(centre..centre + 1)) {
            *value = 0.5 * *value + middle;
        }
    }
    vectors
}

fn indexed(pool: &Pool, items: &Dense, samples: &Dense, is_forced: bool) -> Searcher {
    let samples = samples.values.chunks(items.width).map(<[f32]>::to_vec).collect();
    let items = Arc::new(ItemVectors::new(pool, items));
    Searcher::with_index(pool, items, IndexSettings { samples, is_forced })
}

fn once_built(searcher: &Searcher) -> Method {
    while searcher.method() == Method::Building {
        std::thread::sleep(Duration::from_millis(5));
    }
    searcher.method()
}

#[test]
fn the_index_finds_most_of_the_best_with_their_exact_scores() {
    let mut rng = Rng::with_seed(3);
    let pool = Pool::new(2, Isa::best()).unwrap();
    let centres = fractions(&mut rng, 20, 16);
    let items = clustered(&mut rng, &centres, 8000);
    let searcher = indexed(&pool, &items, &clustered(&mut rng, &centres, 60), true);
    assert!(matches!(once_built(&searcher), Method::Index { recall } if recall >= 0.95));

    let exact = ItemVectors::new(&pool, &items);
    let vectors = clustered(&mut rng, &centres, 40);
    let excluded: Vec<u32> = (0..8000).step_by(3).collect();
    let keeping = |step: usize| (0..8000).map(|place| place % step == 1).collect::<Vec<_>>();
    for allowed in [None, Some(keeping(2)), Some(keeping(20)), Some(keeping(500))] {
        let mut hits = 0;
        let mut wanted = 0;
        for vector in vectors.values.chunks(16) {
            let query =
                Query { excluded: &excluded, allowed: allowed.as_deref(), ..Query::plain(vector) };
            let truth = by_sorting(&items, &query, 100);
            let all = &exact.search(&pool, &[query], usize::MAX)[0];
            let found = &searcher.search(&pool, &[query], 100)[0];
            assert_eq!(found.items.len(), truth.items.len());
            for (item, score) in found.items.iter().zip(&found.scores) {
                let place = all.items.iter().position(|other| other == item).unwrap();
                assert_eq!(*score, all.scores[place]);
            }
            hits += found.items.iter().filter(|item| truth.items.contains(item)).count();
            wanted += truth.items.len();
        }
        assert!(hits as f64 >= 0.95 * wanted as f64, "{hits} of {wanted}");
    }
}

#[test]
fn an_index_that_does_not_pay_or_cannot_be_built_is_given_up() {
    let mut rng = Rng::with_seed(4);
    let pool = Pool::new(2, Isa::best()).unwrap();
    let mut items = fractions(&mut rng, 400, 32);
    let samples = fractions(&mut rng, 20, 32);
    assert_eq!(once_built(&indexed(&pool, &items, &samples, false)), Method::Exact);
    items.values[77] = f32::NAN;
    assert_eq!(once_built(&indexed(&pool, &items, &samples, true)), Method::Exact);
}

#[test]
fn search_is_exact_while_the_index_is_built_and_a_drop_abandons_it() {
    let mut rng = Rng::with_seed(5);
    let pool = Pool::new(2, Isa::best()).unwrap();
    let items = whole_numbers(&mut rng, 500_000, 16);
    let samples = whole_numbers(&mut rng, 1, 16);
    let query = Query::plain(&samples.values);
    let truth = by_sorting(&items, &query, 10);
    let searcher = indexed(&pool, &items, &samples, true);
    assert_eq!(searcher.search(&pool, &[query], 10), [truth]);
    assert_eq!(searcher.method(), Method::Building);
}

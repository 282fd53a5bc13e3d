//! The approximate index: `usearch`'s HNSW graph over the items.
//!
//! The graph only proposes items. They are scored again by the exact product, so a score never
//! depends on how its item was found.

use std::sync::atomic::{AtomicBool, Ordering};

use usearch::{Index, IndexOptions, MetricKind, ScalarKind};
use xdl_kernels::Pool;

use crate::best::{Best, Scored};
use crate::exact::ItemVectors;
use crate::query::{Answer, Query};
use crate::sphere::{Sphere, point_of_query};

/// Recall is measured on this many best items.
pub const RECALL_TOP: usize = 100;
const NEIGHBOURS: usize = 16;
/// How many candidates an item's neighbours are chosen from.
const BUILD_BREADTH: usize = 96;
const ITEMS_AT_A_TIME: usize = 256;

pub(crate) struct Graph {
    index: Index,
    /// The places of the items outside the [`Sphere`], which are searched exactly.
    outliers: Vec<u32>,
    outlier_vectors: ItemVectors,
}

/// How many candidates a search keeps in hand, which `usearch` calls its expansion.
#[derive(Clone, Copy)]
pub(crate) struct Breadth {
    /// For the best [`RECALL_TOP`] items. More items take more in proportion.
    pub usual: usize,
    /// Beyond it, exact search costs less.
    pub most: usize,
}

impl Graph {
    /// Up to `searchers` threads may then search at once. It stops early if it `is_abandoned`.
    pub fn build(
        pool: &Pool,
        items: &ItemVectors,
        searchers: usize,
        is_abandoned: &AtomicBool,
    ) -> Result<Graph, String> {
        let options = IndexOptions {
            dimensions: items.width() + 1,
            metric: MetricKind::IP,
            quantization: ScalarKind::F32,
            connectivity: NEIGHBOURS,
            expansion_add: BUILD_BREADTH,
            // A search is as broad as the number of items that it is asked for.
            expansion_search: 1,
            multi: false,
        };
        let index = Index::new(&options).map_err(|error| error.to_string())?;
        let threads = pool.threads() + searchers;
        index
            .reserve_capacity_and_threads(items.len(), threads)
            .map_err(|error| error.to_string())?;
        if index.capacity() < items.len() {
            return Err("there is no memory for it".into());
        }
        let sphere = Sphere::around(items).ok_or("an item's vector is not finite")?;
        let (inside, outliers): (Vec<u32>, Vec<u32>) =
            (0..items.len() as u32).partition(|&place| sphere.holds(place));
        let added = pool.map(inside.chunks(ITEMS_AT_A_TIME), |places| {
            for &place in places {
                if is_abandoned.load(Ordering::Relaxed) {
                    return Err("it is no longer needed".to_owned());
                }
                let point = sphere.point(items, place);
                index.add(place.into(), &point).map_err(|error| error.to_string())?;
            }
            Ok(())
        });
        added.into_iter().collect::<Result<(), String>>()?;
        let outlier_vectors = ItemVectors::new(pool, &items.gather(&outliers));
        Ok(Graph { index, outliers, outlier_vectors })
    }

    /// `None` if the query needs exact search. Its filter allows the `share` of all items.
    ///
    /// Items are left out after the search. The graph's own filter would walk nearly all of it for
    /// a query that is far from the allowed items, and nothing could stop it.
    pub fn search(
        &self,
        pool: &Pool,
        items: &ItemVectors,
        query: &Query,
        top: usize,
        share: f64,
        breadth: Breadth,
    ) -> Option<Answer> {
        let wanted = top + query.excluded.len().min(top);
        // A filter's share of the best items varies, so it gets some more than the mean would need.
        let mut depth = RECALL_TOP.max((wanted as f64 / share.powf(1.25)) as usize);
        loop {
            let candidates = depth.saturating_mul(breadth.usual) / RECALL_TOP;
            if candidates > breadth.most {
                return None;
            }
            let Answer { items: places, scores, .. } =
                self.best(pool, items, query.vector, depth, candidates)?;
            let admitted = places.into_iter().zip(scores).filter(|&(place, _)| query.admits(place));
            let (places, scores): (Vec<_>, Vec<_>) = admitted.take(top).unzip();
            if places.len() == top {
                return Some(Answer { items: places, scores, rank: None });
            }
            depth = depth.saturating_mul(3);
        }
    }

    /// About the best `depth` of all items.
    fn best(
        &self,
        pool: &Pool,
        items: &ItemVectors,
        query: &[f32],
        depth: usize,
        candidates: usize,
    ) -> Option<Answer> {
        let found = self.index.search(&point_of_query(query)?, candidates).ok()?;
        let places: Vec<u32> = found.keys.iter().take(depth).map(|&key| key as u32).collect();
        let mut best = Best::new(depth);
        best.extend(items.score(query, &places));
        let outliers = self.outlier_vectors.search(pool, &[Query::plain(query)], depth).pop()?;
        let scored = |(&at, score)| Scored { score, place: self.outliers[at as usize] };
        best.extend(outliers.items.iter().zip(outliers.scores).map(scored));
        Some(best.into_answer(None))
    }
}

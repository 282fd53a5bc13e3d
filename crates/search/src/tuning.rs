//! Finds how broad a search of the graph must be, by comparing it with exact search.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use xdl_kernels::Pool;

use crate::exact::ItemVectors;
use crate::graph::{Breadth, Graph, RECALL_TOP};
use crate::query::{Answer, Query};

/// 0.95 is promised. The rest is a margin for queries that are unlike the samples.
const WANTED_RECALL: f64 = 0.97;
const TIMED_SEARCHES: usize = 5;

#[derive(Clone, Copy)]
pub(crate) struct Tuned {
    pub breadth: Breadth,
    pub recall: f64,
}

pub(crate) struct Tuner<'a> {
    /// It has one thread, so times are costs.
    pub pool: &'a Pool,
    pub items: &'a ItemVectors,
    pub graph: &'a Graph,
    /// Whether the graph is used even where it costs more than exact search.
    pub is_forced: bool,
    pub is_abandoned: &'a AtomicBool,
}

impl Tuner<'_> {
    /// The least breadth from `narrowest` on that is good enough, or why there is none.
    pub fn tune(&self, samples: &[Vec<f32>], narrowest: usize) -> Result<Tuned, String> {
        let queries: Vec<Query> = samples.iter().map(|vector| Query::plain(vector)).collect();
        let first = queries.first().ok_or("there are no queries to measure it with")?;
        let top = RECALL_TOP.min(self.items.len());
        let truths = self.items.search(self.pool, &queries, top);
        let timed = |_| {
            let began = Instant::now();
            self.items.search(self.pool, &[*first], top);
            began.elapsed()
        };
        let exact_time = (0..TIMED_SEARCHES).map(timed).min().unwrap_or_default();

        let mut usual = narrowest;
        loop {
            let (recall, time) = self.measure(&queries, &truths, usual)?;
            let affordable = usual as f64 * exact_time.as_secs_f64() / time.as_secs_f64().max(1e-9);
            let most = match self.is_forced {
                true => self.items.len().max(usual),
                false => self.items.len().min(affordable as usize),
            };
            if recall >= WANTED_RECALL && usual <= most {
                return Ok(Tuned { breadth: Breadth { usual, most }, recall });
            }
            if usual >= self.items.len() {
                return Err(format!("its recall stops at {recall:.3}"));
            }
            if usual > most {
                return Err(format!("at a recall of {recall:.3} it is slower than exact search"));
            }
            usual += usual / 3;
        }
    }

    /// The mean recall, and the median time.
    fn measure(
        &self,
        queries: &[Query],
        truths: &[Answer],
        usual: usize,
    ) -> Result<(f64, Duration), String> {
        let breadth = Breadth { usual, most: usual };
        let mut recall = 0.0;
        let mut times = Vec::new();
        for (query, truth) in queries.iter().zip(truths) {
            if self.is_abandoned.load(Ordering::Relaxed) {
                return Err("it is no longer needed".into());
            }
            let began = Instant::now();
            let found =
                self.graph.search(self.pool, self.items, query, truth.items.len(), 1.0, breadth);
            times.push(began.elapsed());
            // By scores, since any of the items that tie for the last place is as good as another.
            let last = truth.scores.last().copied().unwrap_or_default();
            let scores = found.unwrap_or_default().scores;
            let hits = scores.iter().filter(|&&score| score >= last).count();
            recall += hits as f64 / truth.items.len().max(1) as f64;
        }
        times.sort_unstable();
        Ok((recall / queries.len() as f64, times[times.len() / 2]))
    }
}

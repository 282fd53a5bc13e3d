//! Answers each query in the cheapest way that is good enough.

use std::sync::Arc;

use xdl_kernels::Pool;

use crate::background::{Background, IndexSettings, Method, State};
use crate::best::Best;
use crate::exact::ItemVectors;
use crate::query::{Answer, Query};

/// Fetching one item's vector costs about as much as streaming this many, for one query.
const GATHER_COST: usize = 64;

pub struct Searcher {
    items: Arc<ItemVectors>,
    index: Option<Background>,
}

impl Searcher {
    pub fn exact(items: Arc<ItemVectors>) -> Searcher {
        Searcher { items, index: None }
    }

    /// It is exact until its index has been built in the background. Dropping it abandons that.
    pub fn with_index(pool: &Pool, items: Arc<ItemVectors>, settings: IndexSettings) -> Searcher {
        let index = Background::start(pool, items.clone(), settings);
        Searcher { items, index: Some(index) }
    }

    pub fn method(&self) -> Method {
        self.index.as_ref().map_or(Method::Exact, Background::method)
    }

    /// Like [`ItemVectors::search`], and it too gives fewer than `top` only if no more are admitted.
    pub fn search(&self, pool: &Pool, queries: &[Query], top: usize) -> Vec<Answer> {
        let top = top.min(self.items.len());
        let state = self.index.as_ref().map_or(State::GivenUp, Background::state);
        let is_alone = queries.len() == 1;
        let mut answers =
            pool.map(queries, |query| self.shortcut(pool, query, top, &state, is_alone));
        let unanswered = queries.iter().zip(&answers).filter(|(_, answer)| answer.is_none());
        let rest: Vec<Query> = unanswered.map(|(query, _)| *query).collect();
        let gaps = answers.iter_mut().filter(|answer| answer.is_none());
        for (gap, answer) in gaps.zip(self.items.search(pool, &rest, top)) {
            *gap = Some(answer);
        }
        answers.into_iter().flatten().collect()
    }

    /// An answer that does not score all items, if there is a way to one.
    fn shortcut(
        &self,
        pool: &Pool,
        query: &Query,
        top: usize,
        state: &State,
        is_alone: bool,
    ) -> Option<Answer> {
        if let Some(index) = &self.index {
            index.note(query.vector);
        }
        let has_index = matches!(state, State::Ready(..));
        if query.target.is_some() || !(is_alone || has_index) {
            return None;
        }
        let len = self.items.len();
        let count = |allowed: &[bool]| allowed.iter().filter(|&&is_allowed| is_allowed).count();
        let allowed = query.allowed.map_or(len, count);
        if allowed <= len / GATHER_COST {
            let places: Vec<u32> = (0..len as u32).filter(|&place| query.admits(place)).collect();
            let mut best = Best::new(top);
            best.extend(self.items.score(query.vector, &places));
            return Some(best.into_answer(None));
        }
        let State::Ready(graph, tuned) = state else { return None };
        graph.search(pool, &self.items, query, top, allowed as f64 / len as f64, tuned.breadth)
    }
}

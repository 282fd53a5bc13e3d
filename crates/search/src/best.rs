//! The best few of a stream of scores.

use std::cmp::Ordering;

use crate::query::Answer;

#[derive(Clone, Copy)]
pub(crate) struct Scored {
    pub score: f32,
    pub place: u32,
}

impl Scored {
    /// Best first. No score is NaN.
    fn order(&self, other: &Scored) -> Ordering {
        let by_score = other.score.partial_cmp(&self.score).unwrap_or(Ordering::Equal);
        by_score.then(self.place.cmp(&other.place))
    }
}

/// It holds up to twice `top` items, and then drops the worse half, so an item costs constant time.
pub(crate) struct Best {
    top: usize,
    kept: Vec<Scored>,
    /// A later place with a lower score cannot be among the best.
    floor: f32,
}

impl Best {
    pub fn new(top: usize) -> Best {
        let floor = if top == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
        Best { top, kept: Vec::new(), floor }
    }

    /// Takes the scores of the places from `first` on, which follow all earlier ones. NaN is skipped.
    #[inline(always)]
    pub fn scan(&mut self, first: usize, scores: &[f32]) {
        const GROUP: usize = 32;
        for (index, group) in scores.chunks(GROUP).enumerate() {
            let floor = self.floor;
            let is_promising = group.iter().fold(false, |any, &score| any | (score >= floor));
            if !is_promising {
                continue;
            }
            for (offset, &score) in group.iter().enumerate() {
                if score >= floor {
                    let place = (first + index * GROUP + offset) as u32;
                    self.kept.push(Scored { score, place });
                }
            }
            if self.kept.len() >= 2 * self.top {
                self.cut();
            }
        }
    }

    /// Takes items in any order. No `scan` may follow.
    pub fn extend(&mut self, items: impl IntoIterator<Item = Scored>) {
        self.kept.extend(items);
        self.cut();
    }

    pub fn merge(&mut self, other: Best) {
        self.extend(other.kept);
    }

    fn cut(&mut self) {
        if self.top == 0 {
            self.kept.clear();
        } else if self.kept.len() > self.top {
            let (_, last, _) = self.kept.select_nth_unstable_by(self.top - 1, Scored::order);
            self.floor = last.score.next_up();
            self.kept.truncate(self.top);
        }
    }

    pub fn into_answer(mut self, rank: Option<u32>) -> Answer {
        self.cut();
        self.kept.sort_unstable_by(Scored::order);
        let items = self.kept.iter().map(|item| item.place).collect();
        let scores = self.kept.iter().map(|item| item.score).collect();
        Answer { items, scores, rank }
    }
}

//! What the gate is told of one training batch. It was scored before it was learnt.

/// Tasks and features are in the model's order, with the sparse features before the dense ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchSums {
    pub rows: u64,
    pub tasks: Vec<TaskSums>,
    pub features: Vec<FeatureCounts>,
}

/// Sums over a task's labels, each term times its row's weight. A task that has only a loss, such as
/// retrieval, leaves the sums of labels and scores at 0. A softmax has them summed over its classes,
/// each less its mean in the batch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TaskSums {
    pub weight: f64,
    pub weight_squared: f64,
    pub label: f64,
    pub label_squared: f64,
    pub score: f64,
    pub score_squared: f64,
    pub label_times_score: f64,
    pub loss: f64,
    pub loss_squared: f64,
    /// The share of the labels that differ from the one before, which is no sum.
    pub variety: f64,
    /// For a softmax: what its scores expect of that, and the mean loss if each row had their mean.
    pub expected_variety: f64,
    pub constant_loss: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FeatureCounts {
    /// The rows or, for a feature that a request's rows share, the requests.
    pub samples: u32,
    /// Those of them that have no id, or whose numbers are all the feature's default.
    pub nulls: u32,
    /// The ids in an even sample of the feature's.
    pub ids: u32,
    /// Those of them that have no trained row.
    pub unseen: u32,
    /// About how many of the sampled ids differ.
    pub distinct: u32,
}

impl TaskSums {
    pub fn to_array(self) -> [f64; 12] {
        [
            self.weight,
            self.weight_squared,
            self.label,
            self.label_squared,
            self.score,
            self.score_squared,
            self.label_times_score,
            self.loss,
            self.loss_squared,
            self.variety,
            self.expected_variety,
            self.constant_loss,
        ]
    }

    pub fn from_array(sums: [f64; 12]) -> TaskSums {
        TaskSums {
            weight: sums[0],
            weight_squared: sums[1],
            label: sums[2],
            label_squared: sums[3],
            score: sums[4],
            score_squared: sums[5],
            label_times_score: sums[6],
            loss: sums[7],
            loss_squared: sums[8],
            variety: sums[9],
            expected_variety: sums[10],
            constant_loss: sums[11],
        }
    }

    pub(crate) fn add(&mut self, weight: f64, label: f64, score: f64, loss: f64) {
        self.weight += weight;
        self.weight_squared += weight * weight;
        self.label += weight * label;
        self.label_squared += weight * label * label;
        self.score += weight * score;
        self.score_squared += weight * score * score;
        self.label_times_score += weight * label * score;
        self.loss += weight * loss;
        self.loss_squared += weight * loss * loss;
    }
}

impl FeatureCounts {
    pub fn to_array(self) -> [u32; 5] {
        [self.samples, self.nulls, self.ids, self.unseen, self.distinct]
    }

    pub fn from_array([samples, nulls, ids, unseen, distinct]: [u32; 5]) -> FeatureCounts {
        FeatureCounts { samples, nulls, ids, unseen, distinct }
    }
}

//! Keys that are no input, but nearly the name of an optional one.
//!
//! Other keys are ignored, so that a whole row of the training data will do. One of these would leave
//! its input null, and change the scores in silence.

use std::sync::{Arc, PoisonError, RwLock};

use ahash::{AHashMap, AHashSet};
use xdl_data::Input;
use xdl_spec::{Model, near_miss};

use crate::limits;

pub(crate) struct Misspellings {
    /// The optional inputs by their names, and again by that of the struct that holds them.
    names: Vec<(String, usize)>,
    /// Columns that the model reads in training only.
    targets: AHashSet<String>,
    /// Clients send the same keys again and again, and comparing names takes longer than scoring a row.
    judged: RwLock<AHashMap<String, Arc<[usize]>>>,
}

impl Misspellings {
    pub fn new(model: &Model, inputs: &[Input]) -> Misspellings {
        let mut names = Vec::new();
        for (at, input) in inputs.iter().enumerate().filter(|(_, input)| input.may_be_absent()) {
            names.push((input.name.clone(), at));
            if let Some((parent, _)) = input.name.split_once('.') {
                names.push((parent.to_owned(), at));
            }
        }
        let targets = model.tasks.iter().flat_map(|task| {
            [&task.label].into_iter().chain(&task.group_by).chain(&task.weight_column)
        });
        Misspellings { names, targets: targets.cloned().collect(), judged: RwLock::default() }
    }

    /// The optional inputs that a key which is no input may have been meant as. `new_keys` counts
    /// those of one request that had to be compared.
    pub fn meant_by(
        &self,
        key: &str,
        new_keys: &mut usize,
    ) -> Result<Option<Arc<[usize]>>, String> {
        if self.names.is_empty() || key.len() > limits::KEY_BYTES || self.targets.contains(key) {
            return Ok(None);
        }
        let some = |inputs: &Arc<[usize]>| (!inputs.is_empty()).then(|| inputs.clone());
        if let Some(inputs) = self.judged.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            return Ok(some(inputs));
        }
        *new_keys += 1;
        if *new_keys > limits::OTHER_KEYS {
            return Err(format!(
                "more than the limit of {} different keys are no input; leave them out",
                limits::OTHER_KEYS
            ));
        }
        let near = self.names.iter().filter(|(name, _)| near_miss(name, [key]).is_some());
        let inputs: Arc<[usize]> = near.map(|&(_, at)| at).collect();
        let mut judged = self.judged.write().unwrap_or_else(PoisonError::into_inner);
        if judged.len() >= 4 * limits::OTHER_KEYS {
            judged.clear();
        }
        judged.insert(key.to_owned(), inputs.clone());
        Ok(some(&inputs))
    }
}

pub(crate) fn message(key: &str, input: &str) -> String {
    xdl_data::BadRequest::misspelt(key, input).0
}

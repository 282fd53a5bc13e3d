//! What the label's column holds, and so what the task is.

use arrow_array::RecordBatch;
use xdl_data::RawColumn;
use xdl_spec::{Classes, LabelSet};

use super::profile::Profile;
use super::signal::{Label, Loss};
use crate::Error;

/// Whole labels from 0 to below this are classes.
const MOST_CLASSES: f64 = 100.0;
/// The square of a larger error is more than a 32-bit float holds.
const LARGEST_LABEL: f64 = 1e18;

fn has_both_classes(labels: &[Option<f64>]) -> bool {
    let mut present = labels.iter().flatten();
    present.next().is_some_and(|first| present.any(|label| label != first))
}

/// What `--positive` may mean, the likeliest first: `<30` may be a string, and `4,5` two values.
fn readings(positive: &[String]) -> Vec<LabelSet> {
    let [only] = positive else { return vec![LabelSet::OneOf(positive.to_vec())] };
    let mut readings = vec![LabelSet::parse(only), LabelSet::OneOf(vec![only.trim().into()])];
    let items = only.trim().trim_matches(['[', ']']).split(',');
    let items = items.map(|item| item.trim().trim_matches(['\'', '"']).to_owned());
    readings.push(LabelSet::OneOf(items.collect()));
    readings
}

/// A label's column in the sample.
struct LabelColumn<'a> {
    profile: &'a Profile,
    raw: RawColumn,
}

impl LabelColumn<'_> {
    fn wrong(&self, what: impl std::fmt::Display, help: &str) -> Error {
        Error::input(format!("--label: \"{}\" {what}", self.profile.name), help)
    }

    fn label(&self, loss: Loss, classes: Classes, values: &[Option<f64>]) -> Label {
        let present = || values.iter().flatten();
        let mean = present().sum::<f64>() / present().count() as f64;
        let is_high = values.iter().map(|value| value.map(|value| value > mean)).collect();
        let squares: f64 = present().map(|value| (value - mean).powi(2)).sum();
        let deviation = (squares / present().count() as f64).sqrt();
        Label { column: self.profile.name.clone(), loss, classes, mean, deviation, is_high }
    }

    fn with_positive(&self, positive: &[String]) -> Result<Label, Error> {
        let mut complaint = None;
        for set in readings(positive) {
            let classes = Classes { positive: Some(set.clone()), negative: None };
            let why = match self.raw.labels(&classes) {
                Ok(labels) if has_both_classes(&labels) => {
                    return Ok(self.label(Loss::Logistic, classes, &labels));
                }
                Ok(labels) if labels.contains(&Some(1.0)) => format!("{set} matches every row"),
                Ok(_) => format!("{set} matches no row"),
                Err(bad) => bad.message,
            };
            complaint = complaint.or(Some(why));
        }
        let message = format!(
            "--positive: {}; \"{}\" holds {}",
            complaint.unwrap_or_default(),
            self.profile.name,
            self.raw.labels_seen()
        );
        Err(Error::input(message, "name some of those values, or compare numbers, as in '>=4'"))
    }

    fn by_itself(&self) -> Result<Label, Error> {
        let own = self.profile;
        let seen = self.raw.labels_seen();
        let too_few = || {
            let help =
                "for a log of positives only, add negatives with `xdl sequences --negatives 4`";
            self.wrong("has fewer than two different values", help)
        };
        if own.distinct < 2 {
            return Err(too_few());
        }
        for classes in [Classes::default(), Classes::signed()] {
            match self.raw.labels(&classes) {
                Ok(labels) if has_both_classes(&labels) => {
                    return Ok(self.label(Loss::Logistic, classes, &labels));
                }
                Ok(_) => return Err(too_few()),
                Err(_) => {}
            }
        }
        if own.distinct == 2 {
            let help = "say which is the positive with --positive VALUE";
            return Err(self.wrong(format!("holds {seen}"), help));
        }
        let Some(numbers) = self.raw.numbers() else {
            let help = "name the positive ones with --positive VALUE, which may be repeated; to predict each class, number the classes from 0";
            return Err(self.wrong(format!("holds the names of classes: {seen}"), help));
        };
        let present = || numbers.iter().flatten().copied();
        let least = present().fold(f64::INFINITY, f64::min);
        let most = present().fold(f64::NEG_INFINITY, f64::max);
        let are_whole = present().all(|number| number.fract() == 0.0);
        if are_whole && (least, most) == (-1.0, 1.0) {
            let help = "if -1 means unknown, write null in its place; if 1 is the only positive, pass --positive 1";
            return Err(self.wrong("holds -1, 0 and 1", help));
        } else if least.abs().max(most.abs()) > LARGEST_LABEL {
            let help = "scale the labels down, or make two classes of them, as in --positive '>0'";
            return Err(self.wrong(format!("reaches from {least:e} to {most:e}"), help));
        }
        let are_classes = least == 0.0
            && most < MOST_CLASSES
            && most + 1.0 == own.distinct as f64
            && are_whole
            && !own.says(&["rating", "star", "score", "count"]);
        let loss = if are_classes { Loss::Softmax(own.distinct) } else { Loss::Mse };
        Ok(self.label(loss, Classes::default(), &numbers))
    }
}

impl Label {
    /// `positive` has what each `--positive` says.
    pub fn new(rows: &RecordBatch, name: &str, positive: &[String]) -> Result<Label, Error> {
        let column =
            LabelColumn { profile: &Profile::new(rows, name), raw: RawColumn::of(rows, name)? };
        if column.raw.is_list() || column.profile.is_text_list {
            Err(column.wrong("holds lists", "name a column with one value in each row"))
        } else if positive.is_empty() {
            column.by_itself()
        } else {
            column.with_positive(positive)
        }
    }
}

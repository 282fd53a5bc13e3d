//! What each column is for, or why it is of no use.

use ahash::{AHashMap, AHashSet};
use xdl_data::{Form, RawColumn, ValueType};
use xdl_spec::HISTORY_PREFIX;

use super::clock::is_time;
use super::index::why_index;
use super::numbers::spread_values;
use super::options::Init;
use super::profile::Profile;
use super::signal::Label;
use super::words::*;
use crate::Error;
use crate::error::find_column;

/// No honest column ranks the rows this well alone.
const LEAKING_AUC: f64 = 0.98;
/// With fewer values, nothing shows that they are all different by design.
const LEAST_EVIDENCE: usize = 100;
const BUCKETS: usize = 16;
const MOST_LISTED_AMOUNTS: usize = 256;
const LARGEST_WEIGHT: f64 = 1e6;
/// In AUC, beyond what chance gives.
const LEAST_TREND: f64 = 0.005;
const LEAST_REPEATS: usize = 10;
const WIDEST_VECTOR: usize = 1 << 14;
/// Numbers are scaled in 32-bit floats, which reach from about 1e-38 to 1e38.
const LARGEST_NUMBER: f64 = 1e30;
pub(super) const WHY_NO_TIME: &str =
    "it is a time, and later rows would lie outside all that was trained on";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Id,
    /// Several ids, with the column of their weights.
    Bag(Option<usize>),
    /// Earlier values of that column.
    History(usize),
    /// One number, or a fixed number of them.
    Numbers,
    /// The weights of a bag's ids.
    Weights,
    /// The weights of the rows, in the loss and the metrics.
    SampleWeights,
    /// A time that the model reads only as the time since then.
    Moment,
    LeftOut(String),
}

/// The columns that `--keep` and `--drop` name.
pub(super) struct Choices {
    pub keep: Vec<String>,
    pub drop: Vec<String>,
}

impl Choices {
    /// Finds each of them among `names`.
    pub fn new(names: &[String], init: &Init) -> Result<Choices, Error> {
        let find = |wanted: &[String], flag: &str| -> Result<Vec<String>, Error> {
            wanted.iter().map(|name| find_column(names, name, flag).cloned()).collect()
        };
        Ok(Choices { keep: find(&init.keep, "--keep")?, drop: find(&init.drop, "--drop")? })
    }
}

fn telling_absence(own: &Profile, label: &Label) -> Option<String> {
    let keys = own.keys();
    let auc = label.auc(
        own.spans.iter().map(|span| f64::from(keys[span.clone()].iter().any(Option::is_some))),
    );
    (auc >= LEAKING_AUC).then(|| {
        format!("it looks like a copy of the label: whether it is empty has an AUC of {auc:.3}")
    })
}

fn leak(own: &Profile, label: &Label) -> Option<String> {
    let is_flag = own.ids.iter().flatten().flatten().all(|id| *id <= 1) && own.ids.is_some();
    let by_order = own
        .numbers
        .as_ref()
        .map_or(0.0, |numbers| label.auc(numbers.iter().map(|number| number.unwrap_or(f64::MIN))));
    let is_named_id = own.says(IDS) || own.says(THINGS);
    let by_value =
        if own.distinct <= 20 && !is_named_id { label.auc_of_keys(&own.keys()) } else { 0.0 };
    let is_reaction = (is_flag && own.says(REACTIONS))
        || (own.says(ATTENTION) && own.says(&["time", "ms", "seconds", "duration"]));
    if by_order.max(by_value) >= LEAKING_AUC && !(is_named_id && own.distinct > 20) {
        Some(format!(
            "it looks like a copy of the label: alone it has an AUC of {:.3}",
            by_order.max(by_value)
        ))
    } else if is_flag && label.follows_from(&own.keys()) {
        Some("it looks like another label: wherever it is 1, so is the label".into())
    } else {
        (is_reaction && !own.says(EARLIER)).then(|| {
            "by its name it is known only after the event, and would leak the label".into()
        })
    }
}

pub(super) fn why_leak(own: &Profile, label: &Label) -> Option<String> {
    telling_absence(own, label).or_else(|| leak(own, label))
}

/// Whether its ids come in bursts, and those of the last rows are new.
fn is_passing(own: &Profile) -> bool {
    let Some(ids) = &own.ids else { return false };
    if own.distinct < LEAST_EVIDENCE || 2 * own.distinct >= own.present {
        return false;
    }
    let (early, late) = ids.split_at(ids.len() * 9 / 10);
    let known: AHashSet<_> = early.iter().flatten().collect();
    let late: AHashSet<_> = late.iter().flatten().collect();
    own.says(PASSING) && 20 * late.intersection(&known).count() < late.len()
}

/// Why a column with one value for each row should not be used, although it could be.
fn doubt(own: &Profile, label: &Label, is_all_rows: bool) -> Option<String> {
    // A small sample of a large log may well have no user twice.
    let may_repeat = !is_all_rows && (own.says(THINGS) || own.says(USERS));
    let is_unique = own.ids.is_some()
        && own.present >= LEAST_EVIDENCE
        && own.distinct as f64 >= 0.995 * own.present as f64;
    if is_time(own) {
        Some(WHY_NO_TIME.into())
    } else if let Some(why) = why_index(own) {
        Some(why.into())
    } else if own.mean_words >= 3.0 && own.distinct > 50 {
        Some(format!("it looks like free text, with {:.0} words in a value", own.mean_words))
    } else if is_unique && !may_repeat && (own.numbers.is_none() || !own.says(AMOUNTS)) {
        Some("it looks like a row id: hardly a value comes twice".into())
    } else if is_passing(own) {
        Some("it looks like the id of a session or an order: its values do not come back in later rows".into())
    } else {
        leak(own, label)
    }
}

/// For whole numbers: whether they name things. If the name does not say, the label may.
fn is_id(own: &Profile, label: &Label) -> bool {
    let sorted = own.sorted();
    if sorted.is_empty()
        || own.says(IDS) && !own.says(AMOUNTS)
        || own.words.last().is_some_and(|last| last == "id")
        || sorted[sorted.len() / 2].abs() > 1e9
    {
        return true;
    } else if own.says(AMOUNTS) || own.distinct <= 2 {
        return false;
    }
    if own.words.last().is_some_and(|last| THINGS.contains(&last.as_str())) {
        return true;
    }
    let bounds = spread_values(&sorted, BUCKETS);
    let bucket = |number: &Option<f64>| {
        number.map(|number| bounds.partition_point(|bound| *bound <= number) as u64)
    };
    let buckets: Vec<_> = own.numbers.iter().flatten().map(bucket).collect();
    let by_value = label.auc_of_keys(&own.keys());
    let by_range = label.auc_of_keys(&buckets);
    // A user's id says nothing alone where each event has its drawn negatives. As a number it would be lost.
    let has_trend = by_range > 0.5 + LEAST_TREND + 1.0 / (own.present as f64).sqrt();
    if !has_trend && (own.says(THINGS) || own.present >= LEAST_REPEATS * own.distinct) {
        return true;
    }
    // An amount's exact values may well say more than its ranges do, as with the sums that a law
    // names. But the next amount may be one more, and as an id it would then say nothing.
    let is_ordered = by_range - 0.5 >= (by_value - 0.5) / 2.0;
    if is_ordered && is_spread_like_an_amount(own, &sorted) {
        return false;
    }
    own.distinct <= BUCKETS || by_value > by_range + 0.005
}

/// Codes are counted up, and leave few gaps. Amounts leave many, and are few or are often zero.
fn is_spread_like_an_amount(own: &Profile, sorted: &[f64]) -> bool {
    let range = sorted[sorted.len() - 1] - sorted[0] + 1.0;
    let zeros = sorted.iter().filter(|value| **value == 0.0).count();
    let has_gaps = range > 3.0 * own.distinct as f64;
    has_gaps && (own.distinct <= MOST_LISTED_AMOUNTS || 5 * zeros > sorted.len())
}

/// Whether it holds ids as floats that are too large to have kept their last digits.
fn has_rounded_ids(own: &Profile) -> bool {
    let is_float = matches!(own.kind, Some(ValueType::Float32 | ValueType::Float64));
    if !is_float || own.ids.is_some() {
        return false;
    }
    let sorted = own.sorted();
    let is_named = own.says(IDS) || own.says(THINGS) || own.says(HISTORIES);
    let is_named =
        own.words.last().is_some_and(|last| last == "id") || (is_named && !own.says(AMOUNTS));
    let is_hash = |number: &f64| (2f64.powi(53)..=2f64.powi(64)).contains(&number.abs());
    let are_hashes = 2 * sorted.iter().filter(|own| is_hash(own)).count() > sorted.len();
    sorted.iter().all(|number| number.fract() == 0.0)
        && sorted.iter().any(|number| number.abs() >= 2f64.powi(24))
        && (is_named || (are_hashes && !own.says(AMOUNTS)))
}

fn why_no_numbers(own: &Profile) -> Option<String> {
    let sorted = own.sorted();
    let least = *sorted.first()?;
    let most = *sorted.last()?;
    let spread = most - least;
    if own.flaw_as_numbers.is_some() {
        own.flaw_as_numbers.clone()
    } else if least.abs().max(most.abs()) > LARGEST_NUMBER
        || (spread > 0.0 && spread < 1.0 / LARGEST_NUMBER)
    {
        Some(format!("it reaches from {least:e} to {most:e}, which 32-bit floats cannot scale"))
    } else {
        let is_wide = own.spans.iter().any(|span| span.len() > WIDEST_VECTOR);
        is_wide.then(|| format!("it holds over {WIDEST_VECTOR} numbers in a row"))
    }
}

fn alone(own: &Profile, label: &Label) -> Role {
    match by_values(own, label) {
        Role::Numbers => why_no_numbers(own).map_or(Role::Numbers, Role::LeftOut),
        role => role,
    }
}

fn by_values(own: &Profile, label: &Label) -> Role {
    let is_float = matches!(own.kind, Some(ValueType::Float32 | ValueType::Float64));
    let is_text = matches!(own.kind, Some(ValueType::String | ValueType::Binary));
    let mut lengths = own.spans.iter().map(ExactSizeIterator::len).filter(|length| *length > 0);
    let is_fixed = lengths.next().is_some_and(|first| lengths.all(|length| length == first));
    let is_finite = own
        .numbers
        .as_ref()
        .is_some_and(|numbers| numbers.iter().flatten().all(|number| number.is_finite()));
    let is_small = || {
        own.ids.iter().flatten().flatten().all(|id| *id < 256)
            && own.spans.iter().any(|span| span.len() >= 64)
    };
    match (own.form, own.ids.is_some()) {
        (Form::Single, true) if is_text || !is_finite || is_id(own, label) => Role::Id,
        (Form::List, true)
            if is_fixed
                && is_finite
                && !is_text
                && !own.padding.as_ref().is_some_and(|padding| padding.is_clear)
                && (is_float || is_small())
                && !own.says(HISTORIES)
                && !own.says(IDS) =>
        {
            Role::Numbers
        }
        (Form::List | Form::Map, true) => Role::Bag(None),
        (Form::Single, _) | (Form::List, false) if is_finite && is_fixed => Role::Numbers,
        _ if is_fixed => {
            Role::LeftOut("it holds an infinity, or values that are neither ids nor numbers".into())
        }
        _ => Role::LeftOut("it holds lists of numbers that differ in length".into()),
    }
}

/// The id column that a list holds earlier values of: by its name, or else by its values.
fn target(list: &Profile, profiles: &[Profile], roles: &[Role], label: &Label) -> Option<usize> {
    let singles = || (0..profiles.len()).filter(|&at| roles[at] == Role::Id);
    // The history of a rating is none of items, although both hold small numbers.
    if let Some(name) = list.name.strip_prefix(HISTORY_PREFIX)
        && (name == label.column || profiles.iter().any(|own| own.name == name))
    {
        return singles().find(|&at| profiles[at].name == name);
    }
    let shared = |at: usize| {
        let known: AHashSet<_> = profiles[at].ids.iter().flatten().flatten().collect();
        let own = list.ids.iter().flatten().flatten();
        own.filter(|id| known.contains(id)).count() as f64 / list.present as f64
    };
    let is_named = |at: &usize| {
        let mut words = profiles[*at].words.iter().filter(|word| *word != "id").peekable();
        words.peek().is_some() && words.all(|word| list.says(&[word]))
    };
    // A few values, or integers, overlap by chance; and `genres` beside `genre` is no history.
    let is_large = |at: usize| profiles[at].distinct >= LEAST_EVIDENCE;
    let is_telling = |at: &usize| {
        !profiles[*at].says(USERS)
            && (list.says(HISTORIES) || (is_large(*at) && profiles[*at].numbers.is_none()))
    };
    let best = |fits: &dyn Fn(&usize) -> bool, least: f64| {
        let scored =
            singles().filter(fits).map(|at| (shared(at), at)).filter(|(share, _)| *share >= least);
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, at)| at)
    };
    let is_named_history = |at: &usize| {
        is_named(at) && (list.says(HISTORIES) || (is_large(*at) && !profiles[*at].says(USERS)))
    };
    best(&is_named_history, 0.1).or_else(|| best(&is_telling, 0.6))
}

/// Training refuses an optional column that a file has under another spelling and does not read.
fn leave_out_misspelt(profiles: &[Profile], roles: &mut [Role]) {
    let left_out =
        profiles.iter().zip(&*roles).filter(|(_, role)| matches!(role, Role::LeftOut(_)));
    let unread: AHashMap<_, _> = left_out.map(|(own, _)| (letters(&own.name), &own.name)).collect();
    for (own, role) in profiles.iter().zip(roles).filter(|(own, _)| own.is_optional) {
        if let Some(other) = unread.get(&letters(&own.name))
            && !matches!(role, Role::LeftOut(_))
        {
            *role = Role::LeftOut(format!(
                "some files lack it and have {other:?}; give it one spelling"
            ));
        }
    }
}

/// As scikit-learn and `xdl convert` name it.
fn is_sample_weight(own: &Profile) -> bool {
    let is_weight = |weight: &f64| (0.0..=LARGEST_WEIGHT).contains(weight);
    own.name == "sample_weight"
        && !own.is_optional
        && own.flaw_as_numbers.is_none()
        && own.numbers.is_some()
        && own.sorted().iter().all(is_weight)
}

/// Whether training could read the column in this role.
fn suits(own: &Profile, role: &Role) -> bool {
    let is_finite =
        |numbers: &Vec<Option<f64>>| numbers.iter().flatten().all(|own| own.is_finite());
    match role {
        Role::Id => own.form == Form::Single && own.ids.is_some(),
        Role::Numbers => {
            let has_numbers = own.numbers.as_ref().is_some_and(is_finite);
            own.form == Form::Single && has_numbers && why_no_numbers(own).is_none()
        }
        _ => true,
    }
}

/// `known` has the roles that need no guess, and `is_all_rows` says that the sample is the whole data.
pub(super) fn assign(
    profiles: &[Profile],
    label: &Label,
    choices: &Choices,
    known: &AHashMap<String, Role>,
    is_all_rows: bool,
) -> Vec<Role> {
    let Choices { keep, drop } = choices;
    let has_history = |own: &Profile| {
        profiles.iter().any(|other| other.name.strip_prefix(HISTORY_PREFIX) == Some(&own.name))
    };
    let role = |own: &Profile| {
        let is_doubted = own.form == Form::Single && !keep.contains(&own.name);
        match own.distinct {
            _ if drop.contains(&own.name) => Role::LeftOut("--drop names it".into()),
            _ if let Some(flaw) = &own.flaw => Role::LeftOut(flaw.clone()),
            _ if known.get(&own.name) == Some(&Role::Moment) => Role::Moment,
            _ if is_doubted && is_sample_weight(own) => Role::SampleWeights,
            0 if known.contains_key(&own.name) => Role::LeftOut("it is null in every row".into()),
            0 => Role::LeftOut("it has no values that can be read".into()),
            1 if is_doubted && own.present == own.spans.len() => {
                Role::LeftOut("it is the same in every row".into())
            }
            _ if let Some(role) = known.get(&own.name).filter(|role| suits(own, role)) => role.clone(),
            _ if !keep.contains(&own.name)
                && let Some(why) = telling_absence(own, label) =>
            {
                Role::LeftOut(why)
            }
            _ if !keep.contains(&own.name) && own.name.starts_with(HISTORY_PREFIX) && is_time(own) => {
                Role::LeftOut("it holds times".into())
            }
            _ if !keep.contains(&own.name) && !is_time(own) && has_rounded_ids(own) => Role::LeftOut(
                "it holds ids as floats, which have lost their last digits; write them as integers (pandas: `astype(\"Int64\")` before any null comes in)".into(),
            ),
            _ if !is_time(own)
                && has_history(own)
                && own.ids.is_some()
                && own.form == Form::Single
                && leak(own, label).is_none() =>
            {
                Role::Id
            }
            _ if is_doubted && let Some(why) = doubt(own, label, is_all_rows) => Role::LeftOut(why),
            _ => alone(own, label),
        }
    };
    let mut roles: Vec<_> = profiles.iter().map(role).collect();
    leave_out_misspelt(profiles, &mut roles);
    for (at, list) in profiles.iter().enumerate().filter(|(_, own)| own.form == Form::List) {
        if roles[at] != Role::Bag(None) {
            continue;
        }
        let stem = list.name.trim_end_matches("_ids").trim_end_matches('s');
        let is_weights = |other: &Profile| {
            let ending = other
                .name
                .strip_prefix(&list.name)
                .or(other.name.strip_prefix(stem))
                .map(|rest| rest.trim_end_matches('s'));
            let is_aligned =
                other.form == Form::List && other.numbers.is_some() && other.lines_up_with(list);
            matches!(ending, Some("_weight" | "_score" | "_value"))
                && is_aligned
                && other.flaw.is_none()
                && (list.is_optional || !other.is_optional)
                && other.sorted().iter().all(|weight| weight.abs() < RawColumn::TOO_HEAVY)
                && !drop.contains(&other.name)
        };
        if let Some(weights) = profiles.iter().position(is_weights) {
            roles[at] = Role::Bag(Some(weights));
            roles[weights] = Role::Weights;
        } else if let Some(target) = target(list, profiles, &roles, label) {
            roles[at] = Role::History(target);
        }
    }
    roles
}

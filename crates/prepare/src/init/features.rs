//! The entries for the columns that are used.

use std::ops::Range;

use xdl_data::Form;

use super::numbers::{Curve, scaling, spread_values};
use super::profile::Profile;
use super::roles::Role;
use super::signal::Label;
use super::text::{entry, numbers, quoted, rounded};

/// A bag of ids keeps at most this many in a row.
pub(super) const LONGEST_BAG: usize = 10_000;
const LONGEST_HISTORY: usize = 100;
/// Past this, a row's weights are scaled to a length of 1.
const LARGE_WEIGHT: f64 = 10.0;
/// So many numbered columns in a row become one entry.
const LEAST_GROUP: usize = 3;
/// Each is a layer. They go to the numbers that say most of the label, and the others are scaled.
const MOST_CURVES: usize = 128;
/// A number takes part in a cross by this many ranges.
const CROSSED_RANGES: usize = 8;
const LAYER_NAMES: [&str; 9] =
    ["logit", "deep", "top", "pairs", "linear", "cross", "bottom", "interest", "history"];

/// `C7` is "C" and 7.
fn numbered(name: &str) -> Option<(&str, u32)> {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let number: u32 = name[stem.len()..].parse().ok()?;
    (format!("{stem}{number}") == name && !stem.contains('{')).then_some((stem, number))
}

/// Names of entries, each given once.
#[derive(Clone, Default)]
pub(super) struct UniqueNames(ahash::AHashSet<String>);

impl UniqueNames {
    /// For a feature or a layer.
    pub fn take(&mut self, wanted: &str) -> String {
        let is_layer = |name: &str| {
            let mut endings = LAYER_NAMES.iter().filter_map(|layer| name.strip_prefix(layer));
            endings.any(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()))
        };
        self.take_unless(wanted, is_layer)
    }

    pub fn take_unless(&mut self, wanted: &str, is_reserved: impl Fn(&str) -> bool) -> String {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let mut name: String = wanted.chars().map(plain).take(100).collect();
        while name.is_empty() || is_reserved(&name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

/// The columns that an entry reads.
#[derive(Clone)]
pub(super) struct FeatureInput {
    /// A column, or a pattern for a group of `count`.
    pub column: String,
    pub count: usize,
    /// What else says how to read them.
    pub keys: Vec<String>,
    pub is_optional: bool,
}

impl FeatureInput {
    pub fn entry(&self, name: &str, keys: &[String]) -> String {
        let mut all = Vec::new();
        if self.count > 1 {
            all.push(format!("columns = [{}]", quoted(&self.column)));
        } else if self.column != name {
            all.push(format!("column = {}", quoted(&self.column)));
        }
        if self.is_optional {
            all.push("optional = true".into());
        }
        entry(name, &[&all, &self.keys, keys].concat())
    }
}

pub(super) struct Ids {
    pub name: String,
    pub input: FeatureInput,
    pub kind: IdsKind,
    /// The distinct ids of the sample, in the column that has most.
    pub distinct: usize,
    /// The mean number of ids in a row.
    pub length: f64,
}

pub(super) enum IdsKind {
    Single,
    /// With its `pool`, unless that is the sum.
    Bag(Option<&'static str>),
    /// Earlier values of the feature `target`. Those of one `line` go position by position.
    History {
        target: String,
        line: usize,
    },
}

pub(super) struct Number {
    pub name: String,
    pub entry: String,
    /// The name of its embedding's layer, and its boundaries.
    pub curve: Option<(String, Vec<f64>)>,
    /// A sparse feature for its ranges, which is written only if it is crossed.
    pub ranges: Option<(String, FeatureInput)>,
}

#[derive(Default)]
pub(super) struct Features {
    pub ids: Vec<Ids>,
    pub numbers: Vec<Number>,
    pub names: UniqueNames,
}

fn curves(profiles: &[Profile], roles: &[Role], label: &Label) -> Vec<Option<Curve>> {
    let bends = |&at: &usize| {
        roles[at] == Role::Numbers && profiles[at].form == Form::Single && profiles[at].distinct > 2
    };
    let mut chosen: Vec<usize> = (0..profiles.len()).filter(bends).collect();
    if chosen.len() > MOST_CURVES {
        chosen.sort_by_cached_key(|&at| {
            let values = profiles[at].numbers.iter().flatten();
            std::cmp::Reverse(label.auc(values.map(|value| value.unwrap_or(f64::MIN))).to_bits())
        });
        chosen.truncate(MOST_CURVES);
    }
    let curve = |at| chosen.contains(&at).then(|| Curve::new(&profiles[at], label)).flatten();
    (0..profiles.len()).map(curve).collect()
}

/// The used columns, with those that can share an entry together.
fn runs(profiles: &[Profile], roles: &[Role], curves: &[Option<Curve>]) -> Vec<Range<usize>> {
    let is_plain = |at: usize| {
        let is_single = profiles[at].form == Form::Single && !profiles[at].is_optional;
        is_single
            && matches!(roles[at], Role::Id | Role::Numbers)
            && curves[at].is_none()
            && !roles.contains(&Role::History(at))
    };
    let goes_on = |a: &usize, b: &usize| {
        let next =
            numbered(&profiles[*a].name).map(|(stem, number)| (stem, number.wrapping_add(1)));
        is_plain(*a)
            && is_plain(*b)
            && roles[*a] == roles[*b]
            && next.is_some()
            && next == numbered(&profiles[*b].name)
    };
    let places: Vec<_> = (0..profiles.len()).collect();
    let runs = places
        .chunk_by(goes_on)
        .flat_map(|run| run.chunks(if run.len() < LEAST_GROUP { 1 } else { run.len() }));
    runs.map(|run| run[0]..run[0] + run.len())
        .filter(|run| {
            !matches!(
                roles[run.start],
                Role::LeftOut(_) | Role::Weights | Role::SampleWeights | Role::Moment
            )
        })
        .collect()
}

fn feature_input(run: &[Profile], role: &Role) -> FeatureInput {
    let own = &run[0];
    let column = match numbered(&own.name) {
        Some((stem, first)) if run.len() > 1 => {
            format!("{stem}{{{first}..{}}}", first as usize + run.len() - 1)
        }
        _ => own.name.clone(),
    };
    let mut keys = Vec::new();
    if let Some(separator) = own.separator {
        keys.push(format!("separator = {}", quoted(separator)));
    }
    if *role != Role::Numbers {
        keys.extend(own.list_keys());
    }
    FeatureInput { column, count: run.len(), keys, is_optional: own.is_optional }
}

/// Adds what a bag needs to `input`, and returns its pooling.
fn bag(own: &Profile, weights: Option<&Profile>, input: &mut FeatureInput) -> Option<&'static str> {
    if own.spans.iter().any(|span| span.len() > LONGEST_BAG) {
        input.keys.push(format!("max_length = {LONGEST_BAG}"));
    }
    let Some(weights) = weights else {
        let unweighted = (own.form == Form::List).then_some("mean");
        return if own.largest_weight > LARGE_WEIGHT { Some("sqrtn") } else { unweighted };
    };
    input.keys.push(format!("weight_column = {}", quoted(&weights.name)));
    weights.sorted().iter().any(|weight| weight.abs() > LARGE_WEIGHT).then_some("sqrtn")
}

impl Features {
    pub fn new(profiles: &[Profile], roles: &[Role], label: &Label) -> Features {
        let mut curves = curves(profiles, roles, label);
        let runs = runs(profiles, roles, &curves);
        let mut all = Features::default();
        let mut names = vec![String::new(); profiles.len()];
        for run in &runs {
            let own = &profiles[run.start].name;
            let wanted = match numbered(own) {
                Some((stem, _)) if run.len() > 1 => stem,
                _ => own,
            };
            names[run.start] = all.names.take(wanted);
        }
        let mut lines: Vec<&Profile> = Vec::new();
        for run in runs {
            let own = &profiles[run.start];
            let role = &roles[run.start];
            let name = names[run.start].clone();
            let columns = &profiles[run.clone()];
            let mut input = feature_input(columns, role);
            let mut longest = usize::MAX;
            let kind = match *role {
                Role::Numbers => {
                    all.add_number(name, input, columns, curves[run.start].take());
                    continue;
                }
                Role::History(target) => {
                    longest = LONGEST_HISTORY;
                    input.keys.push(format!("max_length = {longest}"));
                    let line = lines.iter().position(|first| first.pairs_with(own));
                    let line = line.unwrap_or_else(|| {
                        lines.push(own);
                        lines.len() - 1
                    });
                    IdsKind::History { target: names[target].clone(), line }
                }
                Role::Bag(weights) => {
                    IdsKind::Bag(bag(own, weights.map(|at| &profiles[at]), &mut input))
                }
                _ => IdsKind::Single,
            };
            let ids: usize = own.spans.iter().map(|span| span.len().min(longest)).sum();
            let length = ids as f64 / own.spans.len() as f64 * columns.len() as f64;
            let distinct = columns.iter().map(|column| column.distinct).max().unwrap_or(0);
            all.ids.push(Ids { name, input, kind, distinct, length });
        }
        all
    }

    fn add_number(
        &mut self,
        name: String,
        mut input: FeatureInput,
        columns: &[Profile],
        curve: Option<Curve>,
    ) {
        let mut sorted: Vec<_> = columns.iter().flat_map(Profile::sorted).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let Some(Curve { keys, boundaries }) = curve else {
            let entry = input.entry(&name, &scaling(&sorted));
            return self.numbers.push(Number { name, entry, curve: None, ranges: None });
        };
        let entry = input.entry(&name, &keys);
        let curve = Some((self.names.take(&format!("{name}_curve")), boundaries));
        // Each range starts at a value that the data has, so the one after the least is far from it.
        let starts = spread_values(&sorted, CROSSED_RANGES);
        let mut starts: Vec<_> = starts[1..].iter().map(|&start| rounded(start, 6)).collect();
        starts.dedup();
        starts.truncate(CROSSED_RANGES - 1);
        input.keys.push(format!("boundaries = {}", numbers(&starts)));
        let ranges = Some((self.names.take(&format!("{name}_range")), input));
        self.numbers.push(Number { name, entry, curve, ranges });
    }

    pub fn has_histories(&self) -> bool {
        self.ids.iter().any(|own| matches!(own.kind, IdsKind::History { .. }))
    }
}

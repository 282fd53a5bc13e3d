//! The entries for the columns that are used.

use std::ops::Range;

use toml::Value;
use xdl_data::Form;

use super::profile::Profile;
use super::roles::{Role, quantiles, rounded};
use super::write::quoted;
use super::{Arch, LONGEST_BAG};

pub(super) const DIM: usize = 16;
const LONGEST_LIST: usize = 100;
/// Past this, a row's weights are scaled to a length of 1.
const LARGE_WEIGHT: f64 = 10.0;
/// So many numbered columns in a row become one entry.
const LEAST_GROUP: usize = 3;
const LAYER_NAMES: [&str; 8] =
    ["logit", "deep", "pairs", "linear", "cross", "bottom", "interest", "history"];

/// `C7` is "C" and 7.
fn numbered(name: &str) -> Option<(&str, u32)> {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let number: u32 = name[stem.len()..].parse().ok()?;
    (format!("{stem}{number}") == name && !stem.contains('{')).then_some((stem, number))
}

/// What brings a column's numbers near a mean of 0 and a deviation of 1.
fn scaling(sorted: &[f64]) -> Vec<String> {
    let moments = |values: &[f64]| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        (
            mean,
            (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64)
                .sqrt(),
        )
    };
    let logs: Vec<_> = sorted.iter().map(|value| value.abs().ln_1p().copysign(*value)).collect();
    let reach = |values: &[f64], (mean, deviation): (f64, f64)| {
        (values[values.len() - 1] - mean).max(mean - values[0]) / deviation
    };
    let (plain, logged) = (moments(sorted), moments(&logs));
    let has_tail = !plain.1.is_finite()
        || (reach(sorted, plain) > 5.0 && reach(&logs, logged) < 0.8 * reach(sorted, plain));
    let (mean, deviation) = if has_tail { logged } else { plain };
    let mut keys = Vec::from_iter(has_tail.then(|| "transform = \"log1p\"".to_owned()));
    // With one value, all that varies is whether it is there.
    let is_flat = deviation <= (1e-9 * mean.abs()).max(1e-36);
    if is_flat && mean.abs() > 2.0 {
        keys.push(format!("scale = {}", Value::from(rounded(1.0 / mean.abs(), 2))));
    } else if !is_flat && (!(0.01..=2.0).contains(&deviation) || mean.abs() > 2.0) {
        let scale = rounded(1.0 / deviation, 2);
        keys.push(format!(
            "scale = {}, offset = {}",
            Value::from(scale),
            Value::from((-mean * scale * 10.0).round() / 10.0 + 0.0)
        ));
        // A null is read as 0, which may be far from any value.
        keys.extend(
            (sorted[0] > 3.0 * plain.1 || mean.abs() > 10.0 * deviation)
                .then(|| format!("default = {}", Value::from(sorted[sorted.len() / 2]))),
        );
    }
    keys
}

/// The entries of `[sparse]` and `[dense]`, and their names by what layers can do with them.
#[derive(Default)]
pub(super) struct Features {
    pub sparse: Vec<String>,
    pub dense: Vec<String>,
    taken: Vec<String>,
    pub fields: Vec<String>,
    pub field_count: usize,
    pub numbers: Vec<String>,
    /// Those that line up: one's profile, the targets and the histories.
    pub histories: Vec<(usize, Vec<String>, Vec<String>)>,
}

impl Features {
    fn name(&mut self, wanted: &str) -> String {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let mut name: String = wanted.chars().map(plain).take(100).collect();
        while name.is_empty()
            || self.taken.contains(&name)
            || LAYER_NAMES.iter().any(|layer| {
                name.strip_prefix(layer)
                    .is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()))
            })
        {
            name.push('_');
        }
        self.taken.push(name.clone());
        name
    }

    pub fn new(profiles: &[Profile], roles: &[Role], arch: Arch) -> Features {
        let is_plain = |at: usize| {
            let is_single = profiles[at].form == Form::Single && !profiles[at].is_optional;
            is_single
                && matches!(roles[at], Role::Id | Role::Numbers)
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
        let runs: Vec<Range<usize>> = runs
            .map(|run| run[0]..run[0] + run.len())
            .filter(|run| !matches!(roles[run.start], Role::LeftOut(_) | Role::Weights))
            .collect();

        let (mut all, mut names) = (Features::default(), vec![String::new(); profiles.len()]);
        for run in &runs {
            let own = &profiles[run.start].name;
            names[run.start] = all.name(if run.len() > 1 {
                numbered(own).map_or("", |(stem, _)| stem)
            } else {
                own
            });
        }
        for run in runs {
            let (own, name) = (&profiles[run.start], names[run.start].clone());
            let source = |name: &str| {
                let column = match numbered(&own.name).filter(|_| run.len() > 1) {
                    Some((stem, first)) => Some(format!(
                        "columns = [{}]",
                        quoted(&format!("{stem}{{{first}..{}}}", first as usize + run.len() - 1))
                    )),
                    None => (name != own.name).then(|| format!("column = {}", quoted(&own.name))),
                };
                let separator =
                    own.separator.map(|separator| format!("separator = {}", quoted(separator)));
                column
                    .into_iter()
                    .chain(separator)
                    .chain(if roles[run.start] == Role::Numbers {
                        Vec::new()
                    } else {
                        own.list_keys()
                    })
                    .chain(own.is_optional.then(|| "optional = true".into()))
                    .collect::<Vec<_>>()
            };
            let entry = |name: &str, keys: Vec<String>| {
                format!("{name} = {{ {} }}", [source(name), keys].concat().join(", "))
                    .replace("{  }", "{}")
            };
            let (dim, cut) = (format!("dim = {DIM}"), format!("max_length = {LONGEST_LIST}"));
            let mut keys = match roles[run.start] {
                Role::Numbers => {
                    let mut sorted: Vec<_> =
                        profiles[run.clone()].iter().flat_map(Profile::sorted).collect();
                    sorted.sort_unstable_by(f64::total_cmp);
                    all.dense.push(entry(&name, scaling(&sorted)));
                    all.numbers.push(name.clone());
                    // A network bends a number only slowly; a row for each range does so at once.
                    let bounds = quantiles(&sorted, 12);
                    if own.form == Form::Single && own.distinct > 2 && bounds.len() > 1 {
                        let (ranges, bounds) = (
                            all.name(&format!("{name}_range")),
                            bounds.iter().map(|bound| {
                                Value::from(*bound).to_string().trim_end_matches(".0").to_owned()
                            }),
                        );
                        let bounds = bounds.map(|bound| {
                            if bound.len() > 15 && !bound.contains('.') {
                                bound + ".0"
                            } else {
                                bound
                            }
                        });
                        all.sparse.push(entry(
                            &ranges,
                            vec![
                                dim,
                                format!("boundaries = [{}]", bounds.collect::<Vec<_>>().join(", ")),
                            ],
                        ));
                        all.fields.push(ranges);
                        all.field_count += run.len();
                    }
                    continue;
                }
                Role::History(target) if arch == Arch::Din => {
                    all.sparse.push(entry(
                        &name,
                        vec![format!("share = {}, pool = \"none\"", quoted(&names[target])), cut],
                    ));
                    let at = all
                        .histories
                        .iter()
                        .position(|(other, ..)| profiles[*other].pairs_with(own))
                        .unwrap_or_else(|| {
                            all.histories.push((run.start, Vec::new(), Vec::new()));
                            all.histories.len() - 1
                        });
                    all.histories[at].1.push(names[target].clone());
                    all.histories[at].2.push(name);
                    continue;
                }
                Role::History(target) => {
                    vec![format!("share = {}, pool = \"sqrtn\"", quoted(&names[target])), cut]
                }
                Role::Bag(Some(weights))
                    if profiles[weights]
                        .sorted()
                        .iter()
                        .any(|weight| weight.abs() > LARGE_WEIGHT) =>
                {
                    vec![
                        dim,
                        format!(
                            "weight_column = {}, pool = \"sqrtn\"",
                            quoted(&profiles[weights].name)
                        ),
                    ]
                }
                Role::Bag(Some(weights)) => {
                    vec![dim, format!("weight_column = {}", quoted(&profiles[weights].name))]
                }
                Role::Bag(None) if own.largest_weight > LARGE_WEIGHT => {
                    vec![dim, "pool = \"sqrtn\"".into()]
                }
                Role::Bag(None) if own.form == Form::List => vec![dim, "pool = \"mean\"".into()],
                _ => vec![dim],
            };
            let is_long = own.spans.iter().any(|span| span.len() > LONGEST_BAG);
            if is_long && matches!(roles[run.start], Role::Bag(_)) {
                keys.push(format!("max_length = {LONGEST_BAG}"));
            }
            all.sparse.push(entry(&name, keys));
            all.fields.push(name);
            all.field_count += run.len();
        }
        all
    }
}

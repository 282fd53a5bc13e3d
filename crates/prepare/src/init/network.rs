//! The embeddings and the layers of each architecture.

use super::features::{Features, IdsKind};
use super::options::Arch;
use super::recipe::{MANY_IDS, Recipe};
use super::text::{list, numbers, quoted};
use super::wide::Wide;
use crate::Error;

/// With more fields, the sum of all pairs' products is mostly noise.
const MOST_PAIRED_FIELDS: usize = 12;
/// With more, a cross layer has a low rank.
const MOST_FULL_RANK_FIELDS: usize = 16;

/// The lines of `[sparse]` and `[layers]`, and the names that further layers may read.
#[derive(Default)]
pub(super) struct NetworkLines {
    pub sparse: Vec<String>,
    pub layers: Vec<String>,
    /// Embeddings of one width, and how many those are with each member of a group counted.
    fields: Vec<String>,
    field_count: usize,
    /// The fields that are embeddings of numbers.
    curves: Vec<String>,
    /// Vectors of any width.
    others: Vec<String>,
}

/// Whether the products of pairs of embeddings help: among few fields, some of which name things.
fn suits_pairs(features: &Features) -> bool {
    let ids = features.ids.iter().filter(|ids| !matches!(ids.kind, IdsKind::History { .. }));
    let curves = features.numbers.iter().filter(|number| number.curve.is_some()).count();
    let fields = ids.map(|ids| ids.input.count).sum::<usize>() + curves;
    (2..=MOST_PAIRED_FIELDS).contains(&fields)
        && features.ids.iter().any(|ids| ids.distinct >= MANY_IDS)
}

impl Arch {
    pub(super) fn suiting(features: &Features, outputs: usize) -> Arch {
        if features.has_histories() {
            Arch::Din
        } else if outputs == 1 && suits_pairs(features) {
            Arch::DeepFm
        } else {
            Arch::DeepCtr
        }
    }
}

impl NetworkLines {
    fn add(&mut self, name: &str, kind: &str, keys: String) -> String {
        self.layers.push(format!("{name} = {{ type = \"{kind}\", {keys} }}"));
        name.to_owned()
    }

    fn mlp(&mut self, name: &str, inputs: &[String], keys: &str) -> String {
        self.add(name, "mlp", format!("inputs = {}, {keys}", list(inputs)))
    }

    fn embed(&mut self, features: &Features, arch: Arch, dim: usize) {
        for ids in &features.ids {
            let is_sequence = arch == Arch::Din && matches!(ids.kind, IdsKind::History { .. });
            let keys = match &ids.kind {
                IdsKind::Single | IdsKind::Bag(None) => format!("dim = {dim}"),
                IdsKind::Bag(Some(pool)) => format!("dim = {dim}, pool = \"{pool}\""),
                IdsKind::History { target, .. } => {
                    let pool = if is_sequence { "none" } else { "sqrtn" };
                    format!("share = {}, pool = \"{pool}\"", quoted(target))
                }
            };
            self.sparse.push(ids.input.entry(&ids.name, &[keys]));
            if !is_sequence {
                self.fields.push(ids.name.clone());
                self.field_count += ids.input.count;
            }
        }
        for number in &features.numbers {
            let Some((name, boundaries)) = &number.curve else {
                self.others.push(number.name.clone());
                continue;
            };
            let keys = format!(
                "inputs = {}, dim = {dim}, boundaries = {}",
                list(&[&number.name]),
                numbers(boundaries)
            );
            self.add(name, "piecewise_linear", keys);
            self.curves.push(name.clone());
            self.fields.push(name.clone());
            self.field_count += 1;
        }
    }

    /// Attention over each line of histories, and their sum.
    fn attend(&mut self, features: &Features) {
        for wanted in 0.. {
            let mut query = Vec::new();
            let mut keys = Vec::new();
            for ids in &features.ids {
                if let IdsKind::History { target, line } = &ids.kind
                    && *line == wanted
                {
                    query.push(target);
                    keys.push(&ids.name);
                }
            }
            if keys.is_empty() {
                break;
            }
            let number = if wanted == 0 { String::new() } else { (wanted + 1).to_string() };
            let query = list(&query);
            let keys = list(&keys);
            let interest = self.add(
                &format!("interest{number}"),
                "din_attention",
                format!("query = {query}, keys = {keys}"),
            );
            let history = self.add(
                &format!("history{number}"),
                "pool",
                format!("inputs = {keys}, pool = \"sqrtn\""),
            );
            self.others.extend([interest, history]);
        }
    }

    /// What the last MLP reads.
    fn interact(&mut self, arch: Arch, recipe: &Recipe) -> Vec<String> {
        let mut inputs = [&self.fields[..], &self.others].concat();
        if arch == Arch::DcnV2 {
            let rank = if self.field_count > MOST_FULL_RANK_FIELDS { ", rank = 64" } else { "" };
            let cross = self.add(
                "cross",
                "cross_net",
                format!("inputs = {}, depth = 2{rank}", list(&inputs)),
            );
            inputs = vec![cross, self.mlp("deep", &inputs, &recipe.hidden)];
        } else if arch == Arch::Dlrm {
            let mut fields = self.fields.clone();
            let below = [&self.curves[..], &self.others].concat();
            inputs.clear();
            if !below.is_empty() {
                inputs.push(self.mlp("bottom", &below, &format!("units = [64, {}]", recipe.dim)));
                fields.insert(0, inputs[0].clone());
            }
            inputs.push(self.add(
                "pairs",
                "dot_interaction",
                format!("fields = {}", list(&fields)),
            ));
        }
        inputs
    }

    fn check(&self, features: &Features, arch: Arch, outputs: usize) -> Result<(), Error> {
        let has_bottom = arch == Arch::Dlrm && !features.numbers.is_empty();
        let (what, help) = match arch {
            Arch::DeepFm | Arch::Dlrm if self.field_count + usize::from(has_bottom) < 2 => {
                ("two or more id columns", "choose --arch deepctr")
            }
            Arch::DeepFm if outputs > 1 => ("a label that is not a class", "choose --arch dlrm"),
            Arch::Din if !features.has_histories() => (
                "a history: a list of another column's earlier values",
                "add one with `xdl sequences`, or choose --arch deepctr",
            ),
            _ => return Ok(()),
        };
        Err(Error::usage(format!("--arch {} needs {what}", arch.name()), help))
    }

    pub fn new(
        features: &Features,
        wide: &Wide,
        recipe: &Recipe,
        arch: Arch,
        outputs: usize,
    ) -> Result<NetworkLines, Error> {
        let mut network = NetworkLines::default();
        network.embed(features, arch, recipe.dim);
        network.check(features, arch, outputs)?;
        network.others.extend(wide.embeddings.iter().cloned());
        if arch == Arch::Din {
            network.attend(features);
        }
        let inputs = network.interact(arch, recipe);

        let mut terms = wide.weights.clone();
        if arch == Arch::DeepFm || (arch == Arch::Din && outputs == 1 && suits_pairs(features)) {
            terms.push(network.add("pairs", "fm", format!("fields = {}", list(&network.fields))));
        }
        if outputs == 1 && !network.curves.is_empty() {
            terms.push(network.mlp("linear", &network.curves.clone(), "output_units = 1"));
        }
        let output = format!("output_units = {outputs}");
        let (name, keys) = match arch {
            Arch::DcnV2 => ("top", output),
            _ => ("deep", format!("{}, {output}", recipe.hidden)),
        };
        if terms.is_empty() {
            network.mlp("logit", &inputs, &keys);
        } else {
            terms.insert(0, network.mlp(name, &inputs, &keys));
            network.add("logit", "sum", format!("inputs = {}", list(&terms)));
        }
        Ok(network)
    }
}

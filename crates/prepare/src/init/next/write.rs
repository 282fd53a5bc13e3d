//! The text of a next-item model.

use xdl_spec::Lookup;

use super::item_features::{ItemFeatures, ItemTable};
use super::measure::Survey;
use super::recipe::{Measurements, Recipe};
use super::source::Source;
use crate::Error;
use crate::init::derived::{DerivedLines, lookup_entry};
use crate::init::features::{FeatureInput, UniqueNames};
use crate::init::profile::Profile;
use crate::init::split::{HOLDOUT, LEAST_ROWS_TO_HOLD_OUT, paths};
use crate::init::text::{entry, list, number, quoted, sections, short};
use crate::init::write::parse;
use crate::latest_state::AS_OF;

const LAYER: &str = "states";
/// With this share of repeats, to leave out what a user has seen costs many hits.
const MANY_REPEATS: f64 = 0.1;
/// With this share, the metrics of the new items say too little to choose a checkpoint by.
const MOSTLY_REPEATS: f64 = 0.5;

pub(super) struct Analysis<'a> {
    pub source: &'a Source,
    /// The columns of the training rows, and of the table of items.
    pub names: &'a [String],
    pub item: &'a Profile,
    pub history: &'a Profile,
    /// The history's times, if the model reads them.
    pub times: Option<&'a Profile>,
    pub max_length: usize,
    pub table: Option<&'a ItemTable>,
    pub features: ItemFeatures<'a>,
    pub survey: Survey,
    pub recipe: Recipe,
}

/// The lines that name the features.
#[derive(Default)]
struct Network {
    sparse: Vec<String>,
    dense: Vec<String>,
    layers: Vec<String>,
    task: Vec<String>,
}

fn input(own: &Profile) -> FeatureInput {
    let mut keys = own.list_keys();
    keys.extend(own.separator.map(|separator| format!("separator = {}", quoted(separator))));
    FeatureInput { column: own.name.clone(), count: 1, keys, is_optional: false }
}

impl Analysis<'_> {
    fn title(&self) -> String {
        let Measurements { events, users, items, .. } = self.survey.measurements;
        let arch = self.recipe.arch.name();
        let item = quoted(&self.item.name);
        format!(
            "# {arch} for the next {item}, from {events} predicted events of {users} users and {items} items."
        )
    }

    fn opening(&self) -> Vec<String> {
        let usage = "# Train it with `xdl-train --model FILE`; `xdl recommend` then gives each user's best items.";
        let mut lines = vec![usage.to_owned()];
        lines.extend(self.table.map(|table| table.join.comment()));
        if self.survey.repeat_share >= MANY_REPEATS {
            let percent = 100.0 * self.survey.repeat_share;
            lines.push(format!(
                "# Users repeat items: {percent:.0}% of the rows have theirs in their history. What a user has seen is left out of"
            ));
            lines.push("# metrics and recommendations, so `keep_seen = true` in the task, or `xdl recommend --keep-seen`, may be wanted.".into());
        }
        lines
    }

    fn left_out(&self) -> Vec<String> {
        let line = |(name, why): &(String, String)| format!("#   {}: {why}", quoted(name));
        self.features.left_out.iter().map(line).collect()
    }

    fn validates(&self) -> bool {
        !self.source.sets.valid.is_empty()
            || self.survey.measurements.rows >= LEAST_ROWS_TO_HOLD_OUT
    }

    fn data(&self) -> Vec<String> {
        let sets = &self.source.sets;
        let rows = self.survey.measurements.rows;
        let mut lines = vec![format!("train = {}", paths(&sets.train))];
        if !sets.valid.is_empty() {
            lines.push(format!("eval = {}    # for early stopping", paths(&sets.valid)));
        } else if self.validates() {
            lines.push(format!("holdout = {HOLDOUT}    # of the rows, for early stopping"));
            lines.push(format!("holdout_parts = {}", (rows / 50).clamp(1, 1000)));
        } else {
            lines.push(format!("# {rows} rows are too few to hold some out"));
        }
        if !sets.test.is_empty() {
            lines.push(format!("test = {}    # scored once, at the end", paths(&sets.test)));
        }
        lines.push(format!(
            "batch_size = {}    # rows, which are whole sequences",
            self.recipe.batch_size
        ));
        lines
    }

    /// The lookup of all that each user has seen, if the latest state has that of this item.
    fn seen(&self) -> Option<Lookup> {
        let latest = self.source.latest.as_ref()?;
        let mut lookup =
            latest.seen.clone().filter(|_| latest.state.columns[0] == self.item.name)?;
        while lookup.value_columns().iter().any(|own| self.names.contains(&lookup.name_of(own))) {
            lookup.prefix.push_str("all_");
        }
        Some(lookup)
    }

    /// The lists that the model reads.
    fn histories(&self) -> Vec<String> {
        [self.history].into_iter().chain(self.times).map(|own| own.name.clone()).collect()
    }

    fn lookups(&self) -> DerivedLines {
        let mut lines = DerivedLines::default();
        if let Some(seen) = self.seen() {
            lines.joins.push("# All that each user has seen, also beyond the history.".into());
            lines.joins.push(lookup_entry(&seen.name, &seen, seen.columns.as_deref()));
        }
        let histories = self.histories();
        let lookups = self.source.latest.iter().flat_map(|latest| &latest.lookups);
        for lookup in
            lookups.filter(|own| histories.iter().all(|name| own.value_columns().contains(name)))
        {
            let lookup = Lookup { zero_if_absent: Vec::new(), ..lookup.clone() };
            // Another column may have the name of the state's own time.
            let listed = self.names.iter().any(|name| name == AS_OF).then_some(&histories[..]);
            lines.latest.push(lookup_entry(&lookup.name, &lookup, listed));
        }
        lines
    }

    fn network(&self) -> Network {
        let Recipe { arch, depth, heads, width, dropout, l2, .. } = self.recipe;
        let mut names = UniqueNames::default();
        let mut name_for = |column: &str| names.take_unless(column, |name| name == LAYER);
        let item = name_for(&self.item.name);
        let history = name_for(&self.history.name);
        let dim = [format!("dim = {width}")];
        let sequence = [
            format!("share = {}", quoted(&item)),
            "pool = \"none\"".into(),
            format!("max_length = {}", self.max_length),
        ];
        let mut network = Network::default();
        let penalised = [dim[0].clone(), format!("l2 = {}", short(l2))];
        network.sparse.push(input(self.item).entry(&item, &penalised));
        network.sparse.push(input(self.history).entry(&history, &sequence));
        let mut layer = vec![
            format!("type = {}", quoted(arch.name())),
            format!("inputs = {}", list(&[history])),
            format!("depth = {depth}"),
            format!("heads = {heads}"),
            format!("dropout = {}", number(dropout)),
        ];
        if let Some(times) = self.times {
            let name = name_for(&times.name);
            let keys = ["transform = \"gaps\"".into(), format!("shape = {}", self.max_length)];
            let input = FeatureInput { keys: Vec::new(), ..input(times) };
            network.dense.push(input.entry(&name, &keys));
            layer.push(format!("times = {}", quoted(&name)));
        }
        network.layers.push(entry(LAYER, &layer));

        network.task.push("loss = \"next_item\"".into());
        network.task.push(format!("query = {}", quoted(LAYER)));
        network.task.push(format!("candidate = {}", quoted(&item)));
        let mut features = Vec::new();
        for input in &self.features.used {
            let name = name_for(&input.column);
            network.sparse.push(input.entry(&name, &dim));
            features.push(name);
        }
        if !features.is_empty() {
            network.task.push(format!("item_features = {}", list(&features)));
        }
        network
    }

    /// The task's keys that name no feature.
    fn task(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(table) = self.table {
            let Lookup { files, key, .. } = &table.join.lookup;
            let keys = [format!("path = {}", paths(files)), format!("key = {}", quoted(&key[0]))];
            lines.push(entry("items", &keys));
        }
        lines.push(match self.recipe.negatives {
            Some(count) => format!("negatives = {count}"),
            None => "negatives = \"all\"    # the full softmax".into(),
        });
        if self.survey.measurements.are_events {
            lines.push("positions = \"last\"    # each event has a row; `xdl sequences` makes quicker ones".into());
        } else if self.source.made.is_none() {
            lines.push("positions = \"all\"    # no event is in two rows".into());
        }
        if self.recipe.skip > 0.0 {
            let comment = "# so often, a position learns the item after the next";
            lines.push(format!("skip = {}    {comment}", number(self.recipe.skip)));
        }
        if let Some((seen, time)) = self.seen().zip(self.source.time()) {
            let columns = seen.columns.iter().flatten().map(|own| seen.name_of(own));
            let pairs = ["items", "times", "before"].into_iter().zip(columns.chain([time.clone()]));
            let keys: Vec<_> =
                pairs.map(|(key, own)| format!("{key} = {}", quoted(&own))).collect();
            lines.push(entry("seen", &keys));
        }
        if let Some(column) = self.source.weight_column() {
            lines.push(format!(
                "weight_column = {}    # rows with 0 are not evaluated",
                quoted(column)
            ));
        }
        lines
    }

    fn schedule(&self) -> Vec<String> {
        let Recipe { epochs, eval_every, patience, batch_size, .. } = self.recipe;
        let mut lines = vec![format!("epochs = {epochs}")];
        if self.validates() && eval_every > 1 {
            let steps = eval_every * self.survey.measurements.rows.div_ceil(batch_size);
            lines.push(format!("eval_every_steps = {steps}    # each one ranks all items"));
        }
        if self.validates() && self.survey.repeat_share < MOSTLY_REPEATS {
            let keys = format!("metric = \"ndcg@10\", patience = {patience}");
            lines.push(format!("early_stopping = {{ {keys} }}    # the best checkpoint is kept"));
        }
        lines
    }

    pub fn model_file(&self) -> Result<String, Error> {
        let mut read = self.histories();
        read.push(self.item.name.clone());
        read.extend(self.source.weight_column().cloned());
        self.source.require(&read)?;

        let network = self.network();
        let adam = [
            "type = \"adam\"".into(),
            format!("lr = {}", short(self.recipe.learning_rate)),
            "schedule = { type = \"cosine\" }".into(),
        ];
        let optimizers = vec![entry("dense", &adam), entry("sparse", &adam)];
        let [lookups, _] = self.lookups().sections();
        let text = sections(&[
            (self.title(), self.opening()),
            ("# Left out (to use one all the same, pass --keep COLUMN):".into(), self.left_out()),
            ("[data]".into(), self.data()),
            lookups,
            ("[sparse]    # ids, each with a row of its own".into(), network.sparse),
            ("[dense]".into(), network.dense),
            ("[layers]".into(), network.layers),
            ("[tasks.next]".into(), [network.task, self.task()].concat()),
            ("[optimizer]".into(), optimizers),
            ("[train]".into(), self.schedule()),
        ]);
        parse(&text)?;
        if self.survey.repeat_share >= MANY_REPEATS {
            tracing::info!(
                "users repeat items; to count and recommend those too, see `keep_seen` in the file"
            );
        }
        Ok(text)
    }
}

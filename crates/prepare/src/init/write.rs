//! The model file's text.

use std::sync::Arc;

use xdl_kernels::Pool;
use xdl_spec::Model;

use super::derived::Derived;
use super::features::Features;
use super::joins::Join;
use super::network::NetworkLines;
use super::options::Arch;
use super::profile::Profile;
use super::recipe::Recipe;
use super::requests::request_line;
use super::roles::Role;
use super::signal::{Label, Loss};
use super::split::DataLines;
use super::text::{list, number, quoted, rounded, sections};
use super::trial::{self, TrialResult};
use super::wide::{Candidates, Wide};
use super::words::USERS;
use crate::Error;

/// What the sample has shown.
pub(super) struct Analysis<'a> {
    pub data: DataLines,
    pub rows: u64,
    pub sampled: usize,
    pub label: &'a Label,
    pub profiles: &'a [Profile],
    pub roles: &'a [Role],
    pub derived: &'a Derived,
}

/// It may be refused, such as for its size.
pub(super) fn parse(text: &str) -> Result<Model, Error> {
    Model::parse(text, "model.toml".as_ref(), &[]).map_err(|error| {
        let message = format!("the model would be refused: {}: {}", error.key, error.message);
        let is_of_table = error.key.starts_with("lookups.");
        Error::input(
            message,
            if is_of_table { "leave that --join out" } else { "leave columns out with --drop" },
        )
    })
}

impl Analysis<'_> {
    fn left_out(&self) -> Vec<String> {
        let reason = |(own, role): (&Profile, &Role)| match role {
            Role::LeftOut(why) => Some(format!("#   {}: {why}", quoted(&own.name))),
            _ => None,
        };
        self.profiles.iter().zip(self.roles).filter_map(reason).collect()
    }

    fn task(&self) -> (String, Vec<String>) {
        let Label { column, loss, classes, mean, deviation, .. } = self.label;
        let mut lines = vec![format!("label = {}", quoted(column))];
        lines.extend(classes.keys().iter().map(|(key, set)| format!("{key} = {set}")));
        match loss {
            Loss::Logistic => return ("[tasks.click]".into(), lines),
            Loss::Softmax(classes) => {
                lines.push(format!("loss = \"softmax\"    # of {classes} classes"))
            }
            Loss::Mse => lines.extend([
                "loss = \"mse\"    # for two classes, pass --positive".into(),
                format!("output_offset = {}    # the label's mean", number(rounded(*mean, 7))),
                format!(
                    "output_scale = {}    # its deviation",
                    number(rounded(deviation.max(1e-30), 2))
                ),
            ]),
        }
        ("[tasks.score]".into(), lines)
    }

    fn group_by(&self) -> Option<String> {
        let is_user = |(own, role): &(&Profile, &Role)| {
            **role == Role::Id
                && own.says(USERS)
                && own.distinct > 50
                && own.present > 2 * own.distinct
        };
        let (user, _) = self.profiles.iter().zip(self.roles).find(is_user)?;
        let has_gauc = self.label.loss == Loss::Logistic && !user.is_optional;
        has_gauc.then(|| format!("group_by = {}    # for gauc", quoted(&user.name)))
    }

    /// `None` where the model gets no wide part.
    fn try_wide(
        &self,
        features: &Features,
        pool: &Arc<Pool>,
    ) -> Result<Option<TrialResult>, Error> {
        if matches!(self.label.loss, Loss::Softmax(_)) {
            return Ok(None);
        }
        let Some(candidates) = Candidates::new(features) else { return Ok(None) };
        if !self.data.validates || candidates.names.is_empty() {
            return Ok(Some(TrialResult::default()));
        }
        let logit = format!("logit = {{ type = \"sum\", inputs = {} }}", list(&candidates.names));
        let mut parts = vec![
            (
                "[data]".into(),
                [std::slice::from_ref(&self.data.train), &self.data.valid, &self.data.test]
                    .concat(),
            ),
            ("[sparse]".into(), candidates.entries),
            ("[layers]".into(), vec![logit]),
            self.task(),
        ];
        let mut derived = self.derived.lines(&parse(&sections(&parts))?);
        derived.latest.clear();
        parts.extend(derived.sections());
        let model = parse(&sections(&parts))?;
        let ids: f64 = features.ids.iter().map(|ids| ids.length).sum();
        let trial = trial::Trial {
            model,
            only_crossed: candidates.histories,
            row_ids: ids as u64 + features.numbers.len() as u64,
            label_deviation: self.label.deviation,
        };
        trial.run(pool).map(Some)
    }

    pub fn model_file(&self, arch: Option<Arch>, pool: &Arc<Pool>) -> Result<String, Error> {
        let Analysis { data, label, .. } = self;
        let features = Features::new(self.profiles, self.roles, label);
        if features.ids.is_empty() && features.numbers.is_empty() {
            let message =
                format!("no column is left to learn from\n{}", self.left_out().join("\n"));
            return Err(Error::input(message.trim_end(), "name one with --keep"));
        }
        let outputs = if let Loss::Softmax(classes) = label.loss { classes } else { 1 };
        let arch = arch.unwrap_or(Arch::suiting(&features, outputs));
        let trial = self.try_wide(&features, pool)?;
        let untried = TrialResult::default();
        let recipe = Recipe::new(
            data.train_rows,
            self.sampled,
            &features,
            label,
            trial.as_ref().unwrap_or(&untried),
            self.derived.counters.has_strong_one(self.profiles, self.roles, label),
        );
        let wide = trial.map(|trial| Wide::new(&features, &trial, &recipe)).unwrap_or_default();
        let network = NetworkLines::new(&features, &wide, &recipe, arch, outputs)?;

        let title = format!(
            "# {} for {}, from {} of the data's {} rows.",
            arch.name(),
            quoted(&label.column),
            self.sampled,
            self.rows
        );
        let usage =
            "# Train it with `xdl-train --model FILE`; `xdl check --model FILE` shows its shapes.";
        let mut batching = vec![format!("batch_size = {}", recipe.batch_size)];
        batching.extend(request_line(self.profiles, self.roles, self.derived));
        let (task_head, mut task) = self.task();
        if let Some(line) = self.group_by() {
            task.push(line);
        }
        if let Some(at) = self.roles.iter().position(|role| *role == Role::SampleWeights) {
            task.push(format!("weight_column = {}", quoted(&self.profiles[at].name)));
        }
        let mut sparse = network.sparse;
        if !wide.entries.is_empty() {
            sparse.push("# The wide part: weights that are added to the logit.".into());
            sparse.extend(wide.entries);
        }
        let dense = features.numbers.iter().map(|number| number.entry.clone()).collect();
        let mut opening = vec![usage.to_owned()];
        opening.extend(self.derived.joins.iter().map(Join::comment));
        let head = [
            (title, opening),
            ("# Left out (to use one all the same, pass --keep COLUMN):".into(), self.left_out()),
            (
                "[data]".into(),
                [std::slice::from_ref(&data.train), &data.valid, &data.test, &batching].concat(),
            ),
        ];
        let body = [
            ("[sparse]    # ids, each with a row of its own".into(), sparse),
            (
                "[dense]    # numbers: a null is `default`; then transform, x * scale + offset"
                    .into(),
                dense,
            ),
            ("[tables]".into(), recipe.tables()),
            ("[layers]".into(), network.layers),
            (task_head, task),
            ("[optimizer]".into(), recipe.optimizers()),
            ("[train]".into(), recipe.schedule(data.validates, label)),
        ];
        let derived = self.derived.lines(&parse(&sections(&[&head[..], &body].concat()))?);
        let text = sections(&[&head[..], &derived.sections(), &body].concat());
        parse(&text)?;
        Ok(text)
    }
}

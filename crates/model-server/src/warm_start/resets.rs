//! `train.reset`: the stored weights that the user has given up, and those that still need naming.

use glob::Pattern;
use xdl_checkpoint::Checkpoint;
use xdl_spec::{Error, Model, nearest};

use super::axes::{Labelled, listed};
use super::meanings::MeaningChange;

pub(crate) struct Resets {
    globs: Vec<Pattern>,
    /// What is dropped although none names it, by the name that would do.
    pub lacking: Vec<String>,
}

/// A name stands for all that lie within it: `fields` for `fields.C1`, and `logit` for `logit.0.bias`.
fn matches(glob: &Pattern, name: &str) -> bool {
    std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0))
        .any(|name| glob.matches(name) || glob.as_str() == name)
}

/// The names of the tables and the parameters.
fn weight_names<'a>(old: &'a Model, stored: &'a [Labelled]) -> impl Iterator<Item = &'a String> {
    let tables = old.tables.iter().map(|table| &table.name);
    tables.chain(stored.iter().map(|(parameter, _)| &parameter.name))
}

impl Resets {
    /// Each glob must name something of the `old` model.
    pub fn new(
        model: &Model,
        old: &Model,
        stored: &[Labelled],
        origin: &Checkpoint,
    ) -> Result<Resets, Error> {
        let glob = |text: &String| {
            Pattern::new(text).map_err(|error| {
                model.error("train.reset", format!("\"{text}\" is not a glob: {}", error.msg))
            })
        };
        let globs: Vec<_> = model.train.reset.iter().map(glob).collect::<Result<_, _>>()?;
        let labels = stored.iter().flat_map(|(_, axes)| axes).flatten();
        let names = weight_names(old, stored).chain(labels.flat_map(|label| &label.names));
        let names: Vec<&str> = names.map(String::as_str).collect();
        let is_idle = |glob: &&Pattern| !names.iter().any(|name| matches(glob, name));
        let Some(idle) = globs.iter().find(is_idle) else {
            return Ok(Resets { globs, lacking: Vec::new() });
        };
        let spellings =
            names.iter().flat_map(|name| [*name].into_iter().chain(name.split('.').next()));
        let help = match nearest(idle.as_str(), spellings) {
            Some(near) => format!("did you mean \"{near}\"?"),
            None => "remove it".into(),
        };
        let message = format!("\"{idle}\" names no table, layer or feature of {}", origin.folder);
        Err(model.error("train.reset", message).help(help))
    }

    /// Refuses a glob that names only a feature of which nothing has changed.
    pub fn refuse_idle_features(
        &self,
        model: &Model,
        old: &Model,
        new: &[Labelled],
        stored: &[Labelled],
        shifts: &[MeaningChange],
    ) -> Result<(), Error> {
        if new.iter().map(|(_, axes)| axes).ne(stored.iter().map(|(_, axes)| axes)) {
            return Ok(());
        }
        let mut globs: Vec<&Pattern> = self.globs.iter().collect();
        globs.retain(|glob| !weight_names(old, stored).any(|name| matches(glob, name)));
        let dense = model.dense.iter().filter(|own| {
            old.dense.iter().any(|other| (&other.name, other.width) == (&own.name, own.width))
        });
        let sparse = model.sparse.iter().filter(|own| {
            let has_same_table = |table: usize| old.tables[table] == model.tables[own.table];
            old.sparse.iter().any(|other| other.name == own.name && has_same_table(other.table))
        });
        for name in dense.map(|own| &own.name).chain(sparse.map(|own| &own.name)) {
            let has_shifted = shifts.iter().any(|shift| shift.input(old) == Some(name));
            if !has_shifted && globs.iter().any(|glob| matches(glob, name)) {
                let message =
                    format!("`{name}` has no weights of its own, and no layer has dropped it");
                return Err(model
                    .error("train.reset", message)
                    .help("name the layers that read it"));
            }
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.globs.iter().any(|glob| matches(glob, name))
    }

    pub fn require(&mut self, name: &str) {
        if !self.has(name) {
            self.lacking.push(name.to_owned());
        }
    }

    /// `cause` is a changed setting that is to blame for some of what is lacking.
    pub fn refuse_lacking(
        &self,
        model: &Model,
        origin: &Checkpoint,
        cause: Option<&MeaningChange>,
    ) -> Result<(), Error> {
        if self.lacking.is_empty() {
            return Ok(());
        }
        let lacking = listed(&self.lacking);
        let learnt = format!("what {} has learnt for {lacking}", origin.folder);
        let error = match cause {
            Some(shift) => {
                model.error(&shift.key, format!("{}, so {learnt} no longer fits", shift.change))
            }
            None => model.error("train.init_from", format!("the model has no place for {learnt}")),
        };
        let flags = lacking.replace(", ", " --reset ");
        Err(error.help(format!("put the model back, or drop that with --reset {flags}")))
    }
}

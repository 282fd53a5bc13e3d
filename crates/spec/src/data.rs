//! `[data]`.

use crate::error::suggest;
use crate::section::*;
use crate::source::join;
use crate::{Loss, Task, limits};

#[derive(Clone, Debug, PartialEq)]
pub struct Data {
    /// Absolute files, folders or globs.
    pub train: Vec<String>,
    /// In place of those.
    pub command: Option<Command>,
    pub eval: Vec<String>,
    /// Scored once, when the run has finished.
    pub test: Vec<String>,
    /// Whether a calibration is fitted on the evaluation rows.
    pub calibrate: bool,
    pub holdout: Option<f64>,
    /// The rows are cut into this many parts, each of which gives its end to the holdout.
    pub holdout_parts: u64,
    pub batch_size: usize,
    pub shuffle: bool,
    /// Whether new files keep being taken.
    pub follow: bool,
    pub negatives_kept: Option<NegativesKept>,
}

/// A program of the user's that writes the training rows as an Arrow IPC stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub words: Vec<String>,
    /// Where it is run.
    pub folder: String,
}

/// The shares of the negative rows that the data still holds.
#[derive(Clone, Debug, PartialEq)]
pub struct NegativesKept {
    /// The column in which they are 0.
    pub label: String,
    pub train: f64,
    pub eval: Option<f64>,
    pub test: Option<f64>,
    pub correction: Correction,
}

/// How training makes up for the negatives that were dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Correction {
    /// The label's task learns from the rows as they are, with its odds shifted by the share.
    Offset,
    /// Each negative that was kept weighs as much as those that it stands for.
    Weights,
}

pub(crate) const CORRECTIONS: Choice<Correction> =
    Choice(&[("offset", Correction::Offset), ("weights", Correction::Weights)]);

impl NegativesKept {
    /// The place of the task whose negatives were dropped.
    pub fn task(&self, tasks: &[Task]) -> Option<usize> {
        let find = |is_meant: &dyn Fn(&Task) -> bool| {
            tasks.iter().position(|task| task.loss == Loss::Logistic && is_meant(task))
        };
        find(&|task| task.label == self.label).or(find(&|task| task.name == self.label))
    }

    /// `label` may also name a task.
    pub(crate) fn resolve(&mut self, root: &Section, tasks: &[Task]) -> Result<()> {
        let logistic = || tasks.iter().filter(|task| task.loss == Loss::Logistic);
        let Some(task) = self.task(tasks).map(|at| &tasks[at]) else {
            let labels: Vec<_> = logistic().map(|task| task.label.as_str()).collect();
            let error = root.error(
                "data.negatives_kept.label",
                format!("`{}` is not a logistic task or its label", self.label),
            );
            return Err(error.help(if labels.is_empty() {
                "remove `negatives_kept`".into()
            } else {
                suggest(&self.label, "labels", &labels)
            }));
        };
        // Another task may make other classes of the same column.
        if logistic().filter(|own| own.label == task.label).count() == 1 {
            self.label.clone_from(&task.label);
        }
        Ok(())
    }
}

impl Data {
    pub fn evaluates(&self) -> bool {
        !self.eval.is_empty() || self.holdout.is_some()
    }
}

pub(crate) fn read_paths(
    section: &mut Section,
    name: &'static str,
    paths: Vec<String>,
) -> Result<Vec<String>> {
    let key = join(&section.key, name);
    let paths =
        paths.iter().map(|path| section.source.absolute(&key, path)).collect::<Result<_>>()?;
    section.record(name, List(Text), &paths);
    Ok(paths)
}

fn read_command(section: &mut Section) -> Result<Command> {
    let words = section.required("command", List(Text))?;
    if words.is_empty() {
        return Err(section
            .error("command", "is empty")
            .help("write `command = [\"python\", \"reader.py\"]`"));
    }
    let key = if section.has("folder") { "data.train.folder" } else { "data.train.command" };
    let folder = section.source.absolute(key, &section.or("folder", Text, ".".into())?)?;
    section.record("folder", Text, &folder);
    Ok(Command { words, folder })
}

fn read_optional_paths(section: &mut Section, name: &'static str) -> Result<Vec<String>> {
    match section.optional(name, List(Text))? {
        Some(paths) => read_paths(section, name, paths),
        None => Ok(Vec::new()),
    }
}

fn read_negatives_kept(section: &mut Section, tasks: usize) -> Result<NegativesKept> {
    const SHARE: Number = Number("a share from a millionth to 1", |x| (1e-6..=1.0).contains(&x));
    // The other tasks need weights in any case, and an offset would upset the balance among them.
    let usual = if tasks == 1 { Correction::Offset } else { Correction::Weights };
    Ok(NegativesKept {
        label: section.required("label", Text)?,
        train: section.required("train", SHARE)?,
        eval: section.optional("eval", SHARE)?,
        test: section.optional("test", SHARE)?,
        correction: section.or("correction", CORRECTIONS, usual)?,
    })
}

/// For a model of so many `tasks`.
pub(crate) fn read_data(section: &mut Section, tasks: usize) -> Result<Data> {
    let command =
        section.has_table("train").then(|| section.table("train", read_command)).transpose()?;
    let mut train = Vec::new();
    if command.is_none() {
        train = section.required("train", List(Text))?;
        if train.is_empty() {
            return Err(section
                .error("train", "is empty")
                .help("name a Parquet file, a folder or a glob"));
        }
        train = read_paths(section, "train", train)?;
    }
    let eval = read_optional_paths(section, "eval")?;
    let test = read_optional_paths(section, "test")?;
    let holdout =
        section.optional("holdout", Number("a number between 0 and 1", |x| x > 0.0 && x < 1.0))?;
    if holdout.is_some() && !eval.is_empty() {
        return Err(section.error("holdout", "give `eval` or `holdout`, not both"));
    }
    let holdout_parts = section.optional("holdout_parts", Count(1..=1000))?;
    if holdout_parts.is_some() && holdout.is_none() {
        return Err(section.error("holdout_parts", "there is no `holdout`").help("remove it"));
    }
    let follow = section.or("follow", Flag, false)?;
    if follow && holdout.is_some() {
        let error = section.error("holdout", "followed data has no end to hold out");
        return Err(
            error.help("remove it, since each batch is scored before it is learnt; or set `eval`")
        );
    }
    if follow && !test.is_empty() {
        let error = section.error("test", "followed data has no end at which to score it");
        return Err(error.help("set it to [], and score a checkpoint with `xdl eval`"));
    }
    // A followed run moves with its data, and a fit to fixed rows would pull it back.
    let calibrate = section.or("calibrate", Flag, !follow)?;
    let batch_size = section.or("batch_size", Count(1..=limits::BATCH_SIZE), 1024)?;
    section.shorthand("negatives_kept", "train");
    let negatives_kept =
        section.optional_table("negatives_kept", |kept| read_negatives_kept(kept, tasks))?;
    if holdout.is_some() && negatives_kept.as_ref().is_some_and(|kept| kept.eval.is_some()) {
        return Err(section
            .error("negatives_kept.eval", "a `holdout` has the share of `train`")
            .help("remove it"));
    }
    let shuffle = section.or("shuffle", Flag, command.is_none())?;
    let for_files = [
        ("shuffle", shuffle, "remove it, and shuffle in the command, by XDL_SEED and XDL_EPOCH"),
        ("holdout", holdout.is_some(), "name files in `eval` instead"),
        ("follow", follow, "remove it; a command may go on for as long as it has rows"),
    ];
    if let Some((key, _, help)) =
        for_files.into_iter().find(|(_, is_set, _)| *is_set && command.is_some())
    {
        return Err(section.error(key, "applies to files, and `train` is a command").help(help));
    }
    Ok(Data {
        train,
        command,
        eval,
        test,
        calibrate,
        holdout,
        holdout_parts: holdout_parts.unwrap_or(1) as u64,
        follow,
        batch_size,
        shuffle,
        negatives_kept,
    })
}

//! `[data]`: what a run reads.

use std::ops::Bound::Excluded;

use crate::error::Result;
use crate::kafka::{Kafka, KafkaKeys, read_kafka};
use crate::keys::{Conditional, Defaulted, Key, Optional, OptionalSubtable, ValueOrSubtable, keys};
use crate::kinds::{BoundedList, Count, Flag, List, Number, Text};
use crate::limits;
use crate::negatives::{NegativesKept, NegativesKeptKeys, read_negatives_kept};
use crate::section::{Given, Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Data {
    /// The training rows' files, folders or globs, as absolute paths.
    pub train: Vec<String>,
    /// The program that gives the training rows, if `train` is empty.
    pub command: Option<Command>,
    /// The topic that gives them, likewise.
    pub kafka: Option<Kafka>,
    pub eval: Vec<String>,
    /// These files are scored once, when the run has finished.
    pub test: Vec<String>,
    /// Whether a calibration is fitted on the evaluation rows.
    pub calibrate: bool,
    pub holdout: Option<f64>,
    /// The rows are cut into this many parts, each of which gives its end to the holdout.
    pub holdout_parts: u64,
    pub batch_size: usize,
    pub shuffle: bool,
    /// Adjacent training rows with one value in this column are a request, and stay together.
    pub request_column: Option<String>,
    /// Whether new files or messages keep being taken.
    pub follow: bool,
    pub negatives_kept: Option<NegativesKept>,
}

impl Data {
    /// What messages call the sample of rows that are in no file.
    pub fn first_rows(&self) -> &'static str {
        if self.kafka.is_some() { "the topic's first messages" } else { "the command's first rows" }
    }

    pub fn evaluates(&self) -> bool {
        !self.eval.is_empty() || self.holdout.is_some()
    }
}

/// A program of the user's that writes the training rows as an Arrow IPC stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub words: Vec<String>,
    /// The folder in which it is run.
    pub folder: String,
}

keys! {
    /// The keys of `[data]`.
    struct DataKeys {
        /// Parquet files, folders, globs or URLs; a command; or a Kafka topic
        train: ValueOrSubtable<Vec<String>, StreamKeys> = parquet_paths();
        /// Data to evaluate on
        eval: Optional<Vec<String>> = List(Text);
        /// Data that is scored once, when the run has finished
        test: Optional<Vec<String>> = List(Text);
        /// Fit a calibration on the evaluation rows; by default unless the data is followed
        calibrate: Conditional<bool> = Flag;
        /// In place of eval: this share of train, from its end
        holdout: Optional<f64> =
            Number::new("a number between 0 and 1", Excluded(0.0), Excluded(1.0));
        /// For grouped data: hold out the end of each of this many parts
        holdout_parts: Defaulted<usize> = Count(1..=1000), default 1;
        /// For each worker
        batch_size: Defaulted<usize> = Count(1..=limits::BATCH_SIZE), default 1024;
        /// false keeps the files' order
        shuffle: Conditional<bool> = Flag;
        /// Adjacent rows with one value here stay together, and what they share is computed once
        request_column: Optional<String> = Text;
        /// Keep taking new files or messages
        follow: Defaulted<bool> = Flag, default false;
        /// Undoes down-sampling
        negatives_kept: OptionalSubtable<NegativesKeptKeys>;
    }
}

keys! {
    /// The keys of `data.train` where it is a command or a topic.
    struct StreamKeys includes KafkaKeys {
        /// A program and its arguments, which writes an Arrow IPC stream
        command: Conditional<Vec<String>> =
            List(Text).not_empty("write `command = [\"python\", \"reader.py\"]`");
        /// Where it is run; by default beside the model file
        folder: Defaulted<String> = Text, default ".".into();
    }
}

pub(crate) fn parquet_paths() -> BoundedList<Text> {
    List(Text).not_empty("name a Parquet file, a folder or a glob")
}

pub(crate) fn read_data(section: &mut Section<DataKeys>, task_count: usize) -> Result<Data> {
    let mut train = Vec::new();
    let mut command = None;
    let mut kafka = None;
    match section.value_or_table(DataKeys::train(), read_stream)? {
        Given::Value(paths) => train = section.absolute_paths("train", &paths)?,
        Given::Table(Stream::Command(given)) => command = Some(given),
        Given::Table(Stream::Kafka(given)) => kafka = Some(given),
    }
    let eval = read_optional_paths(section, DataKeys::eval())?;
    let test = read_optional_paths(section, DataKeys::test())?;

    let holdout = section.get(DataKeys::holdout())?;
    if holdout.is_some() && !eval.is_empty() {
        return Err(section.error("holdout", "give `eval` or `holdout`, not both"));
    }
    let holdout_parts = section.get(DataKeys::holdout_parts().optional())?;
    if holdout_parts.is_some() && holdout.is_none() {
        return Err(section.error("holdout_parts", "there is no `holdout`").help("remove it"));
    }
    let holdout_parts = holdout_parts.unwrap_or(DataKeys::holdout_parts().default()) as u64;

    let follow = section.get(DataKeys::follow())?;
    if kafka.is_some() && !follow {
        let error = section.error("train", "is a topic, which has no end");
        return Err(error.help("set `data.follow = true`; `train.max_idle_seconds` ends the run"));
    }
    if follow && holdout.is_some() {
        let help = "remove it, since each batch is scored before it is learnt; or set `eval`";
        return Err(section.error("holdout", "followed data has no end to hold out").help(help));
    }
    if follow && !test.is_empty() {
        let error = section.error("test", "followed data has no end at which to score it");
        return Err(error.help("set it to [], and score a checkpoint with `xdl eval`"));
    }
    // A followed run moves with its data, and a fit to fixed rows would pull it back.
    let calibrate = section.get(DataKeys::calibrate().or(!follow))?;
    let batch_size = section.get(DataKeys::batch_size())?;

    let negatives_kept = section
        .optional_table(DataKeys::negatives_kept(), |kept| read_negatives_kept(kept, task_count))?;
    if holdout.is_some() && negatives_kept.as_ref().is_some_and(|kept| kept.eval.is_some()) {
        let error = section.error("negatives_kept.eval", "a `holdout` has the share of `train`");
        return Err(error.help("remove it"));
    }
    let shuffle = section.get(DataKeys::shuffle().or(command.is_none()))?;
    let request_column = section.get(DataKeys::request_column())?;

    let data = Data {
        train,
        command,
        kafka,
        eval,
        test,
        calibrate,
        holdout,
        holdout_parts,
        batch_size,
        shuffle,
        request_column,
        follow,
        negatives_kept,
    };
    if data.command.is_some() {
        refuse_keys_for_files(section, &data)?;
    }
    Ok(data)
}

enum Stream {
    Command(Command),
    Kafka(Kafka),
}

fn read_stream(section: &mut Section<StreamKeys>) -> Result<Stream> {
    match section.first_of(&["kafka", "topic"]) {
        Some(key) if section.has("command") => {
            Err(section.error(key, "give a topic or a `command`, not both"))
        }
        Some(_) => read_kafka(section).map(Stream::Kafka),
        None => read_command(section).map(Stream::Command),
    }
}

fn read_command(section: &mut Section<StreamKeys>) -> Result<Command> {
    let words = section.get(StreamKeys::command().required())?;
    // The default folder is where the command was written: beside the file, or where the flag was.
    let origin = if section.has("folder") { "data.train.folder" } else { "data.train.command" };
    let folder = section.get(StreamKeys::folder())?;
    let folder = section.file().absolute(origin, &folder)?;
    section.record("folder", folder.as_str());
    Ok(Command { words, folder })
}

fn read_optional_paths(
    section: &mut Section<DataKeys>,
    key: Key<DataKeys, Optional<Vec<String>>>,
) -> Result<Vec<String>> {
    let name = key.name;
    match section.get(key)? {
        Some(paths) => section.absolute_paths(name, &paths),
        None => Ok(Vec::new()),
    }
}

fn refuse_keys_for_files(section: &Section<DataKeys>, data: &Data) -> Result<()> {
    let refuse = |key: &str, help: &str| {
        Err(section.error(key, "applies to files, and `train` is a command").help(help))
    };
    if data.shuffle {
        refuse("shuffle", "remove it, and shuffle in the command, by XDL_SEED and XDL_EPOCH")
    } else if data.holdout.is_some() {
        refuse("holdout", "name files in `eval` instead")
    } else if data.follow {
        refuse("follow", "remove it; a command may go on for as long as it has rows")
    } else {
        Ok(())
    }
}

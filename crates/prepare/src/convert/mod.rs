//! `xdl convert`.
//!
//! ```text
//! file -> Lines -> a format's reader -> cells -> 1. Evidence: each column's type
//!                                             -> 2. Builders -> Arrow -> Parquet
//! ```
//!
//! A column's last value may decide its type, so the text is read twice. Criteo's types are known.

mod builder;
mod delimited;
mod evidence;
mod jsonl;
mod lines;
mod scalar;
mod sparse_text;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use ahash::AHashMap;
use arrow_schema::{Schema, SchemaRef};
use xdl_data::{ParquetFile, Progress, list_files};

use self::builder::Blocks;
use self::evidence::Survey;
use self::lines::Lines;
use crate::{DateOrder, Error};

const MOST_COLUMNS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Jsonl,
    Criteo,
    Libsvm,
    Xdl,
}

impl Format {
    pub const ALL: [Format; 6] =
        [Format::Csv, Format::Tsv, Format::Jsonl, Format::Criteo, Format::Libsvm, Format::Xdl];

    pub fn name(self) -> &'static str {
        ["csv", "tsv", "jsonl", "criteo", "libsvm", "xdl"][self as usize]
    }

    /// By a file's first lines, since names such as `.txt` and `part-0` say nothing.
    fn of(path: &Path) -> Result<Format, Error> {
        let head = Lines::head(path)?;
        let some = |is: fn(&str) -> bool| head.iter().take(3).any(|line| is(line));
        Ok(
            if some(|line| line.trim_start().starts_with("{\""))
                || head
                    .first()
                    .is_some_and(|line| matches!(line.trim(), "[" | "{") || line.starts_with("[{"))
            {
                Format::Jsonl
            } else if head.first().is_some_and(|line| sparse_text::is_criteo(line)) {
                Format::Criteo
            } else if some(sparse_text::is_xdl) {
                Format::Xdl
            } else if head
                .iter()
                .find(|line| !line.starts_with('#'))
                .is_some_and(|line| sparse_text::is_libsvm(line))
            {
                Format::Libsvm
            } else {
                Format::Csv
            },
        )
    }
}

#[derive(Default)]
pub struct Convert {
    pub inputs: Vec<String>,
    pub output: PathBuf,
    pub format: Option<Format>,
    /// For CSV that has no header.
    pub names: Vec<String>,
    /// Whether the first row is the header although it has numbers.
    pub has_header: bool,
    /// Columns that stay strings, whatever they look like.
    pub text: Vec<String>,
    /// Whether a quote in CSV is a character like any other.
    pub no_quotes: bool,
    pub decimal: Option<char>,
    pub dates: Option<DateOrder>,
}

pub struct Converted {
    pub rows: u64,
    pub schema: SchemaRef,
}

/// One value, and how much its format says of its type.
#[derive(Clone, Copy, Debug)]
enum Cell<'a> {
    /// From CSV: any type, a list in brackets, or a word for null.
    Loose(&'a str),
    /// From JSON: a string, or a time.
    Quoted(&'a str),
    /// A number or a boolean, as programs write them.
    Plain(&'a str),
    Text(&'a str),
    /// A libsvm label: -1 and +1 stand for 0 and 1 if there is no other.
    Sign(&'a str),
    Null,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Single,
    List,
    /// A list, unless no row has more than one value.
    Vector,
}

/// What is wrong with a line, and the mend.
struct Fault(String, &'static str);

/// Takes what a reader finds. A column that gets nothing in a row is null there.
trait Sink {
    const IS_FIRST_PASS: bool = false;

    fn note_separator(&mut self, _: u8) {}

    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault>;
    fn end_row(&mut self) -> Result<(), Error>;
}

/// The columns of all files, in the order of their first appearance.
#[derive(Clone, Default)]
struct Names {
    all: Vec<String>,
    places: AHashMap<String, usize>,
}

impl Names {
    fn place(&mut self, name: &str) -> Result<usize, Fault> {
        if let Some(&place) = self.places.get(name) {
            return Ok(place);
        } else if self.all.len() == MOST_COLUMNS {
            let why = format!("there are more than the limit of {MOST_COLUMNS} columns");
            return Err(Fault(
                why,
                "put many ids or numbers into one list, not each under a name of its own",
            ));
        }
        self.places.insert(name.into(), self.all.len());
        self.all.push(name.into());
        Ok(self.all.len() - 1)
    }
}

impl Convert {
    pub fn run(&self, progress: Progress) -> Result<Converted, Error> {
        if self.inputs.iter().any(|input| xdl_storage::is_url(input.as_ref())) {
            return Err(Error::usage(
                "the inputs must be local files",
                "copy them here first; --output may be a URL",
            ));
        }
        let inputs = list_files(&self.inputs)?;
        ParquetFile::check(&self.output, &inputs)?;
        let paths: Vec<_> = inputs.into_iter().map(|input| input.path).collect();
        let format =
            |path: &PathBuf| Ok((path.clone(), self.format.map_or_else(|| Format::of(path), Ok)?));
        let files = paths.iter().map(format).collect::<Result<Vec<_>, Error>>()?;
        let is_table = |(_, format): &(_, Format)| matches!(format, Format::Csv | Format::Tsv);
        if (!self.names.is_empty() || self.decimal.is_some() || self.no_quotes || self.has_header)
            && !files.iter().any(is_table)
        {
            let message = format!(
                "--names, --header, --decimal and --no-quotes are for CSV, and this is {}",
                files[0].1.name()
            );
            return Err(Error::usage(message, "remove them, or pass --format csv"));
        }

        if self.format.is_none() {
            tracing::info!("reading {} as {}", files[0].0.display(), files[0].1.name());
        }
        let is_known =
            self.text.is_empty() && files.iter().all(|(_, format)| *format == Format::Criteo);
        let bytes = paths
            .iter()
            .filter_map(|path| path.metadata().ok())
            .map(|file| file.len())
            .sum::<u64>();
        let all = if is_known { bytes } else { 2 * bytes };
        let mut names = Names::default();
        let columns = if is_known {
            sparse_text::criteo_columns(&mut names)
        } else {
            let mut survey = Survey::default();
            self.read(&files, &mut names, &mut survey, &|done| progress(done, all))?;
            survey.columns(&names, self, &paths[0])?
        };
        let schema = Arc::new(Schema::new(
            names
                .all
                .iter()
                .zip(&columns)
                .map(|(name, column)| column.field(name))
                .collect::<Vec<_>>(),
        ));
        let mut file = ParquetFile::create(&self.output, schema.clone())?;
        let rows = std::thread::scope(|scope| {
            let (sender, blocks) = sync_channel(2);
            let file = &mut file;
            let writer =
                scope.spawn(move || blocks.iter().try_for_each(|block| file.write(&block)));
            let mut sink = Blocks::new(schema.clone(), &columns, sender);
            let read =
                self.read(&files, &mut names, &mut sink, &|done| progress(all - bytes + done, all));
            // Either way the sink is dropped, which ends the writer.
            let rows = read.and_then(move |()| sink.finish());
            writer.join().expect("it does not panic")?;
            rows
        })?;
        if rows == 0 {
            return Err(no_rows(&paths[0]));
        }
        file.finish()?;
        Ok(Converted { rows, schema })
    }

    fn read(
        &self,
        files: &[(PathBuf, Format)],
        names: &mut Names,
        sink: &mut impl Sink,
        progress: &dyn Fn(u64),
    ) -> Result<(), Error> {
        let mut before = 0;
        for (path, format) in files {
            let progress = move |done| progress(before + done);
            let lines = &mut Lines::open(path, &progress)?;
            match format {
                Format::Csv | Format::Tsv => delimited::read(lines, *format, self, names, sink)?,
                Format::Jsonl => lines.rows(sink, |line, sink| jsonl::read(line, names, sink))?,
                Format::Criteo => sparse_text::read_criteo(lines, names, sink)?,
                Format::Libsvm => {
                    lines.rows(sink, |line, sink| sparse_text::read_libsvm(line, names, sink))?
                }
                Format::Xdl => {
                    lines.rows(sink, |line, sink| sparse_text::read_xdl(line, names, sink))?
                }
            }
            before += path.metadata().map_or(0, |file| file.len());
        }
        Ok(())
    }
}

fn no_rows(path: &Path) -> Error {
    Error::input(format!("{}: there are no rows", path.display()), "check the job that wrote it")
}

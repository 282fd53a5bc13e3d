//! `xdl convert`.
//!
//! ```text
//! Source -> Lines -> a format's reader -> Rows -> 1. Survey: each column's type
//!                                              -> 2. Blocks -> Arrow -> Parquet
//! ```
//!
//! A column's last value may decide its type, so the text is read twice. Criteo's types are known.

mod amount;
mod builder;
mod column;
mod delimited;
mod evidence;
mod format;
mod jsonl;
mod layout;
mod libsvm;
mod like;
mod lines;
mod margins;
mod names;
mod records;
mod rows;
mod scalar;
mod source;
mod sparse_text;
mod survey;
#[cfg(test)]
mod tests;
mod vowpal;
mod zip;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use arrow_schema::{Schema, SchemaRef};
use xdl_data::{ParquetFile, Progress, partition_values};

use self::builder::Blocks;
use self::column::Column;
pub use self::format::Format;
use self::like::Like;
use self::lines::Lines;
use self::names::{Names, listed};
use self::records::{Quoting, Separator};
use self::rows::Rows;
use self::source::Source;
use self::survey::Survey;
use crate::{DateOrder, Error};

#[derive(Default)]
pub struct Convert {
    pub inputs: Vec<String>,
    pub output: PathBuf,
    pub format: Option<Format>,
    /// As it was typed: `;`, `::`, `\t`, `tab`.
    pub separator: Option<String>,
    pub encoding: Option<String>,
    /// For CSV that has no header.
    pub names: Vec<String>,
    /// Whether the first row is the header although it looks like data.
    pub has_header: bool,
    /// Columns that stay strings, whatever they look like.
    pub text: Vec<String>,
    /// Columns and JSON keys that are left out.
    pub drop: Vec<String>,
    /// Parquet whose columns' types are kept.
    pub like: Option<String>,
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
    /// From JSON: a string, a time, or an amount with its sign of currency or percent.
    Quoted(&'a str),
    /// A number or a boolean, as programs write them.
    Plain(&'a str),
    Text(&'a str),
    /// A label: -1 and +1 stand for 0 and 1 if there is no other.
    Sign(&'a str),
    /// From a `key=value` folder: an integer, also with leading zeros, a boolean or a string.
    Folder(&'a str),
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

impl Fault {
    fn at(self, source: &Source, line: u64) -> Error {
        let Fault(why, help) = self;
        Error::input(format!("{}, line {line}: {why}", source.name.display()), help)
    }
}

/// Takes what a reader finds. A column that gets nothing in a row is null there.
trait Sink {
    const IS_FIRST_PASS: bool = false;

    fn note_separator(&mut self, _: &Separator) {}

    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault>;
    fn end_row(&mut self) -> Result<(), Error>;
}

struct Input {
    source: Source,
    format: Format,
    /// Any line may show it, so the first pass keeps it for the second.
    quoting: Quoting,
}

impl Convert {
    pub fn run(&self, progress: Progress) -> Result<Converted, Error> {
        let mut inputs = self.open()?;
        let like = self.like.as_deref().map(Like::open).transpose()?;
        let is_known = self.text.is_empty()
            && like.is_none()
            && inputs.iter().all(|Input { source, format, .. }| {
                *format == Format::Criteo && partition_values(&source.name).is_empty()
            });
        let bytes: u64 = inputs.iter().map(|input| input.source.bytes).sum();
        let all = if is_known { bytes } else { 2 * bytes };
        let first = inputs[0].source.name.clone();

        let mut names = Names::new(self);
        let columns = if is_known {
            sparse_text::criteo_columns(&mut names)
        } else {
            let mut survey = Survey::default();
            self.read(&mut inputs, &mut names, &mut survey, &|done| progress(done, all))?;
            if survey.rows == 0 {
                return Err(no_rows(&first));
            }
            if let Some(like) = &like {
                let is_sparse = inputs.iter().all(|input| input.format.is_sparse());
                like.add_missing(&mut names, &first, is_sparse)?;
            }
            survey.columns(&names, self, like.as_ref(), &first)?
        };
        names.check_dropped(self)?;
        if columns.is_empty() {
            return Err(no_rows(&first));
        }
        let mut order = Vec::from_iter(0..columns.len());
        if let Some(like) = &like {
            order.sort_by_cached_key(|&at| like.position(&names.all[at]).unwrap_or(usize::MAX));
        }
        self.write(&mut inputs, &mut names, &columns, order, &|done| {
            progress(all - bytes + done, all)
        })
    }

    /// Lists the texts, and checks the flags against them.
    fn open(&self) -> Result<Vec<Input>, Error> {
        if self.inputs.iter().any(|input| xdl_storage::is_url(input.as_ref())) {
            return Err(Error::usage(
                "the inputs must be local files",
                "copy them here first; --output may be a URL",
            ));
        }
        let encoding = self.encoding.as_deref().map(source::encoding_named).transpose()?;
        let (files, sources) = source::list(&self.inputs, encoding.flatten())?;
        ParquetFile::check(&self.output, &files)?;
        let quoting = if self.no_quotes { Quoting::None } else { Quoting::Doubled };
        let mut inputs = Vec::new();
        for source in sources {
            inputs.push(Input { format: Format::of(&source, self)?, source, quoting });
        }
        let Input { source, format, .. } = &inputs[0];
        let has_table_flag = !self.names.is_empty()
            || self.separator.is_some()
            || self.no_quotes
            || self.has_header
            || (self.decimal.is_some() && *format != Format::Jsonl);
        if has_table_flag && !inputs.iter().any(|input| input.format.is_table()) {
            let message = format!(
                "--names, --header, --separator, --decimal and --no-quotes are for CSV, and this is {}",
                format.name()
            );
            return Err(Error::usage(message, "remove them, or pass --format csv"));
        }
        if self.format.is_none() {
            tracing::info!("reading {} as {}", source.name.display(), format.name());
        }
        Ok(inputs)
    }

    /// The second pass. `order` holds the columns' places as the file has them.
    fn write(
        &self,
        inputs: &mut [Input],
        names: &mut Names,
        columns: &[Column],
        order: Vec<usize>,
        progress: &dyn Fn(u64),
    ) -> Result<Converted, Error> {
        let fields = order.iter().map(|&at| columns[at].field(&names.all[at]));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let mut file = ParquetFile::create(&self.output, schema.clone())?;
        let rows = std::thread::scope(|scope| {
            let (sender, blocks) = sync_channel(2);
            let file = &mut file;
            let writer =
                scope.spawn(move || blocks.iter().try_for_each(|block| file.write(&block)));
            let mut sink = Blocks::new(schema.clone(), columns, order, sender);
            let read = self.read(inputs, names, &mut sink, progress);
            // Either way the sink is dropped, which ends the writer.
            let rows = read.and_then(move |()| sink.finish());
            writer.join().expect("it does not panic")?;
            rows
        })?;
        if rows == 0 {
            return Err(no_rows(&inputs[0].source.name));
        }
        file.finish()?;
        Ok(Converted { rows, schema })
    }

    fn read<S: Sink>(
        &self,
        inputs: &mut [Input],
        names: &mut Names,
        sink: &mut S,
        progress: &dyn Fn(u64),
    ) -> Result<(), Error> {
        let first_format = inputs[0].format;
        let first = inputs[0].source.name.clone();
        let mut before = 0;
        for Input { source, format, quoting } in inputs {
            let progress = move |done| progress(before + done);
            let lines = &mut Lines::open(source, &progress)?;
            let rows = &mut Rows::new(source, names, sink);
            match format {
                Format::Csv | Format::Tsv => delimited::read(lines, *format, quoting, self, rows)?,
                Format::Jsonl => lines.rows(rows, |line, rows| jsonl::read(line, self, rows))?,
                Format::Criteo => sparse_text::read_criteo(lines, rows)?,
                Format::Libsvm => lines.rows(rows, libsvm::read_libsvm)?,
                Format::Libffm => lines.rows(rows, libsvm::read_libffm)?,
                Format::Vw => lines.rows(rows, vowpal::read)?,
                Format::Xdl => lines.rows(rows, sparse_text::read_xdl)?,
            }
            before += source.bytes;
            let may_differ = format.is_sparse() && *format == first_format;
            if S::IS_FIRST_PASS
                && let Some(unrelated) = names.end_file().filter(|_| !may_differ)
            {
                let message = format!(
                    "{} has next to no columns in common with {}: {} against {}",
                    source.name.display(),
                    first.display(),
                    listed(&unrelated.own),
                    listed(&unrelated.others)
                );
                let help = "several inputs are stacked, not joined: name one table's files at a time, as in data/ratings.csv or data.zip/ratings.csv";
                return Err(Error::input(message, help));
            }
        }
        Ok(())
    }
}

fn no_rows(path: &Path) -> Error {
    Error::input(format!("{}: there are no rows", path.display()), "check the job that wrote it")
}

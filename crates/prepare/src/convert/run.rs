//! A conversion from start to end: the inputs are listed, surveyed, and written as Parquet.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use arrow_schema::{Schema, SchemaRef};
use xdl_data::{ParquetFile, ProgressCallback, partition_values};

use super::builder::Blocks;
use super::column::Column;
use super::detect::detect_format;
use super::fault::no_rows;
use super::format::Format;
use super::like::Like;
use super::lines::Lines;
use super::names::{Names, listed};
use super::options::Convert;
use super::records::Quoting;
use super::rows::Rows;
use super::sink::Sink;
use super::survey::Survey;
use super::text_file::{self, TextFile};
use super::{delimited, jsonl, libsvm, sparse_text, vowpal};
use crate::Error;

pub struct Converted {
    pub rows: u64,
    pub schema: SchemaRef,
}

struct Input {
    text_file: TextFile,
    format: Format,
    /// Any line may show how quotes are escaped, so the first pass keeps it for the second.
    quoting: Quoting,
}

impl Convert {
    pub fn run(&self, progress: ProgressCallback) -> Result<Converted, Error> {
        let mut inputs = self.open()?;
        let like = self.like.as_deref().map(Like::open).transpose()?;
        let is_known = self.text.is_empty()
            && like.is_none()
            && inputs.iter().all(|Input { text_file, format, .. }| {
                *format == Format::Criteo && partition_values(&text_file.name).is_empty()
            });
        let bytes: u64 = inputs.iter().map(|input| input.text_file.bytes).sum();
        let all = if is_known { bytes } else { 2 * bytes };
        let first = inputs[0].text_file.name.clone();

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
        let encoding = match &self.encoding {
            Some(name) => text_file::encoding_named(name)?,
            None => None,
        };
        let (files, text_files) = text_file::list(&self.inputs, encoding)?;
        ParquetFile::check(&self.output, &files)?;
        let quoting = if self.no_quotes { Quoting::None } else { Quoting::Doubled };
        let mut inputs = Vec::new();
        for text_file in text_files {
            let format = detect_format(&text_file, self)?;
            inputs.push(Input { text_file, format, quoting });
        }
        let Input { text_file, format, .. } = &inputs[0];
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
            tracing::info!("reading {} as {}", text_file.name.display(), format.name());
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
            return Err(no_rows(&inputs[0].text_file.name));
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
        let first = inputs[0].text_file.name.clone();
        let mut before = 0;
        for Input { text_file, format, quoting } in inputs {
            let progress = move |done| progress(before + done);
            let lines = &mut Lines::open(text_file, &progress)?;
            let rows = &mut Rows::new(text_file, names, sink);
            match format {
                Format::Csv | Format::Tsv => delimited::read(lines, *format, quoting, self, rows)?,
                Format::Jsonl => {
                    rows.read_lines(lines, |line, rows| jsonl::read(line, self, rows))?
                }
                Format::Criteo => sparse_text::read_criteo(lines, rows)?,
                Format::Libsvm => rows.read_lines(lines, libsvm::read_libsvm)?,
                Format::Libffm => rows.read_lines(lines, libsvm::read_libffm)?,
                Format::Vw => rows.read_lines(lines, vowpal::read)?,
                Format::Xdl => rows.read_lines(lines, sparse_text::read_xdl)?,
            }
            before += text_file.bytes;
            let may_differ = format.is_sparse() && *format == first_format;
            if S::IS_FIRST_PASS
                && let Some(unrelated) = names.end_file()
                && !may_differ
            {
                let message = format!(
                    "{} has next to no columns in common with {}: {} against {}",
                    text_file.name.display(),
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

//! `xdl convert`, `xdl sequences` and `xdl init`, with their flags.

use std::path::PathBuf;

use clap::{Args, value_parser};
use xdl_prepare::{Arch, DateOrder, Format};
use xdl_worker::Error;

use crate::flags::one_of;
use crate::meter;
use crate::text::{self, count};

#[derive(Args)]
#[command(after_help = "Examples:
  xdl convert clicks.csv --output clicks.parquet
  xdl convert day_0.gz day_1.gz --format criteo --output criteo.parquet")]
pub struct Convert {
    /// Text files, gzipped or not, or folders of them
    #[arg(required = true)]
    input: Vec<String>,
    /// The file to write, with the rows in order
    #[arg(long, value_name = "PARQUET")]
    output: PathBuf,
    /// [default: as each file's first lines show]
    #[arg(long, ignore_case = true, value_parser = one_of(Format::ALL.into(), Format::name))]
    format: Option<Format>,
    /// The columns of a CSV file that has no header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    names: Vec<String>,
    /// The first row is the header, although it has numbers
    #[arg(long, conflicts_with = "names")]
    header: bool,
    /// Keep this column as strings, whatever it looks like (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// Read a quote in CSV as any other character, as database dumps need
    #[arg(long)]
    no_quotes: bool,
    /// The decimal mark, where the numbers leave it open
    #[arg(long, value_parser = one_of(vec!['.', ','], |mark| if mark == '.' { "." } else { "," }))]
    decimal: Option<char>,
    /// Whether 01/02/2024 has the day or the month first, where the dates leave it open
    #[arg(long, ignore_case = true, value_parser = one_of(DateOrder::ALL.into(), DateOrder::name))]
    dates: Option<DateOrder>,
}

#[derive(Args)]
#[command(after_help = "Examples:
  xdl sequences ratings.parquet --by user_id --time timestamp --columns movie_id,genre --when liked --output data
  xdl sequences orders.parquet --by customer --time date --columns item --negatives 4 --test-from 2024-03-01 --output data")]
pub struct Sequences {
    /// Parquet files, folders, globs or URLs, in any order
    #[arg(required = true)]
    log: Vec<String>,
    /// Whose history it is
    #[arg(long, value_name = "COLUMN")]
    by: String,
    /// What orders the events. A history holds strictly earlier ones only
    #[arg(long, value_name = "COLUMN")]
    time: String,
    /// Each gets a column hist_NAME, oldest first. The first is the item
    #[arg(long, required = true, value_name = "A,B,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// A new or empty folder, for train.parquet and test.parquet
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// Only events where this is true, or not 0, enter histories
    #[arg(long, value_name = "COLUMN")]
    when: Option<String>,
    /// Keep the last this many events
    #[arg(long, value_name = "N", default_value = "50", value_parser = value_parser!(u32).range(1..=100_000))]
    max_length: u32,
    /// Follow each event with this many copies whose item the user has not had, and add a label
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(0..=1000))]
    negatives: Option<u16>,
    /// That label's column: 1 for an event, and 0 for a negative
    #[arg(long, value_name = "NAME", default_value = "label", requires = "negatives")]
    label: String,
    /// Of the negatives
    #[arg(long, default_value = "1", requires = "negatives")]
    seed: u64,
    /// Rows from this time on go to test.parquet: a date, a time, or a number as the column has them
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    test_from: Option<String>,
    /// How much of the log is sorted at a time; the rest waits on disk
    #[arg(long, value_name = "MIB", default_value = "512", value_parser = value_parser!(u32).range(1..))]
    memory_mib: u32,
}

#[derive(Args)]
#[command(after_help = "Examples:
  xdl init clicks.parquet --label clicked > model.toml
  xdl init data --label liked --arch din > din.toml    # a folder that `xdl sequences` has written")]
pub struct Init {
    /// Parquet files, folders, globs or URLs. A folder with `train` and `test` in it gives both sets
    #[arg(required = true)]
    data: Vec<String>,
    /// What to predict
    #[arg(long, value_name = "COLUMN")]
    label: String,
    /// [default: din where there are histories, and otherwise deepctr]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = one_of(Arch::ALL.into(), Arch::name))]
    arch: Option<Arch>,
    /// Evaluate on this [default: the last tenth of DATA]
    #[arg(long, value_name = "DATA")]
    eval: Vec<String>,
    /// Use this column although it looks like a leak, a time, text or a row id (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    /// Leave this column out (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    drop: Vec<String>,
}

fn failed(error: xdl_prepare::Error) -> Error {
    match error {
        xdl_prepare::Error::Data(error) => error.into(),
        xdl_prepare::Error::Usage(message) => Error::Usage(message),
        xdl_prepare::Error::Input(message) => Error::Other(message),
    }
}

pub fn convert(
    Convert { input, output, format, names, header, text, no_quotes, decimal, dates }: Convert,
) -> Result<(), Error> {
    const MOST_LISTED: usize = 60;
    let replaces = if output.exists() { ", replacing what was there" } else { "" };
    let job = xdl_prepare::Convert {
        inputs: input,
        output,
        format,
        names,
        has_header: header,
        text,
        no_quotes,
        decimal,
        dates,
    };
    let done = meter::watch("converting", |progress| job.run(progress)).map_err(failed)?;
    let fields = done.schema.fields();
    let listed = fields.iter().take(MOST_LISTED).map(|field| {
        [
            field.name().escape_debug().to_string(),
            field.data_type().to_string().to_lowercase().replace("utf8", "string"),
        ]
    });
    text::print(format!(
        "{}\n\nwrote {} rows of {} columns to {}{replaces}",
        text::table(["column", "type"], listed),
        count(done.rows),
        fields.len(),
        job.output.display()
    ))
}

pub fn sequences(flags: Sequences) -> Result<(), Error> {
    let Sequences { log, by, time, columns, output, when, label, seed, test_from, .. } = flags;
    let (max_length, negatives) = (flags.max_length as usize, flags.negatives.unwrap_or(0).into());
    let memory_bytes = u64::from(flags.memory_mib) << 20;
    let job = xdl_prepare::Sequences {
        log,
        output,
        by,
        time,
        columns,
        when,
        max_length,
        negatives,
        label,
        test_from,
        seed,
        memory_bytes,
    };
    let written = meter::watch("making histories", |progress| job.run(progress)).map_err(failed)?;
    written.iter().try_for_each(|(path, rows)| {
        text::print(format!("wrote {} rows to {}", count(*rows), path.display()))
    })
}

pub fn init(Init { data, label, arch, eval, keep, drop }: Init) -> Result<(), Error> {
    let job = xdl_prepare::Init { data, eval, label, arch, keep, drop };
    let file = meter::watch("reading a sample", |_| job.model_file()).map_err(failed)?;
    // The file itself is seldom on the screen.
    if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        file.lines()
            .filter_map(|line| line.strip_prefix("#   "))
            .for_each(|why| tracing::info!("left out {why}"));
    }
    text::print(file)
}

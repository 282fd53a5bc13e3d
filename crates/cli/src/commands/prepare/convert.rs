//! `xdl convert`, with its flags.

use std::path::PathBuf;

use crate::error::Error;
use clap::Args;
use xdl_prepare::{DateOrder, Format};

use crate::choices::one_of;
use crate::meter;
use crate::text::{self, count};

#[derive(Args)]
#[command(after_help = "Examples:
  xdl convert clicks.csv --output clicks.parquet
  xdl convert day_0.gz day_1.gz --format criteo --output criteo.parquet
  xdl convert ml-1m.zip/ml-1m/ratings.dat --names user,movie,rating,time --output ratings.parquet
  xdl convert tuesday.csv --like monday.parquet --output tuesday.parquet")]
pub struct Convert {
    /// Text files, compressed or not, or folders or zip archives of them
    #[arg(required = true)]
    input: Vec<String>,
    /// The file to write, with the rows in order
    #[arg(long, value_name = "PARQUET")]
    output: PathBuf,
    /// [default: as each file's first lines show]
    #[arg(long, ignore_case = true, value_parser = one_of(Format::ALL.into(), Format::name))]
    format: Option<Format>,
    /// What separates fields, such as ';', '::', tab or space [default: as the first lines show]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    separator: Option<String>,
    /// The text's encoding, such as latin-1, windows-1251 or shift_jis [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The columns of a CSV file that has no header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    names: Vec<String>,
    /// The first row is the header, although it looks like data
    #[arg(long, conflicts_with = "names")]
    header: bool,
    /// Keep this column as strings, whatever it looks like (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// Leave this column or JSON key out (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    drop: Vec<String>,
    /// Give the columns the types that they have in this Parquet, such as another day's
    #[arg(long, value_name = "FILE")]
    like: Option<String>,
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

impl Convert {
    pub fn job(self) -> xdl_prepare::Convert {
        xdl_prepare::Convert {
            inputs: self.input,
            output: self.output,
            format: self.format,
            separator: self.separator,
            encoding: self.encoding,
            names: self.names,
            has_header: self.header,
            text: self.text,
            drop: self.drop,
            like: self.like,
            no_quotes: self.no_quotes,
            decimal: self.decimal,
            dates: self.dates,
        }
    }
}

pub fn convert(flags: Convert) -> Result<(), Error> {
    const MOST_LISTED: usize = 60;
    let replaces = if flags.output.exists() { ", replacing what was there" } else { "" };
    let job = flags.job();
    let done = meter::watch("converting", |progress| job.run(progress))?;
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

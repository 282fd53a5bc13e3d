//! `xdl sequences`, with its flags.

use std::path::PathBuf;

use crate::error::Error;
use clap::{Args, value_parser};

use crate::meter;
use crate::text::{self, count};

#[derive(Args)]
#[command(after_help = "Examples:
  xdl sequences ratings.parquet --by user_id --time timestamp --columns movie_id,genre --when liked --output data
  xdl sequences orders.parquet --by customer --time date --columns item --negatives 4 --valid-from 2024-02-01 --test-from 2024-03-01 --output data
  xdl sequences orders.parquet --by customer --time date --columns item --counts --output data
  xdl sequences plays.parquet --by user --time time --columns item --leave-last-out --output data
  xdl sequences new-day.parquet --update data")]
pub struct Sequences {
    /// Parquet files, folders, globs or URLs, in any order
    #[arg(required = true)]
    log: Vec<String>,
    /// The user column: each of its values has a history
    #[arg(long, value_name = "COLUMN", required_unless_present = "update")]
    by: Option<String>,
    /// The time column, which orders the events. A history holds strictly earlier ones only
    #[arg(long, value_name = "COLUMN", required_unless_present = "update")]
    time: Option<String>,
    /// Each gets a column hist_NAME, oldest first. The first is the item
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', required_unless_present = "update")]
    columns: Vec<String>,
    /// A new or empty folder, for train.parquet, valid.parquet and test.parquet, for a next-item model's rows in _sequences, and for the latest state in _latest
    #[arg(long, value_name = "DIR", required_unless_present = "update")]
    output: Option<PathBuf>,
    /// Add the log's events, which must all be later, to the latest state in this earlier --output. With --output, also write their rows
    #[arg(long, value_name = "DIR")]
    update: Option<PathBuf>,
    /// Add how often and when last the user met each value of --columns, and the item's recent popularity
    #[arg(long)]
    counts: bool,
    /// The window of popularity: such as 28d or 12h, a number in the time column's unit, all, or none to leave it out [default: 28d, or all if the unit is unknown]
    #[arg(long, value_name = "LENGTH")]
    recent: Option<String>,
    /// Only events where this is true, or above 0, enter histories. --counts also counts them apart
    #[arg(long, value_name = "COLUMN")]
    when: Option<String>,
    /// Keep the last this many events [default: 50, or 200 with --leave-last-out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    max_length: Option<u32>,
    /// Follow each event with this many copies that have another user's item from about that time, and add a label
    #[arg(long, value_name = "N", requires = "output", value_parser = value_parser!(u16).range(0..=1000))]
    negatives: Option<u16>,
    /// The label column that --negatives adds: 1 for an event, and 0 for a negative
    #[arg(long, value_name = "NAME", default_value = "label", requires = "negatives")]
    label: String,
    /// The random seed for sampling negatives
    #[arg(long, default_value = "1", requires = "negatives")]
    seed: u64,
    /// Columns that a negative takes with its item, such as a price. By default the log's values decide
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "negatives")]
    item_columns: Vec<String>,
    /// Columns that a negative keeps, such as the user's country or device
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "negatives")]
    context_columns: Vec<String>,
    /// Columns to make null in all rows, such as a quantity that only a sale has
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "negatives")]
    blank_columns: Vec<String>,
    /// Rows from this time on, and before --test-from, go to valid.parquet
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "output")]
    valid_from: Option<String>,
    /// Rows from this time on go to test.parquet: a date, a time, or a number as the column has them
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, requires = "output")]
    test_from: Option<String>,
    /// Each user's last event goes to test.parquet, and the one before it to valid.parquet
    #[arg(long, requires = "output", conflicts_with_all = ["valid_from", "test_from"])]
    leave_last_out: bool,
    /// How much of the log is sorted at a time; the rest waits on disk
    #[arg(long, value_name = "MIB", default_value = "512", value_parser = value_parser!(u32).range(1..))]
    memory_mib: u32,
}

impl Sequences {
    pub fn job(self) -> xdl_prepare::Sequences {
        xdl_prepare::Sequences {
            log: self.log,
            output: self.output,
            update: self.update,
            by: self.by,
            time: self.time,
            columns: self.columns,
            when: self.when,
            max_length: self.max_length.map(|length| length as usize),
            counts: self.counts,
            recent: self.recent,
            negatives: self.negatives.unwrap_or(0).into(),
            label: self.label,
            item_columns: self.item_columns,
            context_columns: self.context_columns,
            blank_columns: self.blank_columns,
            valid_from: self.valid_from,
            test_from: self.test_from,
            leave_last_out: self.leave_last_out,
            seed: self.seed,
            memory_bytes: u64::from(self.memory_mib) << 20,
        }
    }
}

pub fn sequences(flags: Sequences) -> Result<(), Error> {
    let job = flags.job();
    let written = meter::watch("making histories", |progress| job.run(progress))?;
    written.iter().try_for_each(|(path, rows)| {
        text::print(format!("wrote {} rows to {}", count(*rows), path.display()))
    })
}

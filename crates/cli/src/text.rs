//! Numbers, metrics and tables for people.

use std::io::Write;

use crate::error::Error;
use indicatif::HumanCount;
use xdl_checkpoint::Metrics;

pub fn count(number: impl TryInto<u64>) -> String {
    HumanCount(number.try_into().unwrap_or(u64::MAX)).to_string()
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or("undefined".into(), |value| format!("{value:.4}"))
}

/// A value of `--by`, for a table.
pub fn slice_name(value: Option<&str>) -> String {
    value.map_or("(null)".into(), |value| value.replace(char::is_control, " "))
}

/// One line for each task.
pub fn metrics(metrics: &Metrics) -> Vec<String> {
    let shown = |(name, value): (&String, &Option<f64>)| format!("  {name} {}", figure(*value));
    metrics
        .iter()
        .map(|(task, values)| format!("{task}:{}", values.iter().map(shown).collect::<String>()))
        .collect()
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    aligned([header.map(String::from)].into_iter().chain(rows).map(Vec::from).collect())
}

/// The first column is aligned left, and the others right.
pub fn aligned(rows: Vec<Vec<String>>) -> String {
    const WIDEST: usize = 200;
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count().min(WIDEST)).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let rest =
            row.iter().zip(&widths).skip(1).map(|(cell, &width)| format!("  {cell:>width$}"));
        format!("{:<1$}{2}", row[0], widths[0], rest.collect::<String>()).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Writes a result to stdout. A reader that has gone, such as `head`, is no failure.
pub fn print(text: impl std::fmt::Display) -> Result<(), Error> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

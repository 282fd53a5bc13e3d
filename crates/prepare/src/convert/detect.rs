//! Which format a text has. Its first lines decide, since names such as `part-0` say nothing.

use super::fault::Fault;
use super::format::Format;
use super::lines::Lines;
use super::options::Convert;
use super::text_file::TextFile;
use super::{libsvm, sparse_text, vowpal};
use crate::Error;

/// The format that the flags name, or else the one that the first lines show.
pub(super) fn detect_format(text_file: &TextFile, options: &Convert) -> Result<Format, Error> {
    if let Some(format) = options.format {
        return Ok(format);
    } else if options.separator.is_some() {
        return Ok(Format::Csv);
    }
    let head = Lines::head(text_file)?;
    let lines: Vec<_> = head.iter().map(|line| line.text.trim()).collect();
    let Some(&first) = lines.first() else { return Ok(Format::Csv) };
    if let Some(fault) = foreign(first, &lines) {
        return Err(fault.at(&text_file.name, head[0].number));
    }
    let some = |is: fn(&str) -> bool| lines.iter().take(3).any(|line| is(line));
    // A row may have a label and no features.
    let with_features =
        lines.iter().find(|line| !line.starts_with('#') && !libsvm::is_only_label(line));
    let with_features = with_features.copied().unwrap_or_default();
    let is_json =
        |line: &str| line.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    Ok(if some(is_json) || matches!(first, "[" | "{") || first.starts_with("[{") {
        Format::Jsonl
    } else if options.names.is_empty() && sparse_text::is_criteo(&head[0].text) {
        Format::Criteo
    } else if some(sparse_text::is_xdl) {
        Format::Xdl
    } else if libsvm::is_libsvm(with_features) {
        Format::Libsvm
    } else if libsvm::is_libffm(with_features) {
        Format::Libffm
    } else if options.names.is_empty() && vowpal::is_vw(with_features) {
        Format::Vw
    } else {
        Format::Csv
    })
}

/// Text that would pass for CSV, and is none.
fn foreign(first: &str, lines: &[&str]) -> Option<Fault> {
    let begins = |line: &str, start: &str| {
        line.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
    };
    let (what, help) = if ["{'", "{u'", "[{'"].iter().any(|start| first.starts_with(start)) {
        (
            "a Python dict, not JSON",
            "write each line as JSON, with `json.dumps(ast.literal_eval(line))`",
        )
    } else if ["<?xml", "<!doctype", "<html"].iter().any(|start| begins(first, start)) {
        ("XML or HTML", "export the rows as CSV; a download that failed also leaves such a page")
    } else if lines.iter().any(|line| begins(line, "@relation ")) {
        ("ARFF", "keep the lines below @data, and name their columns with --names")
    } else if first.starts_with("%%MatrixMarket") {
        ("Matrix Market text", "keep the lines below the sizes, and pass --names row,column,value")
    } else if first.starts_with("version https://git-lfs") {
        ("a Git LFS pointer, not the data", "fetch the data with `git lfs pull`")
    } else {
        return None;
    };
    Some(Fault::new(format!("this is {what}"), help))
}

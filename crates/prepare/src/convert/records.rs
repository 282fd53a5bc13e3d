//! A table's lines as records of fields, for any separator and either way to escape a quote.

use std::ops::Range;

use super::fault::Fault;
use super::lines::{Lines, MOST_LINE_BYTES};
use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    Byte(u8),
    Text(String),
    /// Any run of spaces and tabs.
    Spaces,
}

impl Separator {
    /// As `--separator` takes it.
    pub fn parse(typed: &str) -> Result<Separator, Error> {
        let text = match typed.to_ascii_lowercase().as_str() {
            " " | "space" | "spaces" | "whitespace" | "\\s" | "\\s+" => {
                return Ok(Separator::Spaces);
            }
            "tab" => "\t".into(),
            "comma" => ",".into(),
            "semicolon" => ";".into(),
            "pipe" | "bar" | "\\|" => "|".into(),
            "\\x01" | "\\001" | "\\u0001" | "^a" => "\u{1}".into(),
            _ => typed.replace("\\t", "\t"),
        };
        if text.is_empty() || text.contains(['"', '\n', '\r']) {
            return Err(Error::usage(
                format!("--separator: {typed:?} cannot separate fields"),
                "give characters other than a quote or a line break, such as ';', '::', tab or space",
            ));
        }
        Ok(match text.as_bytes() {
            &[byte] => Separator::Byte(byte),
            _ => Separator::Text(text),
        })
    }

    /// The text before the first separator, and that after it if there is one.
    #[inline]
    fn split<'a>(&self, text: &'a str) -> (&'a str, Option<&'a str>) {
        let parts = match self {
            Separator::Byte(byte) => {
                memchr::memchr(*byte, text.as_bytes()).map(|at| (&text[..at], &text[at + 1..]))
            }
            Separator::Text(own) => text.split_once(own.as_str()),
            Separator::Spaces => {
                text.split_once([' ', '\t']).map(|(field, rest)| (field, rest.trim_ascii_start()))
            }
        };
        parts.map_or((text, None), |(field, rest)| (field, Some(rest)))
    }

    pub fn count(&self, mut text: &str) -> usize {
        let mut count = 0;
        while let (_, Some(rest)) = self.split(text) {
            count += 1;
            text = rest;
        }
        count
    }
}

/// How a quoted value holds a quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quoting {
    /// A quote is a character like any other.
    None,
    Doubled,
    /// As Spark, MySQL and PHP write it: `\"`, and `\\` for a backslash.
    Backslash,
}

#[derive(Default)]
pub(super) struct Record {
    text: String,
    fields: Vec<Range<usize>>,
    /// The lines on which it begins and ends.
    pub number: u64,
    pub last_number: u64,
    /// The separators on its last line, if it has several lines.
    pub last_separators: usize,
    /// Where a quoted field that is not yet closed begins in `text`.
    open: Option<usize>,
    /// Whether it has a quote that neither opens nor closes a field.
    has_stray_quote: bool,
}

impl Record {
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> + Clone {
        self.fields.iter().map(|span| self.text[span.clone()].trim())
    }

    pub fn field(&self, at: usize) -> &str {
        self.fields.get(at).map_or("", |span| self.text[span.clone()].trim())
    }

    pub fn filled(&self) -> usize {
        self.fields().filter(|field| !field.is_empty()).count()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub separator: Separator,
    pub quoting: Quoting,
}

impl Dialect {
    /// Moves `record` to the next one that has a value, and returns whether there is one.
    pub fn advance(&mut self, lines: &mut Lines, record: &mut Record) -> Result<bool, Error> {
        while record.text.len() + record.len() <= MOST_LINE_BYTES || record.open.is_none() {
            if !lines.advance()? {
                break;
            } else if self.feed(lines.number, lines.line(), record) {
                return Ok(true);
            }
        }
        if record.open.is_none() {
            return Ok(false);
        }
        let help = "close it; a value that begins with a quote must be quoted, with its own quotes doubled. If the file quotes nothing, pass --no-quotes";
        Err(lines.error(
            record.number,
            Fault::new("a quote opens here and is never closed".into(), help),
        ))
    }

    /// Begins a record with a line, or adds it to an open one. Returns whether that is whole and
    /// has a value.
    pub fn feed(&mut self, number: u64, line: &str, record: &mut Record) -> bool {
        let line = if self.separator == Separator::Spaces { line.trim_ascii() } else { line };
        record.last_number = number;
        if record.open.is_none() {
            record.number = number;
            record.text.clear();
            record.fields.clear();
        } else {
            record.last_separators = self.separator.count(line);
        }
        let has_quotes = record.open.is_some()
            || (self.quoting != Quoting::None && memchr::memchr(b'"', line.as_bytes()).is_some());
        if has_quotes {
            if self.quoting == Quoting::Doubled && self.needs_backslashes(line, record) {
                self.quoting = Quoting::Backslash;
            }
            self.split_quoted(line, self.quoting, record);
        } else {
            self.split_plain(line, record);
        }
        record.open.is_none() && record.fields().any(|field| !field.is_empty())
    }

    /// Whether the line is sound only if `\"` is a quote. In `"C:\logs\"` it is not.
    fn needs_backslashes(&self, line: &str, record: &Record) -> bool {
        let is_sound = |quoting| {
            let mut trial = Record { open: record.open.map(|_| 0), ..Record::default() };
            self.split_quoted(line, quoting, &mut trial);
            trial.open.is_none() && !trial.has_stray_quote
        };
        memchr::memchr(b'\\', line.as_bytes()).is_some()
            && line.contains("\\\"")
            && !is_sound(Quoting::Doubled)
            && is_sound(Quoting::Backslash)
    }

    fn split_plain(&self, line: &str, record: &mut Record) {
        record.text.push_str(line);
        let mut start = 0;
        if let Separator::Byte(separator) = self.separator {
            for end in memchr::memchr_iter(separator, line.as_bytes()) {
                record.fields.push(start..end);
                start = end + 1;
            }
        } else {
            while let (field, Some(rest)) = self.separator.split(&line[start..]) {
                record.fields.push(start..start + field.len());
                start = line.len() - rest.len();
            }
        }
        record.fields.push(start..line.len());
    }

    fn split_quoted(&self, line: &str, quoting: Quoting, record: &mut Record) {
        let mut next = Some(line);
        while let Some(rest) = next {
            let start = record.open.unwrap_or(record.text.len());
            let quoted = match record.open.take() {
                Some(_) => Some(rest),
                None => rest.trim_start_matches(' ').strip_prefix('"'),
            };
            let after = match quoted {
                None => rest,
                Some(quoted) => {
                    let Some(after) = copy_quoted(quoted, quoting, &mut record.text) else {
                        record.text.push('\n');
                        record.open = Some(start);
                        return;
                    };
                    after
                }
            };
            let (bare, following) = self.separator.split(after);
            if quoted.is_none() {
                record.has_stray_quote |= bare.contains('"');
            } else if !bare.trim_ascii().is_empty() {
                // The quotes are part of the value: `"Great Performances" Cats`.
                record.text.insert(start, '"');
                record.text.push('"');
                record.has_stray_quote = true;
            }
            record.text.push_str(bare);
            record.fields.push(start..record.text.len());
            next = following;
        }
    }
}

/// Copies a quoted value, and returns what follows its closing quote if the line has that.
fn copy_quoted<'a>(mut rest: &'a str, quoting: Quoting, value: &mut String) -> Option<&'a str> {
    let escape = if quoting == Quoting::Backslash { b'\\' } else { b'"' };
    while let Some(at) = memchr::memchr2(b'"', escape, rest.as_bytes()) {
        value.push_str(&rest[..at]);
        let (character, used) = match rest.as_bytes()[at..] {
            [_, b'"', ..] => ('"', 2),
            [b'"', ..] => return Some(&rest[at + 1..]),
            [_, b'\\', ..] => ('\\', 2),
            _ => ('\\', 1),
        };
        value.push(character);
        rest = &rest[at + used..];
    }
    value.push_str(rest);
    None
}

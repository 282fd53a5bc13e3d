//! A text's lines, whatever ends them, as UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::fault::{Fault, unreadable};
use super::text_file::TextFile;
use crate::Error;

pub(super) const MOST_LINE_BYTES: usize = 16 << 20;
/// What is looked at to tell a format, a separator and a header.
const HEAD_LINES: usize = 400;
const HEAD_BYTES: usize = 4 << 20;
const LINES_BETWEEN_REPORTS: u64 = 8192;

pub(super) struct Line {
    /// Lines are counted from 1.
    pub number: u64,
    pub text: String,
}

pub(super) struct Lines<'a> {
    pub text_file: &'a TextFile,
    /// The number of the current line, from 1.
    pub number: u64,
    line: String,
    file: File,
    text: BufReader<Box<dyn Read>>,
    is_after_return: bool,
    /// Is called with the number of stored bytes that have been read.
    progress: &'a dyn Fn(u64),
}

impl<'a> Lines<'a> {
    pub fn open(text_file: &'a TextFile, progress: &'a dyn Fn(u64)) -> Result<Lines<'a>, Error> {
        let unreadable = |error| unreadable(&text_file.name, error);
        let file = File::open(&text_file.file).map_err(unreadable)?;
        let bytes = text_file.read(file.try_clone().map_err(unreadable)?)?;
        let text = DecodeReaderBytesBuilder::new()
            .encoding(text_file.encoding)
            .bom_override(true)
            .utf8_passthru(text_file.encoding.is_none())
            .strip_bom(true)
            .build(bytes);
        Ok(Lines {
            text_file,
            number: 0,
            line: String::new(),
            file,
            text: BufReader::with_capacity(1 << 18, Box::new(text)),
            is_after_return: false,
            progress,
        })
    }

    /// The first lines that are not blank.
    pub fn head(text_file: &TextFile) -> Result<Vec<Line>, Error> {
        let mut lines = Lines::open(text_file, &|_| ())?;
        let mut head = Vec::new();
        let mut bytes = 0;
        while head.len() < HEAD_LINES
            && (bytes < HEAD_BYTES || head.len() < 3)
            && lines.advance()?
        {
            if !lines.line().trim().is_empty() {
                bytes += lines.line().len();
                head.push(Line { number: lines.number, text: lines.line().into() });
            }
        }
        Ok(head)
    }

    /// The current line, without the byte-order mark that each of several joined files may have.
    pub fn line(&self) -> &str {
        self.line.trim_start_matches('\u{feff}')
    }

    pub fn error(&self, number: u64, fault: Fault) -> Error {
        fault.at(&self.text_file.name, number)
    }

    /// Moves to the next line, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool, Error> {
        self.number += 1;
        if self.number.is_multiple_of(LINES_BETWEEN_REPORTS) {
            let position = self.file.stream_position().unwrap_or(0);
            (self.progress)(position.saturating_sub(self.text_file.offset()));
        }
        self.decode_next().map_err(|fault| self.error(self.number, fault))
    }

    fn decode_next(&mut self) -> Result<bool, Fault> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        let is_line = self.read(&mut bytes).map_err(|error| {
            Fault::new(error.to_string(), "if it is damaged or cut short, copy it again")
        })?;
        if bytes.len() > MOST_LINE_BYTES {
            let why = format!("it is longer than the limit of {} MiB", MOST_LINE_BYTES >> 20);
            return Err(Fault::new(why, "write one row on each line"));
        }
        let nul = if memchr::memchr(0, &bytes).is_some() { ": it has a NUL byte" } else { "" };
        // The decoder puts U+FFFD where bytes mean nothing in their encoding.
        let is_text = |line: &String| {
            nul.is_empty() && (self.text_file.encoding.is_none() || !line.contains('\u{fffd}'))
        };
        let Some(line) = String::from_utf8(bytes).ok().filter(is_text) else {
            let encoding = self.text_file.encoding.unwrap_or(encoding_rs::UTF_8).name();
            return Err(Fault::new(
                format!("it is not {encoding} text{nul}"),
                "name the file's encoding, as in --encoding latin-1, windows-1251, shift_jis, gbk or utf-16le",
            ));
        };
        self.line = line;
        Ok(is_line)
    }

    fn read(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        while line.len() <= MOST_LINE_BYTES {
            let ready = self.text.fill_buf()?;
            if ready.is_empty() {
                break;
            } else if std::mem::take(&mut self.is_after_return) && ready[0] == b'\n' {
                self.text.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', ready);
            line.extend_from_slice(&ready[..end.unwrap_or(ready.len())]);
            self.is_after_return = end.is_some_and(|end| ready[end] == b'\r');
            let used = end.map_or(ready.len(), |end| end + 1);
            self.text.consume(used);
            if end.is_some() {
                return Ok(true);
            }
        }
        Ok(!line.is_empty())
    }
}

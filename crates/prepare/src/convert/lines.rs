//! A file's lines, whatever ends them, through gzip and a byte-order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{Fault, Sink};
use crate::Error;

pub(super) const MOST_LINE_BYTES: usize = 16 << 20;
/// What is looked at to tell a format or a separator.
const HEAD: (usize, usize) = (200, 1 << 20);
const LINES_BETWEEN_REPORTS: u64 = 8192;

/// How files that are not text begin.
const BINARY: [(&[u8], &str, &str); 5] = [
    (b"PAR1", "Parquet already", "train on it as it is"),
    (b"PK\x03\x04", "a zip archive or a workbook", "unpack it, or save the sheet as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it; only gzip is read"),
    (b"BZh9", "compressed with bzip2", "unpack it; only gzip is read"),
    (b"\xfd7zXZ", "compressed with xz", "unpack it; only gzip is read"),
];

pub(super) struct Lines<'a> {
    pub path: &'a Path,
    /// That of the last line, from 1.
    pub number: u64,
    pub line: String,
    file: File,
    text: BufReader<Box<dyn Read>>,
    is_after_return: bool,
    /// Is told the bytes of the file that have been read.
    progress: &'a dyn Fn(u64),
}

impl<'a> Lines<'a> {
    pub fn open(path: &'a Path, progress: &'a dyn Fn(u64)) -> Result<Lines<'a>, Error> {
        let unreadable =
            |error: io::Error| Error::Input(format!("cannot read {}: {error}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        let mut bytes = BufReader::new(file.try_clone().map_err(unreadable)?);
        let start = bytes.fill_buf().map_err(unreadable)?;
        if let Some((_, what, help)) = BINARY.iter().find(|(magic, ..)| start.starts_with(magic)) {
            return Err(Error::input(format!("{} is {what}", path.display()), help));
        }
        let bytes: Box<dyn Read> = if start.starts_with(b"\x1f\x8b") {
            Box::new(MultiGzDecoder::new(bytes))
        } else {
            Box::new(bytes)
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let text = BufReader::with_capacity(1 << 18, Box::new(text) as Box<dyn Read>);
        Ok(Lines {
            path,
            number: 0,
            line: String::new(),
            file,
            text,
            is_after_return: false,
            progress,
        })
    }

    /// The first lines that are not blank.
    pub fn head(path: &Path) -> Result<Vec<String>, Error> {
        let (mut lines, mut head, mut bytes) = (Lines::open(path, &|_| ())?, Vec::new(), 0);
        while head.len() < HEAD.0 && bytes < HEAD.1 && lines.advance()? {
            bytes += lines.line.len();
            head.extend((!lines.line.trim().is_empty()).then(|| lines.line.clone()));
        }
        Ok(head)
    }

    pub fn error(&self, number: u64, Fault(why, help): Fault) -> Error {
        Error::input(format!("{}, line {number}: {why}", self.path.display()), help)
    }

    /// Moves to the next line, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        self.number += 1;
        let fault = match self.read(&mut bytes).map(|is_line| (is_line, String::from_utf8(bytes))) {
            Err(error) => Fault(error.to_string(), "if it is damaged or cut short, copy it again"),
            Ok((_, line))
                if line.as_ref().map_or_else(|error| error.as_bytes().len(), String::len)
                    > MOST_LINE_BYTES =>
            {
                Fault(
                    format!("it is longer than the limit of {} MiB", MOST_LINE_BYTES >> 20),
                    "write one row on each line",
                )
            }
            Ok((is_line, Ok(line))) if memchr::memchr(0, line.as_bytes()).is_none() => {
                self.line = line;
                if self.number.is_multiple_of(LINES_BETWEEN_REPORTS) {
                    (self.progress)(self.file.stream_position().unwrap_or(0));
                }
                return Ok(is_line);
            }
            Ok(_) => Fault(
                "it is not UTF-8 text".into(),
                "save the file as UTF-8; in Excel that is \"CSV UTF-8\"",
            ),
        };
        Err(self.error(self.number, fault))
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

    /// For a format with a row on each line. `read` says whether the line was one.
    pub fn rows<S: Sink>(
        &mut self,
        sink: &mut S,
        mut read: impl FnMut(&str, &mut S) -> Result<bool, Fault>,
    ) -> Result<(), Error> {
        while self.advance()? {
            // Files that were joined may each have had a byte-order mark.
            let line = self.line.trim_start_matches('\u{feff}');
            if !line.trim().is_empty()
                && read(line, sink).map_err(|fault| self.error(self.number, fault))?
            {
                sink.end_row()?;
            }
        }
        Ok(())
    }
}

//! The texts that the inputs hold: files and the members of zip archives, decompressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use xdl_data::{ListedFile, list_files};

use super::documents::is_document;
use super::fault::{no_rows, unreadable};
use super::zip::{self, ZipMember};
use crate::Error;

/// Enough to tell a kind of file by. A tar archive says what it is last.
const MAGIC_BYTES: u64 = 264;
/// What `zstd --long` can ask for.
const ZSTD_WINDOW_LOG: u32 = 31;

/// A file of text, on its own or in a zip archive. It may be compressed.
pub(super) struct TextFile {
    /// The name that messages give. A member's is the archive's path, and then its own.
    pub name: PathBuf,
    pub file: PathBuf,
    pub member: Option<ZipMember>,
    /// Its size as it is stored.
    pub bytes: u64,
    /// `None` stands for UTF-8.
    pub encoding: Option<&'static Encoding>,
}

/// The encoding that `--encoding` names, in the web's spelling or in Python's.
pub(super) fn encoding_named(name: &str) -> Result<Option<&'static Encoding>, Error> {
    let hyphenated = name.to_ascii_lowercase().replace('_', "-");
    let joined = hyphenated.replace('-', "");
    let label = match joined.as_str() {
        "utf8sig" => "utf-8",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "macroman" => "macintosh",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        other => other,
    };
    let found = [name, &hyphenated, label]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    let Some(encoding) = found else {
        return Err(Error::usage(
            format!("--encoding: {name:?} is not an encoding that can be read"),
            "name one such as latin-1, windows-1251, shift_jis, gbk or utf-16le",
        ));
    };
    Ok((encoding != encoding_rs::UTF_8).then_some(encoding))
}

/// The archive and the path within it, for an input such as `data.zip/logs/day-1.csv`.
fn within_archive(input: &Path) -> Option<(&Path, &Path)> {
    let archive = input.ancestors().skip(1).find(|path| path.is_file())?;
    if !is_zip(archive).ok()? {
        return None;
    }
    Some((archive, input.strip_prefix(archive).ok()?))
}

fn is_zip(path: &Path) -> Result<bool, Error> {
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(4).read_to_end(&mut start))
        .map_err(|error| Error::Input(format!("cannot read {}: {error}", path.display())))?;
    Ok(matches!(&start[..], b"PK\x03\x04" | b"PK\x05\x06"))
}

/// The files that `inputs` mean, and the texts in them.
pub(super) fn list(
    inputs: &[String],
    encoding: Option<&'static Encoding>,
) -> Result<(Vec<ListedFile>, Vec<TextFile>), Error> {
    let paths = || inputs.iter().map(Path::new);
    let outer = paths().map(|path| within_archive(path).map_or(path, |(archive, _)| archive));
    let files = list_files(&Vec::from_iter(outer.map(|path| path.to_string_lossy().into_owned())))?;
    let inner_paths: Vec<_> = paths().filter_map(within_archive).collect();
    let mut text_files = Vec::new();
    for ListedFile { path, bytes, .. } in &files {
        let is_named = || paths().any(|input| input == path);
        if is_document(path) && files.len() > 1 && !is_named() {
            tracing::info!("passing over {}, which is no data", path.display());
        } else if is_zip(path)? {
            let wanted = inner_paths.iter().filter(|(archive, _)| archive == path);
            let wanted: Vec<_> = wanted.map(|(_, inner)| *inner).collect();
            for member in zip::members(path, &wanted)? {
                text_files.push(TextFile {
                    name: path.join(&member.name),
                    file: path.clone(),
                    bytes: member.stored.end - member.stored.start,
                    member: Some(member),
                    encoding,
                });
            }
        } else {
            text_files.push(TextFile {
                name: path.clone(),
                file: path.clone(),
                member: None,
                bytes: *bytes,
                encoding,
            });
        }
    }
    if text_files.is_empty() {
        return Err(no_rows(&files[0].path));
    }
    Ok((files, text_files))
}

/// The first bytes, and a reader that still begins with them.
fn peek(mut bytes: Box<dyn Read>) -> io::Result<(Vec<u8>, impl BufRead)> {
    let mut start = Vec::new();
    bytes.by_ref().take(MAGIC_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), BufReader::with_capacity(1 << 16, io::Cursor::new(start).chain(bytes))))
}

fn decompressed(bytes: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let (start, bytes) = peek(bytes)?;
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        // The second is a frame to skip, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(bytes))
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(bytes, true)),
        _ => Box::new(bytes),
    })
}

/// What a file that is not text is, and what to do about it.
fn binary_kind(start: &[u8]) -> Option<(&'static str, &'static str)> {
    Some(match start {
        [b'P', b'A', b'R', b'1', ..] => ("Parquet already", "train on it as it is"),
        [b'P', b'K', 3, 4, ..] => ("an archive or a workbook within an archive", "unpack it"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("a workbook", "save the sheet as CSV"),
        [b'7', b'z', 0xbc, 0xaf, ..] => ("a 7z archive", "unpack it"),
        [b'R', b'a', b'r', b'!', 0x1a, ..] => ("a RAR archive", "unpack it"),
        _ if start.get(257..262) == Some(b"ustar") && start.contains(&0) => {
            ("a tar archive", "unpack it with `tar xf`, and convert the folder")
        }
        _ => return None,
    })
}

impl TextFile {
    /// The text, in its own encoding, from an open `file`.
    pub fn read(&self, file: File) -> Result<Box<dyn Read>, Error> {
        let stored = match &self.member {
            Some(member) => member.read(file),
            None => Ok(Box::new(file) as Box<dyn Read>),
        };
        let (start, text) = stored
            .and_then(decompressed)
            .and_then(peek)
            .map_err(|error| unreadable(&self.name, error))?;
        if let Some((what, help)) = binary_kind(&start) {
            return Err(Error::input(format!("{} is {what}", self.name.display()), help));
        }
        Ok(Box::new(text))
    }

    /// Where it begins in its file.
    pub fn offset(&self) -> u64 {
        self.member.as_ref().map_or(0, |member| member.stored.start)
    }
}

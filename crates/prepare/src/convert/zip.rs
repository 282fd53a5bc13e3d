//! The members of a zip archive that hold data. They are read in place, and never unpacked.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::CrcReader;
use rawzip::{CompressionMethod, ZipArchive};
use xdl_data::natural_order;

use super::documents::is_document;
use super::fault::unreadable;
use crate::Error;

const METHODS: [CompressionMethod; 6] = [
    CompressionMethod::STORE,
    CompressionMethod::DEFLATE,
    CompressionMethod::DEFLATE64,
    CompressionMethod::BZIP2,
    CompressionMethod::ZSTD,
    CompressionMethod::XZ,
];

pub(super) struct ZipMember {
    pub name: PathBuf,
    /// Its bytes in the archive.
    pub stored: Range<u64>,
    method: CompressionMethod,
    is_encrypted: bool,
    checksum: u32,
}

fn all_members(path: &Path) -> Result<Vec<ZipMember>, rawzip::Error> {
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(File::open(path)?, &mut buffer)?;
    let mut entries = archive.entries(&mut buffer);
    let mut members = Vec::new();
    while let Some(entry) = entries.next_entry()? {
        if entry.is_dir() {
            continue;
        }
        let (start, end) = archive.get_entry(entry.wayfinder())?.compressed_data_range();
        let name = String::from_utf8_lossy(entry.file_path().as_ref()).replace('\\', "/");
        members.push(ZipMember {
            name: name.trim_start_matches("./").trim_start_matches('/').into(),
            stored: start..end,
            method: entry.compression_method(),
            is_encrypted: entry.flags().is_encrypted(),
            checksum: entry.crc32(),
        });
    }
    Ok(members)
}

/// As in a folder: `__MACOSX`, `.DS_Store`, `_SUCCESS`.
fn is_hidden(name: &Path) -> bool {
    name.iter().any(|part| matches!(part.as_encoded_bytes(), [b'_' | b'.', ..]))
}

/// The members that hold data, in natural order: those in or under `wanted`, or else all.
pub(super) fn members(path: &Path, wanted: &[&Path]) -> Result<Vec<ZipMember>, Error> {
    let mut members = all_members(path).map_err(|error| unreadable(path, error))?;
    members.sort_by(|a, b| natural_order(&a.name, &b.name));
    let has = |name: &Path| members.iter().any(|member| member.name.starts_with(name));
    if has("[Content_Types].xml".as_ref()) || has("content.xml".as_ref()) {
        let message = format!("{} is a workbook", path.display());
        return Err(Error::input(message, "save the sheet as CSV"));
    }
    if let Some(missing) = wanted.iter().find(|name| !has(name)) {
        let names: Vec<_> = members.iter().take(20).map(|member| &member.name).collect();
        let message = format!("{} holds no {}", path.display(), missing.display());
        return Err(Error::input(message, format!("it holds {names:?}")));
    }
    members.retain(|ZipMember { name, .. }| {
        if wanted.contains(&name.as_path()) {
            return true;
        }
        let is_wanted = wanted.is_empty() || wanted.iter().any(|folder| name.starts_with(folder));
        if !is_wanted || is_hidden(name) {
            return false;
        }
        if is_document(name) {
            tracing::info!("passing over {}, which is no data", path.join(name).display());
        }
        !is_document(name)
    });
    for member in &members {
        let why = if member.is_encrypted {
            "is encrypted".to_owned()
        } else if !METHODS.contains(&member.method) {
            format!("is compressed with the method {}", member.method)
        } else {
            continue;
        };
        let message = format!("{} {why}", path.join(&member.name).display());
        return Err(Error::input(message, "unpack the archive, and convert its files"));
    }
    Ok(members)
}

impl ZipMember {
    pub fn read(&self, mut archive: File) -> io::Result<Box<dyn Read>> {
        archive.seek(SeekFrom::Start(self.stored.start))?;
        let stored = BufReader::new(archive.take(self.stored.end - self.stored.start));
        let bytes: Box<dyn Read> = match self.method {
            CompressionMethod::DEFLATE => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
            CompressionMethod::DEFLATE64 => {
                Box::new(deflate64::Deflate64Decoder::with_buffer(stored))
            }
            CompressionMethod::BZIP2 => Box::new(bzip2::bufread::BzDecoder::new(stored)),
            CompressionMethod::ZSTD => Box::new(zstd::Decoder::with_buffer(stored)?),
            CompressionMethod::XZ => Box::new(lzma_rust2::XzReader::new(stored, false)),
            _ => Box::new(stored),
        };
        Ok(Box::new(Checked { bytes: CrcReader::new(bytes), checksum: self.checksum }))
    }
}

/// Fails at the end of bytes that do not have the checksum.
struct Checked {
    bytes: CrcReader<Box<dyn Read>>,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(out)?;
        if count == 0 && !out.is_empty() && self.bytes.crc().sum() != self.checksum {
            return Err(io::Error::other("its checksum is not the one that the archive gives"));
        }
        Ok(count)
    }
}

//! A stored file, as the Parquet decoder reads it.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};
use xdl_storage::File;

/// Only pages' headers are read as a stream.
const STREAM_BYTES: u64 = 4 << 10;

#[derive(Clone)]
pub(crate) struct ParquetInput {
    pub file: Arc<File>,
}

impl Length for ParquetInput {
    fn len(&self) -> u64 {
        self.file.bytes
    }
}

impl ChunkReader for ParquetInput {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> Result<HeaderReader> {
        Ok(HeaderReader { file: self.file.clone(), next: start, ready: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let end = start.checked_add(length as u64).filter(|&end| end <= self.file.bytes);
        let Some(end) = end else {
            return Err(ParquetError::EOF("a page lies beyond the file's end".into()));
        };
        self.file.read(start..end).map_err(|error| ParquetError::External(error.into()))
    }
}

pub(crate) struct HeaderReader {
    file: Arc<File>,
    next: u64,
    ready: Bytes,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() && self.next < self.file.bytes {
            let range = self.next..self.file.bytes.min(self.next + STREAM_BYTES);
            self.ready = self.file.read_some(range).map_err(io::Error::other)?;
            self.next += self.ready.len() as u64;
        }
        let count = out.len().min(self.ready.len());
        out[..count].copy_from_slice(&self.ready.split_to(count));
        Ok(count)
    }
}

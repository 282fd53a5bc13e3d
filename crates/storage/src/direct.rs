//! Reads a large local file past the page cache.
//!
//! A checkpoint is read once. On its way through the cache, each page of it would be allocated,
//! copied and reclaimed again, on the cores that should be filling the tables.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Direct reads begin and end at multiples of this, in the file and in memory.
const BLOCK_BYTES: usize = 4096;
/// Below this, the cache costs too little to matter.
const DIRECT_FROM_BYTES: usize = 4 << 20;

/// Fills `pages`, which begin at a page's edge, from the file's start.
pub(crate) fn read_whole(file: &File, pages: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    if pages.len() >= DIRECT_FROM_BYTES && !is_cached(file, pages.len() / 2) {
        done = read_blocks_directly(file, pages)?;
    }
    file.read_exact_at(&mut pages[done..], done as u64)
}

/// Reads the whole blocks, and returns their length. That is 0 where the volume has no direct reads.
#[cfg(target_os = "linux")]
fn read_blocks_directly(file: &File, pages: &mut [u8]) -> io::Result<usize> {
    use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

    let flags = fcntl_getfl(file)?;
    if fcntl_setfl(file, flags | OFlags::DIRECT).is_err() {
        return Ok(0);
    }
    let length = pages.len() / BLOCK_BYTES * BLOCK_BYTES;
    let read = file.read_exact_at(&mut pages[..length], 0);
    fcntl_setfl(file, flags)?;
    // If the fault is the disk's, the plain read meets it too and reports it.
    Ok(if read.is_ok() { length } else { 0 })
}

/// Whether the byte at `offset` can be read with no wait for the disk. A volume that cannot tell is
/// taken to have it cached, which leaves it to the plain read.
#[cfg(target_os = "linux")]
fn is_cached(file: &File, offset: usize) -> bool {
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    let mut byte = [0];
    let buffers = &mut [io::IoSliceMut::new(&mut byte)];
    preadv2(file, buffers, offset as u64, ReadWriteFlags::NOWAIT) != Err(Errno::AGAIN)
}

#[cfg(not(target_os = "linux"))]
fn read_blocks_directly(_: &File, _: &mut [u8]) -> io::Result<usize> {
    Ok(0)
}

#[cfg(not(target_os = "linux"))]
fn is_cached(_: &File, _: usize) -> bool {
    true
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;

    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn whole_blocks_are_read_directly_wherever_the_volume_allows_it() {
        use rustix::fs::{Mode, OFlags, open};

        let bytes: Vec<u8> = (0..3 * BLOCK_BYTES + 5).map(|at| (at % 251) as u8).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().write_all_at(&bytes, 0).unwrap();
        let is_allowed = open(file.path(), OFlags::DIRECT, Mode::empty()).is_ok();
        let mut pages = MmapMut::map_anon(bytes.len()).unwrap();
        let done = read_blocks_directly(file.as_file(), &mut pages).unwrap();
        assert_eq!(done, if is_allowed { 3 * BLOCK_BYTES } else { 0 });
        assert!(pages[..done] == bytes[..done]);
    }

    #[test]
    fn a_file_reads_the_same_whether_it_is_cached_or_not_and_a_short_one_is_an_error() {
        let bytes: Vec<u8> = (0..DIRECT_FROM_BYTES + 5000).map(|at| (at % 251) as u8).collect();
        for length in [100, DIRECT_FROM_BYTES, bytes.len()] {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(&bytes[..length], 0).unwrap();
            file.sync_all().unwrap();
            for is_dropped in [false, true] {
                let read = |length| {
                    if is_dropped {
                        #[cfg(target_os = "linux")]
                        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
                    }
                    let mut pages = MmapMut::map_anon(length).unwrap();
                    read_whole(&file, &mut pages).map(|()| pages)
                };
                assert!(read(length).unwrap()[..] == bytes[..length]);
                assert!(read(length + 2 * BLOCK_BYTES).is_err());
            }
        }
    }
}

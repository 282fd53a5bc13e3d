//! Memory for whole files.
//!
//! It is in pages of its own, which go back to the system when they are dropped. An allocator would
//! keep them long after a checkpoint has been loaded.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::MmapMut;

type Spares = Mutex<Vec<MmapMut>>;

/// While it lives, each file that is read takes the memory of one that has been dropped. The system
/// would have to clear new pages.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Spares>);

/// Memory that begins at a page's edge, and goes back to its [`Buffers`] when it is dropped.
pub(crate) struct Buffer {
    pages: Option<MmapMut>,
    len: usize,
    home: Weak<Spares>,
}

impl Buffers {
    /// Its bytes may be those of an earlier file.
    pub(crate) fn take(&self, len: usize) -> io::Result<Buffer> {
        let spare = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let pages = match spare.filter(|pages| pages.len() >= len) {
            Some(pages) => pages,
            // The margin lets files of about one size share the memory.
            None => map(len + len / 32)?,
        };
        Ok(Buffer { pages: Some(pages), len, home: Arc::downgrade(&self.0) })
    }
}

fn map(len: usize) -> io::Result<MmapMut> {
    let pages = MmapMut::map_anon(len)?;
    // Only advice, which saves most of the page faults where the kernel takes it.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.pages.as_ref().expect("there until it is dropped")[..self.len]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.pages.as_mut().expect("there until it is dropped")[..self.len]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.lock().unwrap_or_else(PoisonError::into_inner).extend(self.pages.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Folder;

    #[test]
    fn a_file_takes_the_memory_of_a_dropped_one_and_shows_none_of_its_bytes() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::open(root.path()).unwrap();
        let buffers = Buffers::default();
        let read = |byte: u8, len: usize| {
            folder.write("file", vec![byte; len]).unwrap();
            let bytes = folder.read_with("file", &buffers).unwrap().unwrap();
            assert!(bytes == vec![byte; len]);
            bytes
        };
        let first = read(1, 9000);
        let held = read(2, 9000);
        let address = first.as_ptr();
        drop(first);
        assert_eq!(buffers.0.lock().unwrap().len(), 1);
        assert_eq!(read(3, 5000).as_ptr(), address);
        read(4, 50_000);
        read(5, 0);
        assert!(held == vec![2; 9000]);
    }
}

//! Writing a file only if there is none, also where the storage has no such operation.
//!
//! | Storage | How one writer wins |
//! |---|---|
//! | a disk | it makes a hard link |
//! | one without hard links | it renames its file into place while it holds a marker |
//! | an object store | `If-None-Match` |
//! | one that ignores or refuses that | it finds no file, writes, waits, and still finds its own |

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::PutMode;
use rustix::io::Errno;

use crate::connect::PATIENCE;
use crate::error::{broke_in_transit, errno};
use crate::runtime::RUNTIME;
use crate::{Error, Folder};

/// How volumes say that they have no hard links.
const NO_LINKS: [Errno; 8] = [
    Errno::PERM,
    Errno::ACCESS,
    Errno::NOTSUP,
    Errno::OPNOTSUPP,
    Errno::NOSYS,
    Errno::MLINK,
    Errno::XDEV,
    Errno::INVAL,
];
/// A marker is held for two system calls, so one that stays this long is a dead writer's.
const ABANDONED: Duration = Duration::from_secs(10);
/// By then a rival that also found no file has written its own.
const SETTLE: Duration = Duration::from_secs(1);

/// Returns text that no other call, in any process, gives.
pub fn nonce() -> String {
    let draw =
        || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    format!("{:016x}{:016x}", draw(), draw())
}

impl Folder {
    /// Returns false, and changes nothing, if the file exists with other bytes.
    ///
    /// An object store may have taken an attempt whose answer was lost, so there the bytes tell
    /// whose file it is. Callers that race must write different ones.
    pub fn write_new(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool, Error> {
        if self.is_local() {
            self.write_new_file(name, bytes.into())
        } else {
            self.write_new_object(name, bytes.into())
        }
    }

    fn create_if_absent(&self, name: &str, bytes: &Bytes) -> object_store::Result<()> {
        let key = self.key(name);
        let put = self.store.put_opts(&key, bytes.clone().into(), PutMode::Create.into());
        RUNTIME.block_on(put).map(drop)
    }

    fn write_new_file(&self, name: &str, bytes: Bytes) -> Result<bool, Error> {
        if self.creates_exclusively.get() != Some(&false) {
            match self.create_if_absent(name, &bytes) {
                Ok(()) => return Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(false),
                Err(error) if errno(&error).is_some_and(|errno| NO_LINKS.contains(&errno)) => {}
                Err(error) => return Err(self.failed("write", name, &error)),
            }
        }
        let is_new = write_without_links(&self.path(name), &bytes)
            .map_err(|error| self.failed("write", name, &error))?;
        self.creates_exclusively.get_or_init(|| false);
        Ok(is_new)
    }

    fn write_new_object(&self, name: &str, bytes: Bytes) -> Result<bool, Error> {
        if self.creates_exclusively.get() != Some(&true)
            && let Some(stored) = self.read(name)?
        {
            return Ok(stored == bytes);
        }
        let began = Instant::now();
        loop {
            match self.create_if_absent(name, &bytes) {
                Ok(()) => break,
                // With no file there, it met another write that is still under way.
                Err(error @ object_store::Error::AlreadyExists { .. }) => match self.read(name)? {
                    Some(stored) => return Ok(stored == bytes),
                    None if began.elapsed() < PATIENCE => {}
                    None => return Err(self.failed("write", name, &error)),
                },
                Err(error) if refuses_conditions(&error) => {
                    self.write(name, bytes.clone())?;
                    self.creates_exclusively.get_or_init(|| false);
                    break;
                }
                Err(error) if broke_in_transit(&error) && began.elapsed() < PATIENCE => {}
                Err(error) => return Err(self.failed("write", name, &error)),
            }
            std::thread::sleep(Duration::from_millis(500));
        }

        // A store that keeps the condition refuses the same write a second time.
        if self.creates_exclusively.get().is_none() {
            match self.create_if_absent(name, &bytes) {
                Ok(()) => _ = self.creates_exclusively.set(false),
                Err(object_store::Error::AlreadyExists { .. }) => {
                    _ = self.creates_exclusively.set(true)
                }
                // The next file will tell.
                Err(_) => {}
            }
        }
        if self.creates_exclusively.get() == Some(&true) {
            return Ok(true);
        }
        std::thread::sleep(SETTLE);
        Ok(self.read(name)?.is_some_and(|stored| stored == bytes))
    }
}

fn refuses_conditions(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotImplemented { .. })
        || error.to_string().contains("<Code>NotImplemented</Code>")
}

/// Listings hide a name that ends in `#` and digits, and a sweep removes it.
fn hidden(path: &Path, digits: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!("#{digits}"));
    name.into()
}

fn write_without_links(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let folder = path.parent().expect("a file in a folder");
    fs::create_dir_all(folder)?;
    let staged = hidden(path, &nonce().replace(char::is_alphabetic, "1"));
    let placed = write_durably(&staged, bytes).and_then(|()| rename_new(&staged, path));
    if matches!(placed, Ok(true)) {
        File::open(folder)?.sync_all()?;
    } else {
        let _ = fs::remove_file(&staged);
    }
    placed
}

fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Returns false if `to` exists.
fn rename_new(from: &Path, to: &Path) -> io::Result<bool> {
    let marker = hidden(to, "0");
    let mut since = Instant::now();
    while let Err(error) = File::create_new(&marker) {
        if error.kind() != ErrorKind::AlreadyExists {
            return Err(error);
        } else if to.try_exists()? {
            return Ok(false);
        } else if since.elapsed() > ABANDONED {
            fs::remove_file(&marker)?;
            since = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let renamed = match to.try_exists() {
        Ok(false) => fs::rename(from, to).map(|()| true),
        other => other.map(|_| false),
    };
    let _ = fs::remove_file(&marker);
    renamed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_links_one_of_many_writers_wins_and_nothing_else_is_left() {
        let folder = tempfile::tempdir().unwrap();
        for round in 0..20 {
            let path = &folder.path().join(format!("inner/{round}"));
            let winners: Vec<u8> = std::thread::scope(|scope| {
                let write = |writer: u8| {
                    scope.spawn(move || write_without_links(path, &[writer; 999]).unwrap())
                };
                let threads: Vec<_> = (0..8).map(write).collect();
                let results = (0..).zip(threads.into_iter().map(|thread| thread.join().unwrap()));
                results.filter(|(_, has_won)| *has_won).map(|(writer, _)| writer).collect()
            });
            assert_eq!(winners.len(), 1);
            assert_eq!(fs::read(path).unwrap(), [winners[0]; 999]);
        }
        assert_eq!(fs::read_dir(folder.path().join("inner")).unwrap().count(), 20);
    }
}

//! Which of a followed folder's files have been learnt.
//!
//! | A file | Is |
//! |---|---|
//! | with the path and the version of one that was taken | that one; it is not opened |
//! | with the bytes of one that is no longer there, and its name or its inode | that one, moved |
//! | any other, even under an old name | new |
//!
//! A Delta table is followed by its versions, so that compacting it brings no new rows.

use std::collections::BTreeMap;
use std::path::Path;

use ahash::{AHashMap, AHashSet};
use serde::{Deserialize, Serialize};
use xdl_batch::id;
use xdl_delta::{Entry, Table};
use xdl_storage::File;

use crate::files::{Identity, each_once, list_path, why_passed_over};
use crate::footer::Footer;
use crate::{Error, Listed, Stamp};

/// Of the files that have left the folder, this many of the latest are remembered.
const MOST_ABSENT: usize = 128;
const RECORD_WORDS: usize = 7;

/// Hashes of what is known of a file that was taken, and 0 for what is not.
#[derive(Clone, Copy, Default)]
struct Record {
    path: u64,
    version: u64,
    /// Its own name with its folders' values, which a move of the whole folder keeps.
    name: u64,
    /// With its time of writing, which a renaming keeps.
    inode: u64,
    bytes: u64,
    fingerprint: u64,
    checksum: u64,
}

fn path_key(path: &Path) -> u64 {
    id::of_bytes(path.as_os_str().as_encoded_bytes())
}

impl Record {
    /// What a listing shows.
    fn of_place(file: &Listed) -> Record {
        let mut name = file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for (key, value) in file.partition() {
            name += &format!("/{key}={}", value.unwrap_or_default());
        }
        let inode = match file.identity {
            Identity::Inode { inode, modified: [seconds, nanoseconds], .. } => {
                id::of_pair(inode, id::of_pair(seconds as u64, nanoseconds as u64))
            }
            Identity::Name(_) => 0,
        };
        Record {
            path: path_key(&file.path),
            version: id::of_bytes(file.version.as_bytes()),
            name: id::of_bytes(name.as_bytes()),
            inode,
            bytes: file.bytes,
            ..Record::default()
        }
    }

    fn with_bytes(self, stamp: &Stamp) -> Record {
        Record {
            bytes: stamp.bytes,
            fingerprint: id::of_bytes(stamp.fingerprint.as_bytes()),
            checksum: stamp.checksum.as_ref().map_or(0, |sum| id::of_bytes(sum.as_bytes())),
            ..self
        }
    }
}

/// How far a Delta table has been followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableMark {
    version: u64,
    /// Whether all of that version has been learnt, or else is being.
    is_learnt: bool,
    /// Up to this version, commits that rewrite rows are passed over.
    passes_until: u64,
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// In the order of their taking.
    records: Vec<Record>,
    /// By the table's id.
    pub tables: BTreeMap<String, TableMark>,
    /// Whether the next look lets each table's rewrites so far pass.
    pub forgives_rewrites: bool,
    /// At the last look: each table's version, and the paths of its files.
    versions: BTreeMap<String, u64>,
    table_files: AHashSet<u64>,
}

/// What a look has found.
#[derive(Default)]
pub struct Look {
    /// In natural order. Not all need be finished.
    pub new: Vec<Listed>,
    /// Why some of the paths gave no files. A folder may be empty, or not made yet.
    pub problems: Vec<Error>,
    /// Each leftover and each link that leads nowhere, in words.
    pub passed_over: Vec<String>,
}

/// The rows of a file whose writer has finished it, which shows in its footer. Otherwise, why it
/// seems unfinished.
pub fn finished_rows(file: &Listed) -> Result<u64, Error> {
    Ok(Footer::open(file)?.rows())
}

impl Ledger {
    /// Checkpoint format 1 has 16 hexadecimal digits of each path's hash, and no more.
    pub fn of_paths(digits: &str) -> Ledger {
        let paths = digits
            .as_bytes()
            .chunks(16)
            .filter_map(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let records = paths.map(|path| Record { path, ..Record::default() }).collect();
        Ledger { records, ..Ledger::default() }
    }

    pub fn of_bytes(bytes: &[u8]) -> Ledger {
        let (words, _) = bytes.as_chunks();
        let (records, _) = words.as_chunks::<RECORD_WORDS>();
        let records = records.iter().map(|words| {
            let [path, version, name, inode, bytes, fingerprint, checksum] =
                words.map(u64::from_le_bytes);
            Record { path, version, name, inode, bytes, fingerprint, checksum }
        });
        Ledger { records: records.collect(), ..Ledger::default() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let words = self.records.iter().flat_map(|own| {
            [own.path, own.version, own.name, own.inode, own.bytes, own.fingerprint, own.checksum]
        });
        words.flat_map(u64::to_le_bytes).collect()
    }

    /// `stamp` is that of the bytes that were learnt.
    pub fn take(&mut self, file: &Listed, stamp: &Stamp) {
        let mut record = Record::of_place(file).with_bytes(stamp);
        if file.delta.is_none() {
            record.version = id::of_bytes(stamp.version.as_bytes());
        }
        self.records.push(record);
    }

    /// Notes that every file of the last look has been taken.
    pub fn catch_up(&mut self) {
        for (id, version) in std::mem::take(&mut self.versions) {
            let mark = self.tables.get_mut(&id).expect("the look has marked it");
            mark.version = version;
            mark.is_learnt = true;
        }
        let table_files = std::mem::take(&mut self.table_files);
        if !table_files.is_empty() {
            self.records.retain(|record| !table_files.contains(&record.path));
        }
    }

    /// The files of a table that its mark does not cover.
    fn read_log(&mut self, root: &Path) -> Result<(Table, Vec<Entry>), Error> {
        let (table, live) = xdl_delta::read_log(root, None)?;
        let first = TableMark { version: table.version, is_learnt: false, passes_until: 0 };
        let mark = self.tables.entry(table.id.clone()).or_insert(first);
        let mut entries = match mark.is_learnt {
            true => Vec::new(),
            false if mark.version == table.version => live,
            false => xdl_delta::read_log(root, Some(mark.version))?.1,
        };
        for added in xdl_delta::added_since(&table, mark.version)? {
            if !added.rewrites {
                entries.push(added.entry);
            } else if self.forgives_rewrites && added.version > mark.passes_until {
                tracing::warn!(
                    "{}: version {} rewrote rows, and is passed over",
                    root.display(),
                    added.version
                );
                mark.passes_until = added.version;
            } else if added.version > mark.passes_until && added.entry.deleted_count() == 0 {
                return Err(Error::Changed(format!(
                    "{}: version {} has rewritten rows, so its new ones cannot be told from those that were learnt\n  help: follow a table that is only appended to; a new run with --init-from goes on past this version",
                    root.display(),
                    added.version
                )));
            }
        }
        self.versions.insert(table.id.clone(), table.version);
        Ok((table, entries))
    }

    /// Lists the paths, and forgets most of the files that have left them.
    pub fn look(&mut self, paths: &[String]) -> Look {
        let mut look = Look::default();
        let mut files = Vec::new();
        self.versions.clear();
        for path in paths {
            let tables = self.versions.len();
            match list_path(path, &mut |root| self.read_log(root)) {
                Ok((more, passed_over)) => {
                    files.extend(more);
                    look.passed_over.extend(passed_over.iter().map(|path| why_passed_over(path)));
                }
                Err(Error::NoFiles(_)) if self.versions.len() > tables => {}
                Err(error) => look.problems.push(error),
            }
        }
        self.forgives_rewrites = false;
        let files = each_once(files);
        let of_tables = files.iter().filter(|file| file.delta.is_some());
        self.table_files = of_tables.map(|file| path_key(&file.path)).collect();

        let mut is_present = vec![false; self.records.len()];
        let unknown = self.match_versions(files, &mut is_present);
        let new = self.match_bytes(unknown, &mut is_present, &mut look.problems);
        // A volume that is not mounted looks like an empty folder.
        if look.problems.is_empty() {
            let absent = is_present.iter().filter(|is_present| !**is_present).count();
            let mut surplus = absent.saturating_sub(MOST_ABSENT);
            let mut is_present = is_present.into_iter();
            self.records.retain(|_| {
                let is_dropped = is_present.next() == Some(false) && surplus > 0;
                surplus -= usize::from(is_dropped);
                !is_dropped
            });
        }
        Look { new, ..look }
    }

    /// Returns the files that have no record of their very path and version.
    fn match_versions(&self, mut files: Vec<Listed>, is_present: &mut [bool]) -> Vec<Listed> {
        let records = self.records.iter().enumerate();
        let known: AHashMap<_, _> =
            records.map(|(at, own)| ((own.path, own.version), at)).collect();
        files.retain(|file| {
            let key = (path_key(&file.path), id::of_bytes(file.version.as_bytes()));
            let Some(&at) = known.get(&key) else { return true };
            is_present[at] = true;
            false
        });
        files
    }

    /// Returns the files that are not one of the absent ones, moved or written again as it was.
    fn match_bytes(
        &mut self,
        files: Vec<Listed>,
        is_present: &mut [bool],
        problems: &mut Vec<Error>,
    ) -> Vec<Listed> {
        if !is_present.contains(&false) {
            return files;
        }
        let places: Vec<_> = files.iter().map(Record::of_place).collect();
        let mut is_new = vec![true; files.len()];
        let clues: [fn(&Record) -> u64; 3] = [|own| own.path, |own| own.inode, |own| own.name];
        for clue in clues {
            let mut absent = AHashMap::<u64, Vec<usize>>::new();
            for (at, record) in self.records.iter().enumerate() {
                if !is_present[at] && clue(record) != 0 {
                    absent.entry(clue(record)).or_default().push(at);
                }
            }
            for ((file, place), is_new) in files.iter().zip(&places).zip(&mut is_new) {
                let Some(candidates) = absent.get_mut(&clue(place)).filter(|_| *is_new) else {
                    continue;
                };
                match self.recognise(file, *place, candidates) {
                    Ok(None) => continue,
                    Ok(Some(at)) => is_present[at] = true,
                    // It may have been learnt, so it waits until it can be read.
                    Err(error) => problems.push(error),
                }
                *is_new = false;
            }
        }
        files.into_iter().zip(is_new).filter_map(|(file, is_new)| is_new.then_some(file)).collect()
    }

    /// Finds the candidate that has the file's bytes, and gives it the file's place.
    fn recognise(
        &mut self,
        file: &Listed,
        place: Record,
        candidates: &mut Vec<usize>,
    ) -> Result<Option<usize>, Error> {
        let records = &self.records;
        let is_bare = |own: &Record| own.fingerprint == 0;
        let fitting = || {
            let all = candidates.iter().map(|&at| &records[at]);
            all.filter(|own| is_bare(own) || own.bytes == place.bytes)
        };
        if fitting().next().is_none() {
            return Ok(None);
        }
        let is_renamed = |own: &Record| own.inode == place.inode && own.path != place.path;
        let is_thorough = fitting().any(|own| own.checksum != 0 && !is_renamed(own));
        let now = place.with_bytes(&Stamp::of(&File::open(&file.path)?, is_thorough)?);
        let is_same = |own: &Record| {
            let checksums_agree = [0, now.checksum].contains(&own.checksum) || now.checksum == 0;
            is_bare(own) || (own.fingerprint == now.fingerprint && checksums_agree)
        };
        let Some(found) = candidates.iter().rposition(|&at| is_same(&records[at])) else {
            return Ok(None);
        };
        let at = candidates.swap_remove(found);
        self.records[at] = Record { checksum: now.checksum.max(self.records[at].checksum), ..now };
        Ok(Some(at))
    }
}

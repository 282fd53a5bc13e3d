//! Which of a followed folder's files have been learnt.
//!
//! | A file | Is |
//! |---|---|
//! | with the path and the version of one that was taken | that one; it is not opened |
//! | with the bytes of one that is no longer there, and its name or its inode | that one, moved |
//! | any other, even under an old name | new |

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ahash::{AHashMap, AHashSet};
use xdl_storage::File;

use super::commits::Histories;
use super::record::{RECORD_WORDS, Record, path_key, version_key};
use super::tables::Snapshot;
use crate::error::Error;
use crate::files::{
    ListedFile, PathListing, Stamp, each_once, list_path, stored_files, why_passed_over,
};
use crate::planning::Plan;
use crate::reading::Footer;

/// Of the files that have left the folder, at least this many of the latest are remembered.
const MOST_ABSENT: usize = 128;

#[derive(Clone, Default)]
pub struct Ledger {
    /// In the order of their taking.
    records: Vec<Record>,
    /// By each Delta table's id: the version that was caught up with, or else begun at.
    pub versions: BTreeMap<String, u64>,
    /// At the last look, by their roots.
    snapshots: AHashMap<PathBuf, Snapshot>,
    /// How many absent files may be forgotten. Only new ones push them out, so that a folder which is
    /// being copied back is not learnt again.
    room_needed: usize,
    /// Whether the next look passes over what would keep it from following a table.
    is_new_run: bool,
    /// A table's files that are not to be learnt, and so need not be there.
    pub left_out: AHashSet<PathBuf>,
    histories: Histories,
    /// Whether a table's files are taken as they are now, in any order.
    ignores_history: bool,
}

/// What a look has found.
#[derive(Default)]
pub struct Listing {
    /// In natural order, and a Delta table's in that of their commits. Not all need be finished.
    pub new: Vec<ListedFile>,
    /// Why some of the paths gave no files. A folder may be empty, or not made yet.
    pub problems: Vec<Error>,
    /// Each leftover and each link that leads nowhere, in words.
    pub passed_over: Vec<String>,
}

/// The rows of a file whose writer has finished it, which shows in its footer. Otherwise, why it
/// seems unfinished.
pub fn finished_rows(file: &ListedFile) -> Result<u64, Error> {
    Ok(Footer::open(file)?.rows())
}

impl Ledger {
    /// One whose looks show all the files that are there now, and read no table's history.
    pub fn for_listing() -> Ledger {
        Ledger { ignores_history: true, ..Ledger::default() }
    }

    /// Checkpoint format 1 has 16 hexadecimal digits of each path's hash, and no more. The rest comes
    /// from the files, under the `paths` that that run followed.
    pub fn of_paths(digits: &str, paths: &[String]) -> Result<Ledger, Error> {
        let hashes = digits
            .as_bytes()
            .chunks(16)
            .filter_map(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let records: Vec<_> = hashes.map(|path| Record { path, ..Record::default() }).collect();
        let mut is_present = vec![false; records.len()];
        let mut ledger = Ledger { records, ..Ledger::default() };
        let mut problems = Vec::new();
        let mut are_all_there = true;
        for path in paths {
            match stored_files(path) {
                Ok(files) => {
                    ledger.match_bytes(files, &mut is_present, &mut problems);
                }
                Err(Error::NoFiles(_)) => are_all_there = false,
                Err(error) => return Err(error),
            }
        }
        if let Some(problem) = problems.pop() {
            return Err(problem);
        } else if are_all_there {
            // Any new file of such a name would be taken for the one that has gone.
            ledger.records.retain(|record| !record.is_bare());
        }
        Ok(ledger)
    }

    /// Whether it knows nothing of a file but that it had one of these paths.
    pub fn has_only_path_of(&self, mut paths: impl Iterator<Item = PathBuf>) -> bool {
        let bare = self.records.iter().filter(|record| record.is_bare());
        let bare: AHashSet<_> = bare.map(|record| record.path).collect();
        paths.any(|path| bare.contains(&path_key(&path)))
    }

    /// With the files that a run of this plan has learnt whole.
    pub fn of_plan(plan: &Plan) -> Ledger {
        let mut ledger = Ledger::default();
        let mut rows = vec![0; plan.files.len()];
        for span in &plan.spans {
            rows[span.file] += span.len();
        }
        for (at, file) in plan.files.iter().enumerate().filter(|(at, file)| rows[*at] == file.rows)
        {
            ledger.take(&plan.listed(at), &file.stamp);
        }
        ledger.versions =
            plan.tables.iter().map(|table| (table.id.clone(), table.version)).collect();
        ledger
    }

    /// A run that starts from another's ledger goes on past what stopped that one.
    pub fn begin_new_run(&mut self) {
        self.is_new_run = true;
    }

    /// The first of the plan's files that has been learnt.
    pub fn first_learnt<'a>(&self, plan: &'a Plan) -> Option<&'a Path> {
        let by_name: AHashMap<_, _> =
            self.records.iter().map(|own| ((own.name, own.fingerprint), own)).collect();
        let is_learnt = |&at: &usize| {
            let file = Record::of_place(&plan.listed(at)).with_bytes(&plan.files[at].stamp);
            by_name
                .get(&(file.name, file.fingerprint))
                .is_some_and(|own| own.may_have_bytes_of(&file))
        };
        (0..plan.files.len()).find(is_learnt).map(|at| &*plan.files[at].path)
    }

    /// Whether a file with these bytes has been learnt, at this path or under its name elsewhere.
    pub fn has_learnt(&self, path: &Path, fingerprint: &str) -> bool {
        let place = Record::of_place(&ListedFile::at(path.into()));
        let fingerprint = xdl_batch::id::of_bytes(fingerprint.as_bytes());
        let is_it = |own: &Record| own.path == place.path || own.name == place.name;
        self.records.iter().any(|own| own.fingerprint == fingerprint && is_it(own))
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
    pub fn take(&mut self, file: &ListedFile, stamp: &Stamp) {
        let version = version_key(file, &stamp.version);
        self.add(Record { version, ..Record::of_place(file).with_bytes(stamp) });
    }

    /// Notes a file that is not to be learnt.
    pub fn pass_over(&mut self, file: &ListedFile) {
        self.pass_over_key(version_key(file, &file.version));
    }

    fn pass_over_key(&mut self, version: u64) {
        self.add(Record { version, ..Record::default() });
    }

    fn add(&mut self, record: Record) {
        self.records.push(record);
        self.room_needed += 1;
    }

    /// Notes that every new file of the last look has been taken.
    pub fn catch_up(&mut self) {
        for snapshot in std::mem::take(&mut self.snapshots).into_values() {
            let table = &snapshot.table;
            if self.versions.insert(table.id.clone(), table.version) != Some(table.version) {
                let learnt = self.records.iter().map(|record| record.version).collect();
                for key in snapshot.compacted(&learnt) {
                    self.pass_over_key(key);
                }
            }
        }
    }

    /// Reads each table's log once in a look, however many paths lead into it.
    fn snapshot(&mut self, root: &Path) -> Result<&Snapshot, Error> {
        if self.snapshots.contains_key(root) {
            return Ok(&self.snapshots[root]);
        }
        let snapshot = Snapshot::read(root, |table| match self.versions.get(&table.id) {
            Some(&version) => Ok(version),
            None if self.ignores_history => Ok(table.version),
            None => Ok(xdl_delta::version_before_compactions(table)?),
        })?;
        self.versions.insert(snapshot.table.id.clone(), snapshot.since);
        match &snapshot.gap {
            Some(why) if !self.is_new_run => return Err(snapshot.refusal(why)),
            Some(why) => {
                tracing::warn!("{}: {why}; only later versions are learnt", root.display());
                self.versions.insert(snapshot.table.id.clone(), snapshot.table.version);
                for key in snapshot.live_keys() {
                    self.pass_over_key(key);
                }
            }
            None => {}
        }
        Ok(self.snapshots.entry(root.to_owned()).or_insert(snapshot))
    }

    /// Lists the paths, and forgets some of the files that have left them.
    pub fn look(&mut self, paths: &[String]) -> Listing {
        let mut listing = Listing::default();
        let mut files = Vec::new();
        self.snapshots.clear();
        for path in paths {
            let mut read_log = |root: &Path| {
                let snapshot = self.snapshot(root)?;
                Ok((snapshot.table.clone(), snapshot.offered.clone()))
            };
            match list_path(path, &mut read_log) {
                Ok(PathListing { files: more, passed_over }) => {
                    files.extend(more);
                    listing
                        .passed_over
                        .extend(passed_over.iter().map(|path| why_passed_over(path)));
                }
                Err(error) => listing.problems.push(error),
            }
        }
        let mut is_present = vec![false; self.records.len()];
        let unknown = self.match_versions(each_once(files), &mut is_present);
        let new = self.match_bytes(unknown, &mut is_present, &mut listing.problems);
        // A volume that is not mounted looks like an empty folder.
        if listing.problems.is_empty() {
            self.forget(&is_present);
        }
        match self.without_obstacles(new).and_then(|new| self.in_order(new)) {
            Ok(new) => listing.new = new,
            Err(problem) => listing.problems.push(problem),
        }
        self.is_new_run &= !listing.problems.is_empty();
        listing
    }

    fn in_order(&mut self, files: Vec<ListedFile>) -> Result<Vec<ListedFile>, Error> {
        if self.ignores_history { Ok(files) } else { self.histories.sort(files, &self.snapshots) }
    }

    fn forget(&mut self, is_present: &[bool]) {
        let absent: Vec<_> = (0..is_present.len()).filter(|&at| !is_present[at]).collect();
        let count = absent.len().saturating_sub(MOST_ABSENT).min(self.room_needed);
        self.room_needed = 0;
        let records = std::mem::take(&mut self.records).into_iter().enumerate();
        let kept = records.filter(|(at, _)| absent[..count].binary_search(at).is_err());
        self.records = kept.map(|(_, record)| record).collect();
    }

    fn without_obstacles(&mut self, files: Vec<ListedFile>) -> Result<Vec<ListedFile>, Error> {
        let mut clear = Vec::new();
        for file in files {
            let snapshot = file.table().map(|table| &self.snapshots[&table.root]);
            match snapshot.and_then(|snapshot| Some((snapshot, snapshot.obstacle(&file)?))) {
                None => clear.push(file),
                Some(_) if self.left_out.contains(&file.path) => self.pass_over(&file),
                Some((snapshot, why)) if !self.is_new_run => return Err(snapshot.refusal(&why)),
                Some((_, why)) => {
                    tracing::warn!("{} is not learnt: {why}", file.path.display());
                    self.pass_over(&file);
                }
            }
        }
        Ok(clear)
    }

    /// Returns the files that have no record of their very version.
    fn match_versions(
        &self,
        mut files: Vec<ListedFile>,
        is_present: &mut [bool],
    ) -> Vec<ListedFile> {
        let known: AHashMap<_, _> = self.records.iter().map(|own| own.version).zip(0..).collect();
        files.retain(|file| {
            let Some(&at) = known.get(&version_key(file, &file.version)) else { return true };
            is_present[at] = true;
            false
        });
        files
    }

    /// Returns the files that are not one of the absent ones, moved or written again as it was.
    fn match_bytes(
        &mut self,
        files: Vec<ListedFile>,
        is_present: &mut [bool],
        problems: &mut Vec<Error>,
    ) -> Vec<ListedFile> {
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
                if !*is_new {
                    continue;
                }
                let Some(candidates) = absent.get_mut(&clue(place)) else { continue };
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
        file: &ListedFile,
        place: Record,
        candidates: &mut Vec<usize>,
    ) -> Result<Option<usize>, Error> {
        let records = &self.records;
        let fitting = || {
            let all = candidates.iter().map(|&at| &records[at]);
            all.filter(|own| own.is_bare() || own.bytes == place.bytes)
        };
        if fitting().next().is_none() {
            return Ok(None);
        }
        let is_renamed = |own: &Record| own.inode == place.inode && own.path != place.path;
        let is_thorough = fitting().any(|own| own.checksum != 0 && !is_renamed(own));
        let now = place.with_bytes(&Stamp::of(&File::open(&file.path)?, is_thorough)?);
        let is_same = |own: &Record| own.is_bare() || own.may_have_bytes_of(&now);
        let Some(found) = candidates.iter().rposition(|&at| is_same(&records[at])) else {
            return Ok(None);
        };
        let at = candidates.swap_remove(found);
        let checksum = if is_thorough { now.checksum } else { self.records[at].checksum };
        self.records[at] = Record { checksum, ..now };
        Ok(Some(at))
    }
}

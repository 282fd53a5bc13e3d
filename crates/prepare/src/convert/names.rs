//! The columns of all files, in the order of their first appearance.

use ahash::{AHashMap, AHashSet};

use super::cell::Shape;
use super::fault::Fault;
use super::options::Convert;
use crate::Error;
use crate::error::find_column;

const MOST_COLUMNS: usize = 4096;

/// A column's number, or nothing if it is dropped.
pub(super) type Place = Option<usize>;

#[derive(Default)]
pub(super) struct Names {
    pub all: Vec<String>,
    places: AHashMap<String, usize>,
    /// What `--drop` names, and whether a file has had it.
    dropped: AHashMap<String, bool>,
    /// The JSON keys whose values `--text` keeps whole, as JSON.
    pub kept_whole: AHashMap<String, Shape>,
    /// The columns that rows have named: by number, whether this file has, and an earlier one.
    in_this_file: Vec<bool>,
    in_earlier_files: AHashSet<usize>,
}

/// The columns of two texts that are not parts of one table.
pub(super) struct Unrelated {
    pub own: Vec<String>,
    pub others: Vec<String>,
}

/// Whether tables with these numbers of columns have next to none in common.
/// One is only a key to join them on.
pub(super) fn share_next_to_nothing(shared: usize, widths: [usize; 2]) -> bool {
    let narrower = widths[0].min(widths[1]);
    let is_subset = shared == narrower;
    !is_subset && (shared <= 1 || 3 * shared < narrower)
}

impl Names {
    pub fn new(options: &Convert) -> Names {
        let dropped = options.drop.iter().map(|name| (name.clone(), false)).collect();
        Names { dropped, ..Names::default() }
    }

    pub fn is_dropped(&mut self, name: &str) -> bool {
        if self.dropped.is_empty() {
            return false;
        }
        let Some(is_found) = self.dropped.get_mut(name) else { return false };
        *is_found = true;
        true
    }

    pub fn find(&self, name: &str) -> Place {
        self.places.get(name).copied()
    }

    /// The place of a column that a file's rows hold.
    pub fn place(&mut self, name: &str) -> Result<Place, Fault> {
        let place = self.place_beside_rows(name)?;
        if let Some(place) = place {
            self.in_this_file[place] = true;
        }
        Ok(place)
    }

    /// The place of a column that comes from elsewhere, such as a folder's name.
    pub fn place_beside_rows(&mut self, name: &str) -> Result<Place, Fault> {
        if let Some(place) = self.find(name) {
            return Ok(Some(place));
        } else if self.is_dropped(name) {
            return Ok(None);
        } else if self.all.len() == MOST_COLUMNS {
            return Err(Fault::new(
                format!("there are more than the limit of {MOST_COLUMNS} columns"),
                "put many ids or numbers into one list, not each under a name of its own; --drop leaves a JSON key out",
            ));
        }
        let place = self.all.len();
        self.places.insert(name.into(), place);
        self.all.push(name.into());
        self.in_this_file.push(false);
        Ok(Some(place))
    }

    /// Ends a file, and tells whether it cannot be stacked on those before it.
    pub fn end_file(&mut self) -> Option<Unrelated> {
        let own: Vec<_> = (0..self.all.len()).filter(|&at| self.in_this_file[at]).collect();
        let earlier = &self.in_earlier_files;
        let shared = own.iter().filter(|at| earlier.contains(at)).count();
        let unrelated = share_next_to_nothing(shared, [own.len(), earlier.len()]).then(|| {
            let others = (0..self.all.len()).filter(|at| earlier.contains(at));
            Unrelated {
                own: own.iter().map(|&at| self.all[at].clone()).collect(),
                others: others.map(|at| self.all[at].clone()).collect(),
            }
        });
        self.in_earlier_files.extend(own);
        self.in_this_file.fill(false);
        unrelated
    }

    /// Fails if `--drop` names a column that no file has, or all of them.
    pub fn check_dropped(&self, options: &Convert) -> Result<(), Error> {
        if let Some(missing) = options.drop.iter().find(|name| !self.dropped[*name]) {
            let alike = find_column(&self.all, missing, "--drop")?;
            let message = format!("--drop: there is no column \"{missing}\"");
            return Err(Error::usage(message, format!("did you mean \"{alike}\"?")));
        }
        if self.all.is_empty() && !options.drop.is_empty() {
            return Err(Error::usage("--drop leaves no column", "keep at least one"));
        }
        Ok(())
    }
}

/// The first of some names, as a message lists them.
pub(super) fn listed(names: &[String]) -> String {
    const MOST: usize = 8;
    let more = if names.len() > MOST { " and more" } else { "" };
    format!("{:?}{more}", &names[..names.len().min(MOST)])
}

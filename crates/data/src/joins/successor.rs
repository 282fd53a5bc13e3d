//! Whether a side table goes with what a model has learnt from: an earlier version of the table, or the
//! rows that `xdl sequences` wrote.

use std::sync::OnceLock;

use xdl_spec::Lookup;

use super::source::{BLOCK_ROWS, TableSource};
use crate::error::Error;
use crate::files::ListedFile;
use crate::reading::{Columns, Footer};
use crate::values::{Respelling, StateMark, TwinSearch};

const SAMPLE_ROWS: u64 = 4096;

/// The mark of the column `name`, if the files have rows and `xdl sequences` has written them.
fn mark_of(files: &[ListedFile], name: &String, entry: &str) -> Result<Option<StateMark>, Error> {
    let reader = Columns::named(files, std::slice::from_ref(name), entry)?;
    Ok(reader.schema.fields().first().and_then(|field| StateMark::of(field)))
}

fn table_mark(files: &[ListedFile], lookup: &Lookup) -> Result<Option<StateMark>, Error> {
    lookup.as_of.as_ref().map_or(Ok(None), |as_of| mark_of(files, as_of, &lookup.entry()))
}

/// Seeks a sample of the `earlier` keys among those of `now`.
fn check_keys(now: &[ListedFile], earlier: &[ListedFile], lookup: &Lookup) -> Result<(), Error> {
    let entry = lookup.entry();
    for key in &lookup.key {
        let open = |files| Columns::named(files, std::slice::from_ref(key), &entry);
        let mut before = open(earlier)?;
        if before.rows() == 0 {
            continue;
        }
        let mut search = TwinSearch::new(before.sample(SAMPLE_ROWS)?.column(0));
        let mut reader = open(now)?;
        while let Some(rows) = reader.next(BLOCK_ROWS)?
            && search.needs(rows.column(0).data_type())
        {
            search.look_in(rows.column(0));
        }
        if let Some(Respelling { sought, found }) = search.respelling() {
            return Err(Error::new(
                format!(
                    "{entry}: \"{key}\" in {} holds keys such as {found:?}, where it had {sought:?}",
                    lookup.files.join(", ")
                ),
                "spell them as before, or the data's keys find nothing; if they are new keys, keep the earlier rows beside them",
            ));
        }
    }
    Ok(())
}

fn check_successor(now: &TableSource, earlier: &TableSource, lookup: &Lookup) -> Result<(), Error> {
    let files = now.files()?;
    let earlier_files = earlier.files()?;
    match table_mark(&files, lookup)?.zip(table_mark(&earlier_files, lookup)?) {
        Some((now, before)) if now.flags != before.flags => Err(Error::new(
            format!(
                "{}: {} was made with `{}`, and the model learnt from rows made with `{}`",
                lookup.entry(),
                lookup.files.join(", "),
                now.flags,
                before.flags
            ),
            "run `xdl sequences` with those flags, or train on the new rows",
        )),
        Some((now, before)) if now == before => Ok(()),
        _ => check_keys(&files, &earlier_files, lookup),
    }
}

impl TableSource {
    /// The same source, which opens only if its table means what `earlier` did.
    pub fn in_place_of(self, earlier: &TableSource, lookup: &Lookup) -> TableSource {
        if self.digest == earlier.digest {
            return self;
        }
        let earlier = earlier.clone();
        let lookup = lookup.clone();
        let has_passed = OnceLock::new();
        TableSource::deferred(self.digest.clone(), move || {
            if has_passed.get().is_none() {
                check_successor(&self, &earlier, &lookup)?;
                has_passed.get_or_init(|| ());
            }
            self.files()
        })
    }

    /// Refuses a latest state that is older than the `training` file, or was made with other flags.
    pub fn check_state_of(&self, lookup: &Lookup, training: &ListedFile) -> Result<(), Error> {
        let footer = Footer::open(training)?;
        let mut names = lookup.value_columns().into_iter().map(|own| lookup.name_of(&own));
        let Some(name) = names.find(|name| footer.has(name)) else { return Ok(()) };
        let entry = lookup.entry();
        let Some(rows) = mark_of(std::slice::from_ref(training), &name, &entry)? else {
            return Ok(());
        };
        let Some(state) = table_mark(&self.files()?, lookup)? else { return Ok(()) };
        let path = training.path.display();
        let why = if state.flags != rows.flags {
            format!("was made with `{}`, and {path} with `{}`", state.flags, rows.flags)
        } else if state.version < rows.version {
            format!("is older than {path}")
        } else {
            return Ok(());
        };
        Err(Error::new(
            format!("{entry}: {} {why}", lookup.files.join(", ")),
            "give each lookup of the latest state a `path` in the `_latest` that was written with these rows, or run `xdl init` on them",
        ))
    }
}

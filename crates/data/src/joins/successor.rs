//! Whether a newer version of a side table may stand for the one that a model was trained with.

use std::sync::OnceLock;

use xdl_spec::Lookup;

use super::source::TableSource;
use crate::error::Error;
use crate::reading::Columns;
use crate::values::{IdStyle, Respelling, StateMark};

const SAMPLE_ROWS: u64 = 4096;

/// What is compared of two versions.
struct Likeness {
    /// One for each of the key's columns.
    key_styles: Vec<IdStyle>,
    /// The flags of `xdl sequences`, if that has written the table.
    flags: Option<String>,
}

impl Likeness {
    fn of(source: &TableSource, lookup: &Lookup) -> Result<Likeness, Error> {
        let names: Vec<_> = lookup.key.iter().chain(&lookup.as_of).cloned().collect();
        let mut reader = Columns::named(&source.files()?, &names, &lookup.entry())?;
        if reader.rows() == 0 {
            return Ok(Likeness { key_styles: Vec::new(), flags: None });
        }
        let rows = reader.sample(SAMPLE_ROWS)?;
        let mark = reader.schema.fields().iter().find_map(|field| StateMark::of(field));
        Ok(Likeness {
            key_styles: lookup.key.iter().map(|key| IdStyle::of(&rows[key])).collect(),
            flags: mark.map(|mark| mark.flags),
        })
    }

    fn check_against(&self, earlier: &Likeness, lookup: &Lookup) -> Result<(), Error> {
        let entry = lookup.entry();
        let path = lookup.files.join(", ");
        if let Some(now) = &self.flags
            && let Some(before) = earlier.flags.as_ref().filter(|before| *before != now)
        {
            return Err(Error::new(
                format!(
                    "{entry}: {path} was made with `{now}`, and the model learnt from rows made with `{before}`"
                ),
                "run `xdl sequences` with those flags, or train on the new rows",
            ));
        }
        let styles = self.key_styles.iter().zip(&earlier.key_styles);
        for (key, (now, before)) in lookup.key.iter().zip(styles) {
            if let Some(Respelling { earlier, now }) = now.respelling_of(before) {
                return Err(Error::new(
                    format!(
                        "{entry}: \"{key}\" in {path} holds keys such as {now:?}, where it had ones such as {earlier:?}"
                    ),
                    "spell them as before, or the data's keys find nothing; if they are new keys, keep the earlier rows beside them",
                ));
            }
        }
        Ok(())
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
                let before = Likeness::of(&earlier, &lookup)?;
                Likeness::of(&self, &lookup)?.check_against(&before, &lookup)?;
                has_passed.get_or_init(|| ());
            }
            self.files()
        })
    }
}

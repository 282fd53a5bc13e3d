//! The files that a next-item model trains on, stops on and is tested on.

use std::path::Path;

use xdl_data::{Columns, ListedFile, list_files};
use xdl_spec::SEQUENCES_FOLDER;

use crate::Error;
use crate::init::latest::Latest;
use crate::init::options::Init;
use crate::init::profile::column_names;
use crate::init::split::DataSets;
use crate::next_item_rows::NextItemRows;

const TRAIN_FILE: &str = "train.parquet";

pub(super) struct Source {
    pub sets: DataSets,
    /// Those of the training rows.
    pub files: Vec<ListedFile>,
    /// If `xdl sequences` has written the training rows for a next-item model.
    pub made: Option<NextItemRows>,
    pub latest: Option<Latest>,
}

/// The folder that `xdl sequences` may have written `files` to, and their name, if they are one file.
fn output_of(files: &[ListedFile]) -> Option<(&Path, &str)> {
    let [only] = files else { return None };
    let parent = only.path.parent()?;
    let output = if parent.ends_with(SEQUENCES_FOLDER) { parent.parent()? } else { parent };
    Some((output, only.path.file_name()?.to_str()?))
}

fn in_sequences(output: &Path, name: &str) -> Vec<String> {
    vec![output.join(SEQUENCES_FOLDER).join(name).to_string_lossy().into_owned()]
}

impl Source {
    pub fn find(init: &Init) -> Result<Source, Error> {
        let mut sets = DataSets::new(init);
        let mut files = sets.train_files()?;
        let mut beside_state = files.clone();
        let mut made = None;
        if let Some((output, TRAIN_FILE)) = output_of(&files) {
            made = NextItemRows::read(&output.join(SEQUENCES_FOLDER))?;
            if made.is_some() {
                beside_state = vec![ListedFile::at(output.join(TRAIN_FILE))];
                sets.train = in_sequences(output, TRAIN_FILE);
                files = list_files(&sets.train)?;
            }
        }
        let latest = Latest::find(&beside_state, &column_names(&Columns::all(&files)?.schema))?;
        Ok(Source { sets, files, made, latest })
    }

    /// The column of users, where that is known.
    pub fn user(&self) -> Option<&String> {
        let of_state = self.latest.as_ref().map(|latest| &latest.state.by);
        self.made.as_ref().map(|made| &made.by).or(of_state)
    }

    /// The column of times, where that is known.
    pub fn time(&self) -> Option<&String> {
        let of_state = self.latest.as_ref().map(|latest| &latest.state.time);
        self.made.as_ref().map(|made| &made.time).or(of_state)
    }

    /// Only validation and test rows can be other than targets.
    pub fn weight_column(&self) -> Option<&String> {
        let has_others = !self.sets.valid.is_empty() || !self.sets.test.is_empty();
        self.made.as_ref()?.weight_column.as_ref().filter(|_| has_others)
    }

    /// Fails unless all rows have these columns.
    pub fn require(&self, columns: &[String]) -> Result<(), Error> {
        Columns::named(&self.files, columns, "the model")?;
        for paths in [&self.sets.valid, &self.sets.test] {
            Columns::named(&list_files(paths)?, columns, "the model")?;
        }
        Ok(())
    }
}

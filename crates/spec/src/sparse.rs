//! `[sparse]`: features whose ids are looked up in a table.

use xdl_batch::id::Spelling;

use crate::columns::{ColumnKeys, Member, read_members};
use crate::error::Result;
use crate::keys::{Defaulted, Optional, keys};
use crate::kinds::{ANY_NUMBER, Choice, Count, List, Refusal, Text};
use crate::layers::Pooling;
use crate::limits;
use crate::lists::{ListKeys, Lists, read_lists};
use crate::section::Section;
use crate::tables::{OwnSettingKeys, SettingKeys, Settings};

/// A sparse feature. A group has become one for each of its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Sparse {
    pub name: String,
    /// Its entry in the model file, such as `sparse.fields`.
    pub key: String,
    /// One column, or the several that are crossed.
    pub columns: Vec<IdColumn>,
    pub table: usize,
    /// `None` keeps a sequence.
    pub pooling: Option<Pooling>,
    /// The most ids that a cross keeps in a row. A single column's limit is in its [`IdColumn`].
    pub max_length: Option<usize>,
}

/// How a column gives ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdColumn {
    pub name: String,
    pub separator: Option<String>,
    pub boundaries: Option<Vec<f64>>,
    pub weight_column: Option<String>,
    pub max_length: Option<usize>,
    pub optional: bool,
    pub lists: Lists,
    /// This comes from the data, not from the model file.
    pub spelling: Spelling,
}

impl IdColumn {
    /// Whether a string may give several ids.
    pub fn is_cut(&self) -> bool {
        self.separator.is_some() || self.lists.are_text == Some(true)
    }

    /// Its own name, and those of the columns that are read with it.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.weight_column).chain(&self.lists.padding_column)
    }
}

/// A sparse feature as written, before the names in `share` and `cross` are followed.
#[derive(Clone)]
pub(crate) struct DeclaredSparse {
    pub name: String,
    pub key: String,
    pub column: IdColumn,
    pub cross: Option<Vec<String>>,
    /// How the lists are written for each name in `cross`.
    pub crossed_lists: Vec<Lists>,
    pub share: Option<String>,
    pub tower: Option<String>,
    pub dim: Option<usize>,
    pub settings: Settings,
    pub pooling: Option<Pooling>,
}

impl DeclaredSparse {
    /// Whether this feature takes its table or its ids from `other`.
    pub fn builds_on(&self, other: &DeclaredSparse) -> bool {
        let shares = self.share.as_ref() == Some(&other.name);
        let crosses = self.cross.as_ref().is_some_and(|names| names.contains(&other.name));
        self.name != other.name && (shares || crosses)
    }
}

const POOLINGS: Choice<Option<Pooling>> = Choice(&[
    ("sum", Some(Pooling::Sum)),
    ("mean", Some(Pooling::Mean)),
    ("sqrtn", Some(Pooling::Sqrtn)),
    ("max", Some(Pooling::Max)),
    ("none", None),
]);

keys! {
    /// The keys of an entry of `[sparse]`.
    struct SparseKeys includes ColumnKeys, ListKeys, SettingKeys, OwnSettingKeys {
        /// A row's width
        dim: Defaulted<usize> = Count(1..=limits::EMBEDDING_DIM), default 16;
        /// Use this feature's table
        share: Optional<String> = Text;
        /// How a row's ids become one vector; none keeps a sequence
        pool: Defaulted<Option<Pooling>> = POOLINGS, default Some(Pooling::Sum);
        /// Keep the last this many of a list
        max_length: Optional<usize> = Count(1..=limits::LIST_LENGTH);
        /// Cut strings at it
        separator: Optional<String> = Text;
        /// One weight for each id
        weight_column: Optional<String> = Text;
        /// Bucket a number
        boundaries: Optional<Vec<f64>> = List(ANY_NUMBER);
        /// The ids are all combinations of these
        cross: Optional<Vec<String>> =
            List(Text).with_length(2..=8, Refusal::new("needs two to eight names"));
        /// The embeddings are this server tower's outputs
        server_tower: Optional<String> = Text;
    }
}

pub(crate) fn read_sparse(
    name: &str,
    section: &mut Section<SparseKeys>,
    features_left: &mut usize,
) -> Result<Vec<DeclaredSparse>> {
    let cross = section.get(SparseKeys::cross())?;
    let mut column = IdColumn::default();
    let members;
    if cross.is_some() {
        refuse_keys_for_one_column(section)?;
        members = vec![Member { name: name.to_owned(), column: String::new() }];
    } else {
        members = read_members(name, section, features_left)?;
        column.separator = section.get(SparseKeys::separator())?;
        column.weight_column = section.get(SparseKeys::weight_column())?;
        column.boundaries = read_boundaries(section)?;
    }
    column.max_length = section.get(SparseKeys::max_length())?;
    column.optional = section.get(ColumnKeys::optional())?;

    let columns: Vec<&str> = match &cross {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => members.iter().map(|member| member.column.as_str()).collect(),
    };
    let lists = read_lists(section, &columns, cross.is_some())?;

    let share = section.get(SparseKeys::share())?;
    let tower = section.get(SparseKeys::server_tower())?;
    let dim = if share.is_some() || tower.is_some() {
        section.get(SparseKeys::dim().optional())?
    } else {
        Some(section.get(SparseKeys::dim())?)
    };
    refuse_settings_with_no_table(section, share.as_deref(), tower.is_some())?;
    let settings = Settings::read_own(section, dim.unwrap_or(SparseKeys::dim().default()))?;
    let pooling = section.get(SparseKeys::pool())?;

    let mut features = Vec::new();
    for (member, own_lists) in members.into_iter().zip(&lists) {
        features.push(DeclaredSparse {
            name: member.name,
            key: section.dotted_key().to_owned(),
            column: IdColumn { name: member.column, lists: own_lists.clone(), ..column.clone() },
            cross: cross.clone(),
            crossed_lists: if cross.is_some() { lists.clone() } else { Vec::new() },
            share: share.clone(),
            tower: tower.clone(),
            dim,
            settings: settings.clone(),
            pooling,
        });
    }
    Ok(features)
}

fn read_boundaries(section: &mut Section<SparseKeys>) -> Result<Option<Vec<f64>>> {
    let Some(boundaries) = section.get(SparseKeys::boundaries())? else { return Ok(None) };
    if boundaries.is_empty() || !boundaries.is_sorted_by(|a, b| a < b) {
        let message = "must be one or more numbers, each above the one before";
        return Err(section.error("boundaries", message));
    }
    Ok(Some(boundaries))
}

fn refuse_keys_for_one_column(cross: &Section<SparseKeys>) -> Result<()> {
    let keys = ["column", "columns", "separator", "boundaries", "weight_column"];
    if let Some(key) = cross.first_of(&keys) {
        let help = "declare a feature with this key, and name that feature in `cross`";
        return Err(cross.error(key, "does not apply to a cross").help(help));
    }
    Ok(())
}

/// A feature that shares another's table, or takes a server tower's outputs, has no table to set.
fn refuse_settings_with_no_table(
    section: &Section<SparseKeys>,
    share: Option<&str>,
    has_tower: bool,
) -> Result<()> {
    if share.is_none() && !has_tower {
        return Ok(());
    }
    let setting = section.first_of(&Settings::key_names());
    if let Some(owner) = share
        && let Some(key) = setting
    {
        let error = section.error("share", "a shared table has its owner's settings");
        return Err(error.help(format!("move `{key}` to `{owner}`")));
    }
    let about_a_table = if share.is_some() { Some("share") } else { setting };
    if has_tower && let Some(key) = about_a_table {
        let error =
            section.error("server_tower", "a server tower's outputs take the place of a table");
        return Err(error.help(format!("remove `{key}`")));
    }
    Ok(())
}

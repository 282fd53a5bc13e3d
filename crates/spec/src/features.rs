//! `[sparse]` and `[dense]`.

use std::collections::HashSet;

use xdl_batch::id::Spelling;

use crate::error::suggest;
use crate::lists::read_lists;
use crate::section::*;
use crate::source::Source;
use crate::tables::{self, Settings};
use crate::{Lists, Optimizer, Pooling, ServerTower, Table, limits};

const DEFAULT_DIM: usize = 16;

const POOLINGS: Choice<Option<Pooling>> = Choice(&[
    ("sum", Some(Pooling::Sum)),
    ("mean", Some(Pooling::Mean)),
    ("sqrtn", Some(Pooling::Sqrtn)),
    ("max", Some(Pooling::Max)),
    ("none", None),
]);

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
    /// Of a cross; a single column's is in its [`IdColumn`].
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
    /// From the data, not from the model file.
    pub spelling: Spelling,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    pub name: String,
    pub key: String,
    pub column: String,
    pub transform: Transform,
    pub scale: f64,
    pub offset: f64,
    pub default: f64,
    /// As the model file gives it, if it does.
    pub shape: Vec<usize>,
    /// The product of `shape`. Without one it is `None` until the data has shown it.
    pub width: Option<usize>,
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    Identity,
    /// `sign(x) * ln(1 + |x|)`.
    Log1p,
}

/// A sparse feature as written, before the names in `share` and `cross` are followed.
#[derive(Clone)]
pub(crate) struct Declared {
    pub name: String,
    pub key: String,
    column: IdColumn,
    cross: Option<Vec<String>>,
    /// For each name in `cross`.
    crossed_lists: Vec<Lists>,
    share: Option<String>,
    tower: Option<String>,
    dim: Option<usize>,
    settings: Settings,
    pooling: Option<Pooling>,
}

/// The name and the column of each feature that an entry declares, taken out of `budget`.
fn read_columns(
    name: &str,
    section: &mut Section,
    budget: &mut usize,
) -> Result<Vec<(String, String)>> {
    let members = match section.optional("columns", List(Text))? {
        None => vec![(name.to_owned(), section.or("column", Text, name.to_owned())?)],
        Some(_) if section.has("column") => {
            return Err(section.error("column", "give `column` or `columns`, not both"));
        }
        Some(patterns) => {
            let columns: Vec<_> =
                patterns.iter().flat_map(|pattern| expand(pattern)).take(*budget + 1).collect();
            if columns.is_empty() {
                return Err(section
                    .error("columns", "names no column")
                    .help("a range counts up: \"C{1..26}\""));
            }
            let mut seen = HashSet::new();
            if let Some(twice) = columns.iter().find(|column| !seen.insert(*column)) {
                return Err(section.error("columns", format!("names \"{twice}\" twice")));
            }
            columns.into_iter().map(|column| (format!("{name}.{column}"), column)).collect()
        }
    };
    *budget = budget.checked_sub(members.len()).ok_or_else(|| {
        let error =
            section.error("", format!("more than the limit of {} features", limits::FEATURES));
        error.help("put many numbers or ids into one list column")
    })?;
    Ok(members)
}

/// `C{1..3}` is `C1`, `C2`, `C3`, and `f{08..10}` keeps its zeros, as in a shell.
fn expand(pattern: &str) -> Box<dyn Iterator<Item = String> + '_> {
    let range = || {
        let (before, rest) = pattern.split_once('{')?;
        let (range, after) = rest.split_once('}')?;
        let (first, last) = range.split_once("..")?;
        let width = if first.starts_with('0') { first.len() } else { 0 };
        let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
        Some(numbers.map(move |number| format!("{before}{number:0width$}{after}")))
    };
    match range() {
        Some(columns) => Box::new(columns),
        None => Box::new(std::iter::once(pattern.to_owned())),
    }
}

pub(crate) fn read_sparse(
    name: &str,
    section: &mut Section,
    budget: &mut usize,
) -> Result<Vec<Declared>> {
    let cross = section.optional("cross", List(Text))?;
    let mut column = IdColumn::default();
    let members = if let Some(cross) = &cross {
        if !(2..=8).contains(&cross.len()) {
            return Err(section.error("cross", "needs two to eight names"));
        }
        let own = ["column", "columns", "separator", "boundaries", "weight_column"];
        if let Some(key) = own.into_iter().find(|key| section.has(key)) {
            let error = section.error(key, "does not apply to a cross");
            return Err(
                error.help("declare a feature with this key, and name that feature in `cross`")
            );
        }
        vec![(name.to_owned(), String::new())]
    } else {
        let members = read_columns(name, section, budget)?;
        column.separator = section.optional("separator", Text)?;
        column.weight_column = section.optional("weight_column", Text)?;
        column.boundaries = section.optional("boundaries", List(ANY_NUMBER))?;
        members
    };
    if column
        .boundaries
        .as_ref()
        .is_some_and(|all| all.is_empty() || !all.is_sorted_by(|a, b| a < b))
    {
        return Err(
            section.error("boundaries", "must be one or more numbers, each above the one before")
        );
    }
    column.max_length = section.optional("max_length", Count(1..=limits::LIST_LENGTH))?;
    column.optional = section.or("optional", Flag, false)?;

    let names: Vec<&str> = match &cross {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => members.iter().map(|(_, column)| column.as_str()).collect(),
    };
    let lists = read_lists(section, &names, cross.is_some())?;

    let share = section.optional("share", Text)?;
    let dims = Count(1..=limits::EMBEDDING_DIM);
    let tower = section.optional("server_tower", Text)?;
    let dim = if share.is_some() || tower.is_some() {
        section.optional("dim", dims)?
    } else {
        Some(section.or("dim", dims, DEFAULT_DIM)?)
    };
    let own = tables::KEYS.into_iter().find(|key| section.has(key));
    if let Some((owner, key)) = share.as_ref().zip(own) {
        return Err(section
            .error("share", "a shared table has its owner's settings")
            .help(format!("move `{key}` to `{owner}`")));
    }
    if let Some(key) = share.as_ref().map(|_| "share").or(own).filter(|_| tower.is_some()) {
        let error = section.error("server_tower", "a tower's outputs take the place of a table");
        return Err(error.help(format!("remove `{key}`")));
    }
    let settings = Settings::read_own(section, dim.unwrap_or(DEFAULT_DIM))?;
    let pooling = section.or("pool", POOLINGS, Some(Pooling::Sum))?;
    let declare = |((name, column_name), own): (_, &Lists)| Declared {
        name,
        key: section.key.clone(),
        column: IdColumn { name: column_name, lists: own.clone(), ..column.clone() },
        cross: cross.clone(),
        crossed_lists: if cross.is_some() { lists.clone() } else { Vec::new() },
        share: share.clone(),
        tower: tower.clone(),
        dim,
        settings: settings.clone(),
        pooling,
    };
    Ok(members.into_iter().zip(&lists).map(declare).collect())
}

pub(crate) fn read_dense(
    name: &str,
    section: &mut Section,
    budget: &mut usize,
) -> Result<Vec<Dense>> {
    let members = read_columns(name, section, budget)?;
    let transforms = Choice(&[("none", Transform::Identity), ("log1p", Transform::Log1p)]);
    let transform = section.or("transform", transforms, Transform::Identity)?;
    let scale = section.or("scale", ANY_NUMBER, 1.0)?;
    let offset = section.or("offset", ANY_NUMBER, 0.0)?;
    let default = section.or("default", ANY_NUMBER, 0.0)?;
    let shape = section.optional("shape", List(Count(1..=limits::WIDTH)))?;
    let width = shape.as_ref().map(|shape| shape.iter().copied().fold(1, usize::saturating_mul));
    if width > Some(limits::WIDTH) {
        return Err(
            section.error("shape", format!("more than the limit of {} values", limits::WIDTH))
        );
    }
    let optional = section.or("optional", Flag, false)?;
    let key = &section.key;
    let declare = |(name, column)| Dense {
        name,
        key: key.clone(),
        column,
        transform,
        scale,
        offset,
        default,
        shape: shape.clone().unwrap_or_default(),
        width,
        optional,
    };
    Ok(members.into_iter().map(declare).collect())
}

impl Declared {
    /// Whether this feature takes its table or its ids from `other`.
    pub fn builds_on(&self, other: &Declared) -> bool {
        self.name != other.name
            && self.share.iter().chain(self.cross.iter().flatten()).any(|name| *name == other.name)
    }

    /// Follows `share` and `cross`, and adds the feature's table to `tables` if it is new.
    pub fn resolve(
        &self,
        all: &[Declared],
        (defaults, sparse): (&Settings, Optimizer),
        towers: &[ServerTower],
        tables: &mut Vec<Table>,
        source: &Source,
    ) -> Result<Sparse> {
        let error =
            |name: &str, message: String| source.error(&format!("{}.{name}", self.key), message);
        let find = |name: &str| all.iter().find(|other| other.name == name);
        let owner = match &self.share {
            None => self,
            Some(name) => find(name).ok_or_else(|| {
                let names: Vec<_> = all.iter().map(|other| other.name.as_str()).collect();
                error("share", format!("no sparse feature is named `{name}`")).help(suggest(
                    name,
                    "sparse features",
                    &names,
                ))
            })?,
        };
        if owner.share.is_some() {
            let error = error("share", format!("`{}` has no table of its own", owner.name));
            return Err(error.help("name a feature that has no `share`"));
        }
        if owner.settings.is_in_vain(defaults) {
            let error = source
                .error(&owner.key, "has settings for training, and `tables.frozen` freezes it");
            return Err(error.help("remove them, or give it `frozen = false`"));
        }
        let wanted = match &owner.tower {
            None => owner.settings.table(
                &owner.name,
                owner.dim.unwrap_or(DEFAULT_DIM),
                defaults,
                sparse,
            ),
            Some(name) => {
                let Some(at) = towers.iter().position(|tower| tower.name == *name) else {
                    let names: Vec<_> = towers.iter().map(|tower| tower.name.as_str()).collect();
                    let error = source.error(
                        &format!("{}.server_tower", owner.key),
                        format!("there is no `[server_towers.{name}]`"),
                    );
                    return Err(if names.is_empty() {
                        error
                    } else {
                        error.help(suggest(name, "towers", &names))
                    });
                };
                Table {
                    tower: Some(at),
                    optimizer: Some(sparse),
                    ..Table::plain(name, towers[at].output_width())
                }
            }
        };
        let Table { name, dim, .. } = &wanted;
        if let Some(own) = self.dim.filter(|own| own != dim) {
            return Err(error("dim", format!("is {own}, but the table of `{name}` has {dim}"))
                .help("leave `dim` out"));
        } else if tables.iter().any(|table| table.name == *name && table.tower != wanted.tower) {
            let error = source.error(
                &format!("server_towers.{name}"),
                format!("the feature `{name}` has a table of that name"),
            );
            return Err(error.help("rename the tower"));
        }
        let table = tables.iter().position(|table| *table == wanted).unwrap_or_else(|| {
            tables.push(wanted);
            tables.len() - 1
        });

        let crossed = |(name, lists): (&String, &Lists)| {
            let column = match find(name) {
                Some(other) if other.cross.is_some() => {
                    return Err(error("cross", format!("`{name}` is itself a cross"))
                        .help("name its parts"));
                }
                Some(_) if lists.are_text.is_some() || lists.padding.is_some() => {
                    return Err(error(
                        "cross",
                        format!("`{name}` is a feature, with its own keys"),
                    )
                    .help(format!("move its `padding` or `text_lists` to `{name}`")));
                }
                Some(other) => other.column.clone(),
                None => {
                    IdColumn { name: name.clone(), lists: lists.clone(), ..IdColumn::default() }
                }
            };
            Ok(IdColumn { optional: column.optional || self.column.optional, ..column })
        };
        let (columns, max_length) = match &self.cross {
            None => (vec![self.column.clone()], None),
            Some(names) => {
                let columns = names.iter().zip(&self.crossed_lists).map(crossed);
                (columns.collect::<Result<_>>()?, self.column.max_length)
            }
        };
        Ok(Sparse {
            name: self.name.clone(),
            key: self.key.clone(),
            columns,
            table,
            pooling: self.pooling,
            max_length,
        })
    }
}

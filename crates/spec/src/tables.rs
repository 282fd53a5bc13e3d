//! A table's settings, which `[tables]` gives for all and a `[sparse]` entry for one.

use crate::data::read_paths;
use crate::optimizer::read_table_optimizer;
use crate::section::*;
use crate::{Dense, Optimizer, Transform, Vectors, limits};

pub(crate) const KEYS: [&str; 9] = [
    "init",
    "precision",
    "admit_after",
    "expire_after_steps",
    "max_rows",
    "l2",
    "frozen",
    "optimizer",
    "pretrained",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub name: String,
    pub dim: usize,
    pub init: Init,
    /// Whether its weights are kept in `f16`.
    pub is_half: bool,
    pub bounds: Bounds,
    /// The loss gains `l2 / 2` times the sum of all of its weights' squares, at every step.
    pub l2: f32,
    /// `None` for one that is frozen.
    pub optimizer: Option<Optimizer>,
    pub pretrained: Option<Vectors>,
    /// The server tower whose outputs stand in for its rows.
    pub tower: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    TruncatedNormal { stddev: f32 },
    Uniform { limit: f32 },
    Zeros,
}

/// Which ids have a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// At least 2.
    pub admit_after: Option<u32>,
    pub expire_after_steps: Option<u32>,
    pub max_rows: Option<u64>,
}

impl Bounds {
    /// Whether they depend on how often an id occurs.
    pub fn count(&self) -> bool {
        self.admit_after.is_some() || self.max_rows.is_some()
    }
}

impl Table {
    /// One of this shape, that nothing trains.
    pub fn plain(name: &str, dim: usize) -> Table {
        let (bounds, optimizer, pretrained, tower) = Default::default();
        Table {
            name: name.into(),
            dim,
            init: Init::Zeros,
            is_half: false,
            bounds,
            l2: 0.0,
            optimizer,
            pretrained,
            tower,
        }
    }

    /// The gradient that a step has for each id.
    pub fn gradient_dim(&self) -> usize {
        if self.optimizer.is_some() { self.dim } else { 0 }
    }
}

/// As written. A bound of 0 is none, so that an entry can lift that of `[tables]`.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    init: Option<Init>,
    is_half: Option<bool>,
    admit_after: Option<usize>,
    expire_after_steps: Option<usize>,
    max_rows: Option<usize>,
    l2: Option<f64>,
    frozen: Option<bool>,
    optimizer: Option<Optimizer>,
    pretrained: Option<Vectors>,
}

const PRECISIONS: Choice<bool> = Choice(&[("f32", false), ("f16", true)]);

fn read_init(section: &mut Section) -> Result<Init> {
    #[derive(Clone, Copy, PartialEq)]
    enum Type {
        Normal,
        Uniform,
        Zeros,
    }
    let types = Choice(&[
        ("truncated_normal", Type::Normal),
        ("uniform", Type::Uniform),
        ("zeros", Type::Zeros),
    ]);
    Ok(match section.or("type", types, Type::Normal)? {
        Type::Normal => {
            Init::TruncatedNormal { stddev: section.or("stddev", POSITIVE, 0.01)? as f32 }
        }
        Type::Uniform => Init::Uniform { limit: section.or("limit", POSITIVE, 0.01)? as f32 },
        Type::Zeros => Init::Zeros,
    })
}

fn read_pretrained(section: &mut Section, dim: usize) -> Result<Vectors> {
    let files = section.required("path", List(Text))?;
    if files.is_empty() {
        return Err(section.error("path", "is empty").help("name a Parquet file or a folder"));
    }
    let (files, id) = (read_paths(section, "path", files)?, section.or("id", Text, "id".into())?);
    let vector = Dense {
        name: section.key.clone(),
        key: section.key.clone(),
        column: section.or("vector", Text, "embedding".into())?,
        transform: Transform::Identity,
        scale: 1.0,
        offset: 0.0,
        default: 0.0,
        shape: vec![dim],
        width: Some(dim),
        optional: false,
    };
    Ok(Vectors { files_key: "path", files, id, id_spelling: Default::default(), vector })
}

impl Settings {
    pub fn read_defaults(section: &mut Section) -> Result<Settings> {
        section.shorthand("init", "type");
        let is_half = Some(section.or("precision", PRECISIONS, false)?);
        let init = Some(section.table("init", read_init)?);
        Ok(Settings { init, is_half, ..Settings::read_training(section)? })
    }

    pub fn read_own(section: &mut Section, dim: usize) -> Result<Settings> {
        section.shorthand("init", "type");
        section.shorthand("pretrained", "path");
        Ok(Settings {
            init: section.optional_table("init", read_init)?,
            is_half: section.optional("precision", PRECISIONS)?,
            pretrained: section.optional_table("pretrained", |own| read_pretrained(own, dim))?,
            ..Settings::read_training(section)?
        })
    }

    fn read_training(section: &mut Section) -> Result<Settings> {
        let frozen = section.optional("frozen", Flag)?;
        let idle = ["admit_after", "expire_after_steps", "max_rows", "l2", "optimizer"];
        if let Some(key) = idle.into_iter().find(|key| frozen == Some(true) && section.has(key)) {
            return Err(section.error(key, "a frozen table never changes").help("remove it"));
        }
        section.shorthand("optimizer", "type");
        Ok(Settings {
            frozen,
            admit_after: section.optional("admit_after", Count(0..=limits::TABLE_COUNT))?,
            expire_after_steps: section
                .optional("expire_after_steps", Count(0..=limits::TABLE_COUNT))?,
            max_rows: section.optional("max_rows", Count(0..=i64::MAX as usize))?,
            l2: section.optional("l2", NOT_NEGATIVE)?,
            optimizer: section.optional_table("optimizer", read_table_optimizer)?,
            ..Settings::default()
        })
    }

    /// Whether it says how to train a table that `defaults` freeze.
    pub fn is_in_vain(&self, defaults: &Settings) -> bool {
        let bounds = [self.admit_after, self.expire_after_steps, self.max_rows];
        self.frozen.or(defaults.frozen) == Some(true)
            && (self.optimizer.is_some() || self.l2.is_some() || bounds.iter().any(Option::is_some))
    }

    /// `sparse` is the optimiser of a table that has none here or in `defaults`.
    pub fn table(&self, name: &str, dim: usize, defaults: &Settings, sparse: Optimizer) -> Table {
        let trains = !self.frozen.or(defaults.frozen).unwrap_or(false);
        let bound = |get: fn(&Settings) -> Option<usize>, least: usize| {
            get(self).or(get(defaults)).filter(|&bound| trains && bound >= least)
        };
        Table {
            name: name.to_owned(),
            dim,
            init: self.init.or(defaults.init).unwrap_or(Init::Zeros),
            is_half: self.is_half.or(defaults.is_half).unwrap_or(false),
            bounds: Bounds {
                admit_after: bound(|all| all.admit_after, 2).map(|count| count as u32),
                expire_after_steps: bound(|all| all.expire_after_steps, 1).map(|n| n as u32),
                max_rows: bound(|all| all.max_rows, 1).map(|rows| rows as u64),
            },
            l2: self.l2.or(defaults.l2).filter(|_| trains).unwrap_or(0.0) as f32,
            optimizer: trains.then(|| self.optimizer.or(defaults.optimizer).unwrap_or(sparse)),
            pretrained: self.pretrained.clone(),
            tower: None,
        }
    }
}

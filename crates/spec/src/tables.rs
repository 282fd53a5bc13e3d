//! A table's settings, which `[tables]` gives for all and a `[sparse]` entry for one.

use crate::error::Result;
use crate::keys::{Defaulted, Includes, Keys, Optional, OptionalSubtable, Subtable, keys};
use crate::kinds::{ANY_COUNT, Choice, Count, Flag, NOT_NEGATIVE, POSITIVE};
use crate::limits;
use crate::optimizer::{Optimizer, OptimizerKeys, read_table_optimizer};
use crate::section::Section;
use crate::vectors::{PretrainedKeys, Vectors, read_pretrained};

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
    /// A frozen table has no optimiser.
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
    /// An id gets a row once it has come this often, which is at least twice.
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
    /// A table of this width that nothing trains.
    pub fn plain(name: &str, dim: usize) -> Table {
        Table {
            name: name.into(),
            dim,
            init: Init::Zeros,
            is_half: false,
            bounds: Bounds::default(),
            l2: 0.0,
            optimizer: None,
            pretrained: None,
            tower: None,
        }
    }

    /// The width of the gradient that a step has for each id.
    pub fn gradient_dim(&self) -> usize {
        if self.optimizer.is_some() { self.dim } else { 0 }
    }
}

const IS_HALF: Choice<bool> = Choice(&[("f32", false), ("f16", true)]);

keys! {
    /// The keys of `[tables]`, each of which a sparse entry may give too.
    struct SettingKeys {
        /// A new row's values
        init: Subtable<InitKeys>;
        /// How weights are kept
        precision: Defaulted<bool> = IS_HALF, default false;
        /// An id gets a row once it has come this often
        admit_after: Optional<usize> = Count(0..=limits::TABLE_COUNT);
        /// A row is dropped once it has been idle for this long
        expire_after_steps: Optional<usize> = Count(0..=limits::TABLE_COUNT);
        /// The least useful rows past this many are evicted
        max_rows: Optional<usize> = ANY_COUNT;
        /// A penalty on the whole table, applied lazily
        l2: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
        /// Never train it
        frozen: Defaulted<bool> = Flag, default false;
        /// In place of optimizer.sparse
        optimizer: OptionalSubtable<OptimizerKeys>;
    }
}

keys! {
    /// The settings that only a sparse entry can give.
    struct OwnSettingKeys {
        /// First values from Parquet
        pretrained: OptionalSubtable<PretrainedKeys>;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InitType {
    TruncatedNormal,
    Uniform,
    Zeros,
}

const INIT_TYPES: Choice<InitType> = Choice(&[
    ("truncated_normal", InitType::TruncatedNormal),
    ("uniform", InitType::Uniform),
    ("zeros", InitType::Zeros),
]);

keys! {
    /// The keys of a table's `init`.
    struct InitKeys shorthand r#type {
        /// The distribution
        r#type: Defaulted<InitType> = INIT_TYPES, default InitType::TruncatedNormal;
        /// truncated_normal only
        stddev: Defaulted<f64> = POSITIVE, default 0.01;
        /// uniform only
        limit: Defaulted<f64> = POSITIVE, default 0.01;
    }
}

fn read_init(section: &mut Section<InitKeys>) -> Result<Init> {
    Ok(match section.get(InitKeys::r#type())? {
        InitType::TruncatedNormal => {
            Init::TruncatedNormal { stddev: section.get(InitKeys::stddev())? as f32 }
        }
        InitType::Uniform => Init::Uniform { limit: section.get(InitKeys::limit())? as f32 },
        InitType::Zeros => Init::Zeros,
    })
}

/// The settings as written. A bound of 0 means none, so that an entry can lift that of `[tables]`.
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

impl Settings {
    /// The keys of a sparse entry that are settings of its table.
    pub fn key_names() -> Vec<&'static str> {
        [SettingKeys::names(), OwnSettingKeys::names()].concat()
    }

    /// Reads `[tables]`.
    pub fn read_defaults(section: &mut Section<SettingKeys>) -> Result<Settings> {
        let is_half = Some(section.get(SettingKeys::precision())?);
        let init = Some(section.table(SettingKeys::init(), read_init)?);
        let training = Settings::read_training(section)?;
        Ok(Settings { init, is_half, ..training })
    }

    /// Reads the settings in a sparse entry whose rows have the width `dim`.
    pub fn read_own<T>(section: &mut Section<T>, dim: usize) -> Result<Settings>
    where
        T: Includes<SettingKeys> + Includes<OwnSettingKeys>,
    {
        let init = section.optional_table(SettingKeys::init(), read_init)?;
        let is_half = section.get(SettingKeys::precision().optional())?;
        let pretrained = section
            .optional_table(OwnSettingKeys::pretrained(), |files| read_pretrained(files, dim))?;
        let training = Settings::read_training(section)?;
        Ok(Settings { init, is_half, pretrained, ..training })
    }

    fn read_training(section: &mut Section<impl Includes<SettingKeys>>) -> Result<Settings> {
        let frozen = section.get(SettingKeys::frozen().optional())?;
        let about_training = ["admit_after", "expire_after_steps", "max_rows", "l2", "optimizer"];
        if frozen == Some(true)
            && let Some(key) = section.first_of(&about_training)
        {
            return Err(section.error(key, "a frozen table never changes").help("remove it"));
        }
        Ok(Settings {
            frozen,
            admit_after: section.get(SettingKeys::admit_after())?,
            expire_after_steps: section.get(SettingKeys::expire_after_steps())?,
            max_rows: section.get(SettingKeys::max_rows())?,
            l2: section.get(SettingKeys::l2().optional())?,
            optimizer: section.optional_table(SettingKeys::optimizer(), read_table_optimizer)?,
            ..Settings::default()
        })
    }

    pub fn is_frozen(&self, defaults: &Settings) -> bool {
        self.frozen.or(defaults.frozen).unwrap_or(SettingKeys::frozen().default())
    }

    /// Whether any of them says how the table is trained.
    pub fn are_about_training(&self) -> bool {
        self.admit_after.is_some()
            || self.expire_after_steps.is_some()
            || self.max_rows.is_some()
            || self.l2.is_some()
            || self.optimizer.is_some()
    }

    /// The table that these settings and `defaults` describe. It has the optimiser `sparse` if
    /// neither gives one.
    pub fn table(&self, name: &str, dim: usize, defaults: &Settings, sparse: Optimizer) -> Table {
        let frozen = Table {
            init: self.init.or(defaults.init).expect("`[tables]` has an `init`"),
            is_half: self.is_half.or(defaults.is_half).expect("`[tables]` has a `precision`"),
            pretrained: self.pretrained.clone(),
            ..Table::plain(name, dim)
        };
        if self.is_frozen(defaults) {
            return frozen;
        }
        let admit_after = self.admit_after.or(defaults.admit_after);
        let expire_after_steps = self.expire_after_steps.or(defaults.expire_after_steps);
        let max_rows = self.max_rows.or(defaults.max_rows);
        let bounds = Bounds {
            admit_after: admit_after.filter(|&count| count > 1).map(|count| count as u32),
            expire_after_steps: expire_after_steps.filter(|&n| n > 0).map(|n| n as u32),
            max_rows: max_rows.filter(|&rows| rows > 0).map(|rows| rows as u64),
        };
        Table {
            bounds,
            l2: self.l2.or(defaults.l2).unwrap_or(SettingKeys::l2().default()) as f32,
            optimizer: Some(self.optimizer.or(defaults.optimizer).unwrap_or(sparse)),
            ..frozen
        }
    }
}

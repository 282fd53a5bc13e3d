//! The words of `train.mode`, and the keys that belong to each.

use toml::Value;

use crate::kinds::Choice;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ModeName {
    Sync,
    Async,
    LocalSgd,
    Ako,
}

pub(crate) const DEFAULT_MODE: ModeName = ModeName::Sync;
pub(crate) const MODE_NAMES: Choice<ModeName> = Choice(&[
    ("sync", ModeName::Sync),
    ("async", ModeName::Async),
    ("local_sgd", ModeName::LocalSgd),
    ("ako", ModeName::Ako),
]);

/// A key that only some modes have.
pub(crate) struct ModeSetting {
    pub key: &'static str,
    pub modes: &'static [ModeName],
}

pub(crate) const MODE_SETTINGS: [ModeSetting; 5] = [
    ModeSetting { key: "replicas_to_aggregate", modes: &[ModeName::Sync] },
    ModeSetting {
        key: "max_staleness",
        modes: &[ModeName::Async, ModeName::LocalSgd, ModeName::Ako],
    },
    ModeSetting { key: "merge_every", modes: &[ModeName::LocalSgd] },
    ModeSetting { key: "ako_partitions", modes: &[ModeName::Ako] },
    ModeSetting { key: "overlap", modes: &[ModeName::Async] },
];

pub(crate) fn is_mode_setting(key: &str) -> bool {
    MODE_SETTINGS.iter().any(|setting| setting.key == key)
}

/// The word for the mode of a file that has this value of `mode`, or none.
pub(crate) fn stated_mode(value: Option<&Value>) -> Option<&str> {
    value.map_or(Some(MODE_NAMES.word_for(&DEFAULT_MODE)), Value::as_str)
}

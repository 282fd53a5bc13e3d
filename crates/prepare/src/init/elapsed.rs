//! An entry of `[elapsed]`, as the model file has it.

use xdl_spec::Elapsed;

use super::text::{entry, quoted};

pub(super) const DAY_SECONDS: u32 = 86_400;

pub(super) fn elapsed_entry(own: &Elapsed) -> String {
    let mut keys =
        vec![format!("from = {}", quoted(&own.from)), format!("to = {}", quoted(&own.to))];
    if own.unit_seconds == DAY_SECONDS {
        keys.push("unit = \"days\"".into());
    }
    entry(&own.name, &keys)
}

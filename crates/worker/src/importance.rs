//! `importance.json`, which the report draws.

use xdl_checkpoint::RunFolder;
use xdl_inference::Importance;

use crate::{Error, stored_summary};

const IMPORTANCE: &str = "importance.json";

/// Writes it, and the report again if the run has ended.
pub fn store_importance(run: &RunFolder, importance: &Importance) -> Result<(), Error> {
    let text = serde_json::to_string_pretty(importance).expect("plain data");
    run.root.write(IMPORTANCE, text + "\n")?;
    match stored_summary(run)? {
        Some(summary) => summary.write_report(run),
        None => Ok(()),
    }
}

/// Null if there is none that can be read.
pub(crate) fn stored_importance(run: &RunFolder) -> Result<serde_json::Value, Error> {
    let bytes = run.root.read(IMPORTANCE)?.unwrap_or_default();
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}

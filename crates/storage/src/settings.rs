//! How a user names an object store: with a URL, and with environment variables.

use std::collections::BTreeMap;
use std::path::Path;

/// Whether the path names an object store, and not a local file or folder.
pub fn is_url(path: &Path) -> bool {
    // A URL that has lost a slash counts, so that it is refused, and not made a local folder.
    let starts = ["s3:/", "s3a:/", "gs:/", "az:/"];
    if starts.iter().any(|start| path.to_string_lossy().starts_with(start)) {
        return true;
    }
    let scheme = path.to_str().and_then(|text| text.split_once("://"));
    scheme.is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// The variables that configure a store. Their values are trimmed, since a secret from a file often
/// ends in a line break.
pub(crate) fn variables() -> BTreeMap<String, String> {
    let all = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?, value.to_str()?.trim().to_owned()))
    });
    let is_ours =
        |name: &str| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|prefix| name.starts_with(prefix));
    all.filter(|(name, value)| is_ours(name) && !value.is_empty()).collect()
}

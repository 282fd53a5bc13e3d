//! Tokens from the environment, and keys and certificates from files.

use std::path::Path;

use xdl_rpc::Identity;

use crate::error::Error;

/// A file that a flag names.
pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path)
        .map_err(|error| Error::Usage(format!("cannot read {}: {error}", path.display())))
}

/// As [`read`], for a flag that may be left out.
pub fn read_optional(path: Option<&Path>) -> Result<Option<Vec<u8>>, Error> {
    path.map(read).transpose()
}

/// The files of `--tls-cert` and `--tls-key`.
pub fn identity(chain: Option<&Path>, key: Option<&Path>) -> Result<Option<Identity>, Error> {
    let Some((chain, key)) = chain.zip(key) else { return Ok(None) };
    Ok(Some(Identity { chain: read(chain)?, key: read(key)? }))
}

pub fn token() -> Result<Option<String>, Error> {
    secret("XDL_TOKEN")
}

/// What `xdl serve` and its table servers know each other by.
pub fn tables_token() -> Result<Option<String>, Error> {
    secret("XDL_TABLES_TOKEN")?.map_or_else(token, |own| Ok(Some(own)))
}

/// A variable, without the line break that a secret from a file often ends in.
fn secret(name: &str) -> Result<Option<String>, Error> {
    let Some(token) = std::env::var_os(name) else { return Ok(None) };
    let token = token.to_string_lossy().trim().to_owned();
    if token.len() > 1024 || !token.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Err(Error::Usage(format!(
            "{name} must be printable ASCII, of at most 1,024 characters"
        )));
    }
    if token.is_empty() {
        tracing::warn!("{name} is empty, so there is no token");
    }
    Ok(Some(token).filter(|token| !token.is_empty()))
}

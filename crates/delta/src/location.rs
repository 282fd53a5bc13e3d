//! From the URIs in a log to the paths that `xdl_storage` opens.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

/// The kernel knows every table by this URL, so a root's own spelling is never encoded or resolved.
const ROOT_URL: &str = "table://root/";

pub(crate) fn root_url() -> Url {
    Url::parse(ROOT_URL).expect("a constant")
}

/// `uri` is percent-encoded, and either absolute or relative to the table's root.
pub(crate) fn resolve(root: &Path, uri: &str) -> Result<PathBuf, Error> {
    let uri = uri.strip_prefix(ROOT_URL).unwrap_or(uri);
    let invalid = || Error::damaged(root, format!("its log has the path {uri:?}, which is no URI"));
    let decoded = percent_decode_str(uri).decode_utf8().map_err(|_| invalid())?;
    match Url::parse(uri) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().map_err(|()| invalid()),
        Ok(url) if url.has_host() => Ok(decoded.into_owned().into()),
        _ if uri.starts_with('/') && xdl_storage::is_url(root) => {
            let root = root.to_string_lossy();
            let bucket: Vec<&str> = root.split('/').take(3).collect();
            Ok(format!("{}{decoded}", bucket.join("/")).into())
        }
        _ => Ok(root.join(&*decoded)),
    }
}

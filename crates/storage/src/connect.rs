//! From a URL and the environment to a client.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{BackoffConfig, Certificate, ObjectStore, RetryConfig};

use crate::runtime::RUNTIME;
use crate::settings::variables;
use crate::transport::Connector;
use crate::{Error, federation};

/// How long a request to a store that has answered before is tried again.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
/// A store that has never answered is more likely misnamed than down. These take about 2 s.
const FIRST_RETRIES: usize = 8;

static WAITS: AtomicBool = AtomicBool::new(false);

/// The clients that have been made, by scheme and bucket.
static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());

/// From now on a store that has never answered is waited for like any other. It is for a process
/// that may start in the middle of a run, and whose failure would end that.
pub fn wait_for_stores() {
    WAITS.store(true, Ordering::Relaxed);
}

/// Refuses, without showing it, a URL whose query holds a signature. Any other `?` is a glob's.
pub fn refuse_signed(url: &str) -> Result<(), Error> {
    let query = url.split_once('?').map_or(String::new(), |(_, query)| query.to_lowercase());
    if query.split('&').any(|pair| {
        ["sig=", "signature=", "x-amz-", "x-goog-"].iter().any(|key| pair.starts_with(key))
    }) {
        let help = "leave out the `?` and what follows; credentials go in variables, such as AZURE_STORAGE_SAS_TOKEN";
        return Err(setting("a URL holds a signature".into(), help));
    }
    Ok(())
}

/// The client for a URL's bucket, and the URL's key in it. The first use of a bucket tries it out,
/// since afterwards a missing bucket looks just like a missing file.
pub(crate) fn connect(url: &Path) -> Result<(Arc<dyn ObjectStore>, Key), Error> {
    let (scheme, rest) = url.to_str().and_then(|text| text.split_once("://")).ok_or_else(|| {
        setting("a URL has one slash after its scheme".into(), "write two, as in s3://BUCKET/PATH")
    })?;
    refuse_signed(rest)?;
    let scheme = scheme.to_lowercase();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix = match &*scheme {
        "s3" | "s3a" => "AWS_",
        "gs" => "GOOGLE_",
        "az" => "AZURE_",
        _ => {
            return Err(setting(
                format!("{scheme}:// is not a store that xdl knows"),
                "use s3://, gs://, az:// or a local path",
            ));
        }
    };
    if bucket.is_empty()
        || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    {
        // The URL is not shown, since what is wrong with it may be a password.
        let help = format!(
            "write {scheme}://BUCKET/PATH; the endpoint and the credentials go in {prefix}... variables"
        );
        return Err(setting(
            format!("a {scheme}:// URL does not begin with a bucket's name"),
            &help,
        ));
    }
    let key = Key::parse(key).map_err(|_| {
        setting(
            format!("{} is not a path in a bucket", url.display()),
            "leave out `//`, `.` and `..`",
        )
    })?;

    let name = format!("{scheme}://{bucket}");
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(&name) {
        return Ok((client.clone(), key));
    }
    let options = options(prefix, variables())?;
    let connector = Connector { authorities: authorities(&options)? };
    let build = |retries, patience| {
        build(prefix, bucket, &options, &connector, retries, patience)
            .map_err(|error| Error::new("use", url, &error))
    };
    let first = if WAITS.load(Ordering::Relaxed) {
        build(usize::MAX, PATIENCE)?
    } else {
        build(FIRST_RETRIES, PATIENCE / 4)?
    };
    let mut list = first.list(Some(&key));
    let soon =
        RUNTIME.block_on(async { tokio::time::timeout(Duration::from_secs(3), list.next()).await });
    let listed = soon.unwrap_or_else(|_| {
        tracing::warn!("waiting for {name}, which does not answer");
        RUNTIME.block_on(list.next())
    });
    if let Some(Err(error)) = listed {
        return Err(Error::new("reach", url, &error));
    }
    let client = build(usize::MAX, PATIENCE)?;
    clients.insert(name, client.clone());
    Ok((client, key))
}

fn setting(message: String, help: &str) -> Error {
    Error::Setting(format!("{message}\n  help: {help}"))
}

/// The builders' settings. What would make them panic later, in a header or a URL, is refused.
fn options(
    prefix: &str,
    variables: BTreeMap<String, String>,
) -> Result<Vec<(String, String)>, Error> {
    let mut options = Vec::new();
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with(prefix)) {
        let key = name.to_lowercase();
        let is_one_word = value.bytes().all(|byte| byte.is_ascii_graphic());
        if ["_ENDPOINT", "_ENDPOINT_URL", "_ENDPOINT_URL_S3", "_BASE_URL"]
            .iter()
            .any(|end| name.ends_with(end))
        {
            let is_plain = |url: &url::Url| {
                url.username().is_empty() && url.password().is_none() && url.query().is_none()
            };
            let endpoint = url::Url::parse(value).ok().filter(|url| is_one_word && is_plain(url));
            match endpoint.as_ref().map(url::Url::scheme) {
                Some("https") => {}
                // Whoever names such an endpoint means it, as the clouds' own tools take it. The
                // variables come later, and so have the last word.
                Some("http") => {
                    options.insert(0, ("allow_http".into(), "true".into()));
                    if variables.contains_key("AWS_SECRET_ACCESS_KEY")
                        && !variables.values().any(|other| other.starts_with("https:"))
                    {
                        options.insert(0, ("disable_system_certificates".into(), "true".into()));
                    }
                }
                _ => {
                    return Err(setting(
                        format!("{name} is not a plain URL"),
                        "write it as https://HOST or http://HOST:PORT",
                    ));
                }
            }
        } else if (name.ends_with("_REGION")
            && !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)))
            || (["_KEY_ID", "_TOKEN"].iter().any(|end| name.ends_with(end)) && !is_one_word)
        {
            return Err(setting(
                format!("{name} holds a space or another character that cannot be in it"),
                "copy it again",
            ));
        }
        options.push((key, value.clone()));
    }
    Ok(options)
}

/// Reads the certificate authorities in `AWS_CA_BUNDLE`, which AWS's own tools read.
fn authorities(options: &[(String, String)]) -> Result<Vec<Certificate>, Error> {
    let Some((_, path)) = options.iter().find(|(key, _)| key == "aws_ca_bundle") else {
        return Ok(Vec::new());
    };
    let wrong = |why: &dyn std::fmt::Display| {
        setting(format!("AWS_CA_BUNDLE is {path}: {why}"), "name a file of certificates in PEM")
    };
    let bundle = std::fs::read(path).map_err(|error| wrong(&error))?;
    let authorities = Certificate::from_pem_bundle(&bundle).map_err(|error| wrong(&error))?;
    if authorities.is_empty() {
        return Err(wrong(&"it holds no certificate"));
    }
    Ok(authorities)
}

fn build(
    prefix: &str,
    bucket: &str,
    options: &[(String, String)],
    connector: &Connector,
    max_retries: usize,
    retry_timeout: Duration,
) -> object_store::Result<Arc<dyn ObjectStore>> {
    // It fails only where the program that uses this library has chosen its own.
    #[allow(deprecated, reason = "the other provider takes minutes longer to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(4), ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries, retry_timeout };
    macro_rules! configured {
        ($builder:expr) => {{
            let known = options.iter().filter_map(|(key, value)| Some((key.parse().ok()?, value)));
            let builder =
                known.fold($builder, |builder, (key, value)| builder.with_config(key, value));
            builder.with_retry(retry.clone()).with_http_connector(connector.clone())
        }};
    }
    Ok(match prefix {
        "AWS_" => Arc::new(configured!(AmazonS3Builder::new()).with_bucket_name(bucket).build()?),
        "GOOGLE_" => {
            let mut builder = configured!(GoogleCloudStorageBuilder::from_env());
            if let Some(credentials) = federation::credentials(options, connector, &retry)? {
                builder = builder.with_credentials(credentials);
            }
            Arc::new(builder.with_bucket_name(bucket).build()?)
        }
        _ => Arc::new(
            configured!(MicrosoftAzureBuilder::from_env()).with_container_name(bucket).build()?,
        ),
    })
}

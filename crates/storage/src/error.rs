//! Failures of storage, in words that a user can act on and that hold no secret.

use std::path::Path;

use object_store::client::HttpError;
use rustix::io::Errno;

use crate::settings::{is_url, variables};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {reason}\n  help: {help}")]
    Failed {
        action: &'static str,
        path: String,
        reason: String,
        help: &'static str,
        is_transient: bool,
    },
    #[error("{path} does not exist\n  help: name a run's folder, such as runs/NAME-1")]
    NoFolder { path: String },
    /// A URL, or a variable that configures its store.
    #[error("{0}")]
    Setting(String),
}

/// Begins the message of every failure to get a token for Google's external account.
pub(crate) const NO_FEDERATED_TOKEN: &str = "the external account gives no token";

/// The codes with which S3, GCS and Azure refuse a request, and what to do about each.
const HELP_BY_CODE: [(&[&str], &str); 7] = [
    (
        &[NO_FEDERATED_TOKEN],
        "check the file that GOOGLE_APPLICATION_CREDENTIALS names, and that its provider's token is there and fresh",
    ),
    (
        &["NoSuchBucket", "ContainerNotFound", "InvalidBucketName"],
        "check the bucket's name and the endpoint; xdl does not create buckets",
    ),
    (
        &[
            "InvalidAccessKeyId",
            "SignatureDoesNotMatch",
            "InvalidToken",
            "ExpiredToken",
            "AuthenticationFailed",
            "Unauthorized",
        ],
        "the credentials are wrong or have expired; for S3 they are AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN",
    ),
    (
        &["AccessDenied", "AuthorizationPermissionMismatch", "Forbidden"],
        "allow these credentials to list and read there and, for a run, to write and delete",
    ),
    (&["region", "PermanentRedirect"], "set AWS_REGION to the bucket's region"),
    (
        &["PreconditionFailed", "ConditionNotMet"],
        "the file was replaced while it was being read; put it back as it was",
    ),
    (
        &["UnknownIssuer"],
        "name the store's certificate authority in AWS_CA_BUNDLE, or for any store in SSL_CERT_FILE",
    ),
];

/// What a disk, or the network that it is on, may recover from.
const TRANSIENT_ERRNOS: [Errno; 17] = [
    Errno::NOSPC,
    Errno::DQUOT,
    Errno::IO,
    Errno::STALE,
    Errno::TIMEDOUT,
    Errno::INTR,
    Errno::AGAIN,
    Errno::BUSY,
    Errno::NOMEM,
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOTCONN,
    Errno::CONNRESET,
    Errno::CONNABORTED,
    Errno::HOSTDOWN,
    Errno::HOSTUNREACH,
    Errno::NETUNREACH,
];

/// The codes of a store that is busy, full, or tired of waiting, whatever status they come with.
pub(crate) const TRANSIENT_CODES: [&str; 9] = [
    "RequestTimeout",
    "RequestTimeoutException",
    "IncompleteBody",
    "PriorRequestNotComplete",
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "SlowDown",
    "InternalError",
];

/// The system's number for the innermost cause. A borrowed error shows it only in its text.
pub(crate) fn errno(error: &dyn std::error::Error) -> Option<Errno> {
    let text = cause(error);
    let number = text.strip_suffix(')')?.rsplit_once("(os error ")?.1;
    number.parse().ok().map(Errno::from_raw_os_error)
}

pub(crate) fn broke_in_transit(error: &dyn std::error::Error) -> bool {
    error.source().is_some_and(|inner| inner.is::<HttpError>() || broke_in_transit(inner))
}

/// Whether the same request to a store may succeed later.
fn is_transient_in_store(error: &dyn std::error::Error) -> bool {
    let text = cause(error);
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    let code = tag(&text, "Code").unwrap_or_default();
    matches!(status, Some(408 | 429 | 500 | 502..600))
        || TRANSIENT_CODES.contains(&code)
        || code.contains("QuotaExceeded")
        || (broke_in_transit(error) && !text.contains("certificate"))
}

/// The text of an XML element.
pub(crate) fn tag<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim())
}

/// The innermost cause is the one that users can act on, such as "No space left on device".
pub(crate) fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

/// A refusal's code and message. The rest of its XML may quote the request, token and all.
fn refusal(text: &str) -> Option<String> {
    Some(format!("{}: {}", tag(text, "Code")?, tag(text, "Message").unwrap_or_default()))
}

fn without_secrets(text: String, variables: impl Iterator<Item = (String, String)>) -> String {
    let is_secret =
        |name: &str| ["SECRET", "KEY", "TOKEN", "SAS"].iter().any(|word| name.contains(word));
    let secrets = variables
        .filter(|(name, value)| is_secret(name) && !name.ends_with("_FILE") && value.len() >= 8);
    let text = secrets.fold(text, |text, (name, value)| text.replace(&value, &format!("${name}")));
    // A signature may be in a URL's query.
    let words = text.split_whitespace().map(|word| match word.split_once('?') {
        Some((url, _query)) if word.contains("://") => url,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ").chars().take(400).collect()
}

impl Error {
    pub fn new(action: &'static str, path: &Path, error: &dyn std::error::Error) -> Error {
        let shown = path.display().to_string();
        let reason = cause(error);
        let is_transient = errno(error).is_some_and(|errno| TRANSIENT_ERRNOS.contains(&errno));
        if !is_url(path) {
            let help = match (action, errno(error)) {
                ("read" | "open" | "list", _) => "check that it is there and may be read",
                (_, Some(Errno::ACCESS | Errno::PERM | Errno::ROFS)) => {
                    "check the permissions, and that the volume is not mounted read-only"
                }
                (_, Some(Errno::NOTSUP | Errno::NOSYS)) => {
                    "this volume lacks that operation; use another, or an object store's URL"
                }
                _ => {
                    "check the disk's free space and the permissions; the checkpoints that were saved before are whole"
                }
            };
            return Error::Failed { action, path: shown, reason, help, is_transient };
        }
        let reason = refusal(&reason).unwrap_or(reason);
        let reason = without_secrets(reason, variables().into_iter());
        let known =
            HELP_BY_CODE.iter().find(|(codes, _)| codes.iter().any(|code| reason.contains(code)));
        let help = match known {
            Some((_, help)) => help,
            None if error.to_string().contains("/api/token") => {
                "no credentials were found; for S3, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            }
            None => {
                "check that the store is up, and its endpoint and credentials; for S3, AWS_ENDPOINT_URL, AWS_REGION and AWS_ACCESS_KEY_ID"
            }
        };
        let is_transient = is_transient || is_transient_in_store(error);
        Error::Failed { action, path: shown, reason, help, is_transient }
    }

    /// Whether the cause may pass, so that it is worth trying again: a disk that is full or over its
    /// quota, an I/O error, a timeout, a lost connection, or a store that is busy or failing.
    pub fn is_transient(&self) -> bool {
        matches!(self, Error::Failed { is_transient: true, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cause_that_may_pass_is_transient() {
        let on_disk = |errno: Errno| {
            Error::new("write", "run/file".as_ref(), &std::io::Error::from(errno)).is_transient()
        };
        assert!([Errno::NOSPC, Errno::DQUOT, Errno::IO, Errno::STALE].into_iter().all(on_disk));
        assert!(![Errno::ACCESS, Errno::NOENT, Errno::ROFS].into_iter().any(on_disk));

        let in_store = |source: Box<dyn std::error::Error + Send + Sync>| {
            let error = object_store::Error::Generic { store: "S3", source };
            Error::new("write", "s3://b/k".as_ref(), &error).is_transient()
        };
        let answered = |answer: &str| {
            in_store(format!("Server returned non-2xx status code: {answer}").into())
        };
        assert!(answered("503 Service Unavailable: ") && answered("429 Too Many Requests: "));
        assert!(answered("400 Bad Request: <Code>RequestTimeout</Code>"));
        assert!(!answered("403 Forbidden: <Code>AccessDenied</Code>"));
        assert!(!answered("404 Not Found: <Code>NoSuchBucket</Code>"));
        let broke = |why: &str| {
            let kind = object_store::client::HttpErrorKind::Connect;
            in_store(HttpError::new_boxed(kind, why.into()).into())
        };
        assert!(broke("timed out") && !broke("invalid peer certificate: UnknownIssuer"));
        assert!(!crate::Folder::open("hdfs://b/k".as_ref()).unwrap_err().is_transient());
    }

    #[test]
    fn a_refusal_keeps_its_code_and_loses_its_secrets() {
        let body = "403: <Error><Code>SignatureDoesNotMatch</Code><Message>Check your key.</Message><CanonicalRequest>x-amz-security-token:abc</CanonicalRequest></Error>";
        let text =
            Error::new("read", "s3://b/k".as_ref(), &std::io::Error::other(body)).to_string();
        assert!(
            text.contains("SignatureDoesNotMatch: Check your key.\n")
                && text.contains("AWS_SECRET")
                && !text.contains("abc"),
            "{text}"
        );
        let variables =
            [("AZURE_STORAGE_ACCOUNT_KEY", "hunter2hunter2"), ("AWS_REGION", "eu-west-1")];
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        assert_eq!(
            without_secrets(
                "bad hunter2hunter2 in eu-west-1 at https://a/b?sig=xyz".into(),
                variables
            ),
            "bad $AZURE_STORAGE_ACCOUNT_KEY in eu-west-1 at https://a/b"
        );
    }
}

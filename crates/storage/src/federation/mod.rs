//! Google's `external_account` credentials, as <https://google.aip.dev/auth/4117> describes them.
//!
//! ```text
//! another provider's token -> token_url -> a Google token -> optionally, a service account's token
//! ```

mod source;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Request, StatusCode};
use object_store::client::{HttpClient, HttpConnector, HttpRequest};
use object_store::gcp::{GcpCredential, GcpCredentialProvider};
use object_store::{ClientOptions, CredentialProvider, RetryConfig};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::source::Source;
use crate::transport::Connector;

/// Begins the message of every failure here.
pub(crate) const FAILED: &str = "the external account gives no token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const DEFAULT_LIFETIME_SECONDS: u64 = 3600;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Deserialize)]
struct Account {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: Source,
    service_account_impersonation_url: Option<String>,
    service_account_impersonation: Option<Impersonation>,
    workforce_pool_user_project: Option<String>,
}

#[derive(Deserialize)]
struct Impersonation {
    token_lifetime_seconds: Option<u64>,
}

struct Federation {
    account: Account,
    http: HttpClient,
    retry: RetryConfig,
    /// With the time at which to get another.
    token: Mutex<Option<(Arc<GcpCredential>, Instant)>>,
}

impl std::fmt::Debug for Federation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an external account")
    }
}

/// A failure of the network or of a token service, which may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Passing(String);

fn failed(why: impl std::fmt::Display) -> object_store::Error {
    object_store::Error::Generic { store: "GCS", source: format!("{FAILED}: {why}").into() }
}

/// The credentials of the default file, if that is an external account's and no others are given.
pub(crate) fn credentials(
    options: &[(String, String)],
    connector: &Connector,
    retry: &RetryConfig,
) -> object_store::Result<Option<GcpCredentialProvider>> {
    let is_other = |key: &str| {
        ["google_service_account", "google_bearer_token"].iter().any(|other| key.starts_with(other))
    };
    if options.iter().any(|(key, _)| is_other(key)) {
        return Ok(None);
    }
    let path = match options.iter().find(|(key, _)| key == "google_application_credentials") {
        Some((_, path)) => PathBuf::from(path),
        None => PathBuf::from(std::env::var_os("HOME").unwrap_or_default())
            .join(".config/gcloud/application_default_credentials.json"),
    };
    // The store's client says what is wrong with any other file.
    let file = std::fs::read(&path).unwrap_or_default();
    let file: Value = serde_json::from_slice(&file).unwrap_or_default();
    if file["type"] != "external_account" {
        return Ok(None);
    }
    let account = serde_json::from_value(file)
        .map_err(|error| failed(format!("{}: {error}", path.display())))?;

    // A provider's own token service is local, and plain.
    let mut client = ClientOptions::new().with_allow_http(true);
    for (key, value) in options {
        if let Some(Ok(key)) = key.strip_prefix("google_").map(str::parse) {
            client = client.with_config(key, value);
        }
    }
    let http = connector.connect(&client)?;
    Ok(Some(Arc::new(Federation { account, http, retry: retry.clone(), token: Mutex::default() })))
}

/// The body of a successful answer.
async fn fetch(http: &HttpClient, request: HttpRequest) -> Result<Bytes, Failure> {
    let host = request.uri().host().unwrap_or_default().to_owned();
    let broke = |error| Passing(format!("{host}: {}", crate::error::cause(&error)));
    let (head, body) = http.execute(request).await.map_err(broke)?.into_parts();
    let body = body.bytes().await.map_err(broke)?;
    if head.status.is_success() {
        return Ok(body);
    }
    // Only these fields are shown, since the rest may quote a token.
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let said = [&answer["error_description"], &answer["error"]["message"], &answer["error"]];
    let said = said.into_iter().find_map(Value::as_str).unwrap_or_default();
    let why = format!("{host} answers with status code: {}: {said}", head.status);
    let may_pass = head.status.is_server_error()
        || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&head.status);
    Err(if may_pass { Passing(why).into() } else { why.into() })
}

fn text_field(json: &Value, name: &str) -> Result<String, Failure> {
    Ok(json[name].as_str().ok_or_else(|| format!("there is no \"{name}\""))?.to_owned())
}

/// A token that goes into a header.
fn bearer(json: &Value, name: &str) -> Result<String, Failure> {
    let token = text_field(json, name)?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("\"{name}\" is not a token").into());
    }
    Ok(token)
}

impl Federation {
    /// A token for the store, and the seconds for which it holds.
    async fn exchange(&self) -> Result<(String, u64), Failure> {
        let Federation { account, http, .. } = self;
        let subject = account.credential_source.token(account, http).await?;
        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &account.audience),
            ("scope", SCOPE),
            ("subject_token_type", &account.subject_token_type),
            ("subject_token", &subject),
        ];
        let project = account.workforce_pool_user_project.as_ref();
        let options = project.map(|project| json!({ "userProject": project }).to_string());
        fields.extend(options.as_deref().map(|options| ("options", options)));
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = Request::post(web_address(&account.token_url)?)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.into())?;
        let answer: Value = serde_json::from_slice(&fetch(http, request).await?)?;
        let federated = bearer(&answer, "access_token")?;

        let Some(url) = &account.service_account_impersonation_url else {
            let seconds = answer["expires_in"].as_u64().unwrap_or(DEFAULT_LIFETIME_SECONDS);
            return Ok((federated, seconds));
        };
        let seconds = account.service_account_impersonation.as_ref();
        let seconds = seconds.and_then(|impersonation| impersonation.token_lifetime_seconds);
        let seconds = seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS);
        let wanted = json!({ "scope": [SCOPE], "lifetime": format!("{seconds}s") });
        let request = Request::post(web_address(url)?)
            .header(CONTENT_TYPE, "application/json")
            .header(AUTHORIZATION, format!("Bearer {federated}"))
            .body(wanted.to_string().into())?;
        let answer: Value = serde_json::from_slice(&fetch(http, request).await?)?;
        Ok((bearer(&answer, "accessToken")?, seconds))
    }
}

/// The client would panic at a URL that is not whole.
fn web_address(text: &str) -> Result<String, Failure> {
    let url = url::Url::parse(text).map_err(|error| format!("\"{text}\" is no URL: {error}"))?;
    Ok(url.into())
}

#[async_trait::async_trait]
impl CredentialProvider for Federation {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let mut held = self.token.lock().await;
        let began = Instant::now();
        if let Some((token, renewal)) = &*held
            && began < *renewal
        {
            return Ok(token.clone());
        }
        let mut retries = 0;
        let (bearer, seconds) = loop {
            let is_patient =
                retries < self.retry.max_retries && began.elapsed() < self.retry.retry_timeout;
            match self.exchange().await {
                Ok(token) => break token,
                Err(error) if error.is::<Passing>() && is_patient => retries += 1,
                Err(error) => return Err(failed(error)),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        // A request keeps its token through its own retries, so half the lifetime is left for those.
        let renewal = began + Duration::from_secs(seconds.min(DEFAULT_LIFETIME_SECONDS)) / 2;
        let token = Arc::new(GcpCredential { bearer });
        *held = Some((token.clone(), renewal));
        Ok(token)
    }
}

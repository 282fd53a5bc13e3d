//! Google's `external_account` credentials, as <https://google.aip.dev/auth/4117> describes them.
//!
//! ```text
//! another provider's token -> token_url -> a Google token -> optionally, a service account's token
//! ```

mod credential_source;
mod http;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::Request;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::{GcpCredential, GcpCredentialProvider};
use object_store::{ClientOptions, CredentialProvider, RetryConfig};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::credential_source::{CredentialSource, TokenRequest};
use self::http::{TokenError, Transient, fetch, text_field, web_address};
use crate::error::NO_FEDERATED_TOKEN;
use crate::transport::Connector;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const DEFAULT_LIFETIME_SECONDS: u64 = 3600;

#[derive(Deserialize)]
struct Account {
    audience: String,
    subject_token_type: String,
    token_url: String,
    credential_source: CredentialSource,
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
    token: Mutex<Option<CachedToken>>,
}

struct CachedToken {
    credential: Arc<GcpCredential>,
    renew_at: Instant,
}

/// A token for the store, as a token service has issued it.
struct IssuedToken {
    bearer: String,
    lifetime_seconds: u64,
}

impl std::fmt::Debug for Federation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an external account")
    }
}

fn failed(why: impl std::fmt::Display) -> object_store::Error {
    object_store::Error::Generic {
        store: "GCS",
        source: format!("{NO_FEDERATED_TOKEN}: {why}").into(),
    }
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

/// A token that goes into a header.
fn bearer(json: &Value, name: &str) -> Result<String, TokenError> {
    let token = text_field(json, name)?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("\"{name}\" is not a token").into());
    }
    Ok(token)
}

impl Federation {
    /// Exchanges the other provider's token for one that the store accepts.
    async fn exchange(&self) -> Result<IssuedToken, TokenError> {
        let Federation { account, http, .. } = self;
        let request = TokenRequest {
            audience: &account.audience,
            token_type: &account.subject_token_type,
            impersonation_url: account.service_account_impersonation_url.as_deref(),
        };
        let subject = account.credential_source.token(&request, http).await?;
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
        if let Some(options) = &options {
            fields.push(("options", options));
        }
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = Request::post(web_address(&account.token_url)?)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.into())?;
        let answer: Value = serde_json::from_slice(&fetch(http, request).await?)?;
        let federated = bearer(&answer, "access_token")?;

        let Some(url) = &account.service_account_impersonation_url else {
            let seconds = answer["expires_in"].as_u64().unwrap_or(DEFAULT_LIFETIME_SECONDS);
            return Ok(IssuedToken { bearer: federated, lifetime_seconds: seconds });
        };
        let impersonation = account.service_account_impersonation.as_ref();
        let seconds = impersonation.and_then(|impersonation| impersonation.token_lifetime_seconds);
        let seconds = seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS);
        let wanted = json!({ "scope": [SCOPE], "lifetime": format!("{seconds}s") });
        let request = Request::post(web_address(url)?)
            .header(CONTENT_TYPE, "application/json")
            .header(AUTHORIZATION, format!("Bearer {federated}"))
            .body(wanted.to_string().into())?;
        let answer: Value = serde_json::from_slice(&fetch(http, request).await?)?;
        Ok(IssuedToken { bearer: bearer(&answer, "accessToken")?, lifetime_seconds: seconds })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Federation {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let mut cached = self.token.lock().await;
        let began = Instant::now();
        if let Some(token) = &*cached
            && began < token.renew_at
        {
            return Ok(token.credential.clone());
        }
        let mut retries = 0;
        let IssuedToken { bearer, lifetime_seconds } = loop {
            let is_patient =
                retries < self.retry.max_retries && began.elapsed() < self.retry.retry_timeout;
            match self.exchange().await {
                Ok(token) => break token,
                Err(error) if error.is::<Transient>() && is_patient => retries += 1,
                Err(error) => return Err(failed(error)),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        // A request keeps its token through its own retries, so half the lifetime is left for those.
        let lifetime = Duration::from_secs(lifetime_seconds.min(DEFAULT_LIFETIME_SECONDS));
        let renew_at = began + lifetime / 2;
        let credential = Arc::new(GcpCredential { bearer });
        *cached = Some(CachedToken { credential: credential.clone(), renew_at });
        Ok(credential)
    }
}

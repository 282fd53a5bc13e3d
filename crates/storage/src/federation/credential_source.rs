//! Where the other provider's token comes from: AWS, a file, a URL or a program.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hyper::Request;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer};
use object_store::client::{HttpClient, HttpRequestBody};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{TokenError, fetch, text_field, web_address};

const ALLOW_EXECUTABLES: &str = "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES";

/// What the other provider's token is wanted for.
pub(super) struct TokenRequest<'a> {
    pub audience: &'a str,
    pub token_type: &'a str,
    pub impersonation_url: Option<&'a str>,
}

/// The `credential_source` of an external account's file.
#[derive(Deserialize)]
pub(super) struct CredentialSource {
    environment_id: Option<String>,
    regional_cred_verification_url: Option<String>,
    file: Option<String>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    format: Option<Format>,
    executable: Option<Executable>,
}

#[derive(Deserialize)]
struct Format {
    #[serde(rename = "type")]
    kind: Option<String>,
    subject_token_field_name: Option<String>,
}

#[derive(Deserialize)]
struct Executable {
    command: String,
    timeout_millis: Option<u64>,
    output_file: Option<String>,
}

impl CredentialSource {
    /// Reads the token anew each time, since its provider replaces it before it expires.
    pub async fn token(
        &self,
        wanted: &TokenRequest<'_>,
        http: &HttpClient,
    ) -> Result<String, TokenError> {
        let content = if let Some(environment) = &self.environment_id {
            return match (&**environment, &self.regional_cred_verification_url) {
                ("aws1", Some(url)) => signed_by_aws(url, wanted.audience).await,
                _ => {
                    Err(format!("of the environments only aws1 is known, not {environment}").into())
                }
            };
        } else if let Some(executable) = &self.executable {
            return executable.token(wanted).await;
        } else if let Some(file) = &self.file {
            std::fs::read(file).map_err(|error| format!("cannot read {file}: {error}"))?
        } else if let Some(url) = &self.url {
            let mut request = Request::get(web_address(url)?);
            for (name, value) in &self.headers {
                request = request.header(name, value);
            }
            fetch(http, request.body(HttpRequestBody::empty())?).await?.into()
        } else {
            return Err("its credential_source must be a file, a url, an executable or AWS".into());
        };
        match self.format.as_ref().filter(|format| format.kind.as_deref() == Some("json")) {
            Some(format) => {
                let field = format.subject_token_field_name.as_deref().unwrap_or_default();
                text_field(&serde_json::from_slice(&content)?, field)
            }
            None => Ok(String::from_utf8(content)?.trim().to_owned()),
        }
    }
}

/// A signed request for the caller's identity, which Google then sends to AWS.
async fn signed_by_aws(url: &str, audience: &str) -> Result<String, TokenError> {
    // Every region vouches for every identity, and this one is always enabled.
    let region = std::env::var("AWS_REGION").or_else(|_| std::env::var("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or_else(|_| "us-east-1".into());
    // The bucket is not used. Its client finds the credentials as it does for S3.
    let client = AmazonS3Builder::from_env().with_bucket_name("unused").build()?;
    let credential = client.credentials().get_credential().await?;

    let url = url.replace("{region}", &region);
    let mut request = Request::post(web_address(&url)?)
        .header("x-goog-cloud-target-resource", audience)
        .body(HttpRequestBody::empty())?;
    AwsAuthorizer::new(&credential, "sts", &region).try_authorize(&mut request, None)?;
    let host = request.uri().authority().map(|authority| authority.as_str());
    let mut headers = vec![json!({ "key": "host", "value": host })];
    for (name, value) in request.headers() {
        let name = if name == "authorization" { "Authorization" } else { name.as_str() };
        headers.push(json!({ "key": name, "value": value.to_str()? }));
    }
    let described = json!({ "url": url, "method": "POST", "headers": headers }).to_string();
    let encoded: String = url::form_urlencoded::byte_serialize(described.as_bytes()).collect();
    Ok(encoded.replace('+', "%20"))
}

impl Executable {
    async fn token(&self, wanted: &TokenRequest<'_>) -> Result<String, TokenError> {
        if std::env::var(ALLOW_EXECUTABLES).as_deref() != Ok("1") {
            return Err(format!("it runs a program, which needs {ALLOW_EXECUTABLES}=1").into());
        }
        let mut words = self.command.split_whitespace();
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(program);
        command.args(words).stdin(Stdio::null()).stdout(Stdio::piped());
        let email = wanted
            .impersonation_url
            .and_then(|url| url.rsplit_once('/')?.1.strip_suffix(":generateAccessToken"));
        for (name, value) in [
            ("AUDIENCE", Some(wanted.audience)),
            ("TOKEN_TYPE", Some(wanted.token_type)),
            ("IMPERSONATED_EMAIL", email),
            ("OUTPUT_FILE", self.output_file.as_deref()),
        ] {
            if let Some(value) = value {
                command.env(format!("GOOGLE_EXTERNAL_ACCOUNT_{name}"), value);
            }
        }

        let mut child =
            command.spawn().map_err(|error| format!("cannot run {program}: {error}"))?;
        let patience = Duration::from_millis(self.timeout_millis.unwrap_or(30_000));
        let began = Instant::now();
        while child.try_wait()?.is_none() {
            if began.elapsed() > patience {
                child.kill()?;
                child.wait()?;
                return Err(format!("{program} has not ended within {patience:?}").into());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let output = child.wait_with_output()?;
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        if !output.status.success() || answer["success"] != true {
            let said = answer["message"].as_str().unwrap_or_default();
            return Err(format!("{program} has failed ({}): {said}", output.status).into());
        }
        let is_saml = answer["token_type"] == "urn:ietf:params:oauth:token-type:saml2";
        text_field(&answer, if is_saml { "saml_response" } else { "id_token" })
    }
}

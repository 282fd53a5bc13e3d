//! TLS and SASL, which are set in the environment alone, so that no run's folder holds a secret.

use rdkafka::ClientConfig;
use xdl_data::topic::BrokerError;

const PREFIX: &str = "XDL_KAFKA_";
const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";
/// librdkafka's properties. Each has the variable of its name, in capitals and with underscores.
const PROPERTIES: [&str; 12] = [
    PROTOCOL,
    MECHANISM,
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
];
const SECRETS: [&str; 3] = ["sasl.password", "ssl.key.pem", "ssl.key.password"];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

pub(super) const HELP: &str =
    "check the variables XDL_KAFKA_*, and that the user may describe and read the topic";

pub(super) fn variable_of(property: &str) -> String {
    PREFIX.to_owned() + &property.replace('.', "_").to_uppercase()
}

fn refusal(reason: String, help: impl Into<String>) -> BrokerError {
    BrokerError::Refused { reason, help: help.into() }
}

#[derive(Clone)]
pub(super) struct Security {
    properties: Vec<(&'static str, String)>,
}

impl Security {
    pub fn from_environment() -> Result<Security, BrokerError> {
        refuse_misspelt_variables()?;
        let mut properties = Vec::new();
        for property in PROPERTIES {
            let variable = variable_of(property);
            let Some(value) = std::env::var_os(&variable).filter(|own| !own.is_empty()) else {
                continue;
            };
            let not_text = |_| refusal(format!("{variable} is not UTF-8"), HELP);
            properties.push((property, value.into_string().map_err(not_text)?));
        }
        let mut security = Security { properties };
        security.choose_protocol()?;
        Ok(security)
    }

    fn get(&self, property: &str) -> Option<&str> {
        self.properties.iter().find(|(own, _)| *own == property).map(|(_, value)| value.as_str())
    }

    fn first_of(&self, family: &str) -> Option<String> {
        let (property, _) = self.properties.iter().find(|(own, _)| own.starts_with(family))?;
        Some(variable_of(property))
    }

    /// A password goes over TLS unless the protocol says otherwise, and no setting is ignored.
    fn choose_protocol(&mut self) -> Result<(), BrokerError> {
        if self.get(MECHANISM).is_some_and(|own| !MECHANISMS.contains(&own)) {
            let reason = format!("{} is not supported", variable_of(MECHANISM));
            return Err(refusal(reason, format!("use one of {}", MECHANISMS.join(", "))));
        }
        let of_sasl = self.first_of("sasl.");
        let of_tls = self.first_of("ssl.");
        let implied = match (&of_sasl, &of_tls) {
            (Some(_), _) => "sasl_ssl",
            (None, Some(_)) => "ssl",
            (None, None) => "plaintext",
        };
        let protocol = self.get(PROTOCOL).unwrap_or(implied).to_lowercase();
        let has_sasl = protocol.starts_with("sasl_");
        let unused =
            of_sasl.filter(|_| !has_sasl).or(of_tls.filter(|_| !protocol.ends_with("ssl")));
        if let Some(variable) = unused {
            let reason = format!("{variable} has no effect with this {}", variable_of(PROTOCOL));
            return Err(refusal(
                reason,
                "set that to SSL, SASL_SSL or SASL_PLAINTEXT, or unset one",
            ));
        }
        if has_sasl && self.get(MECHANISM).is_none() {
            self.properties.push((MECHANISM, "PLAIN".into()));
        }
        self.properties.push((PROTOCOL, protocol));
        Ok(())
    }

    pub fn configure(&self, config: &mut ClientConfig) {
        // An OpenSSL that is compiled in does not know where this system keeps its authorities.
        if self.first_of("ssl.ca.").is_none() && std::env::var_os("SSL_CERT_FILE").is_none() {
            config.set("ssl.ca.location", "probe");
        }
        for (property, value) in &self.properties {
            config.set(*property, value);
        }
    }

    /// A text of librdkafka's or of a broker's, without any secret.
    pub fn redact(&self, text: &str) -> String {
        let secrets = SECRETS.iter().filter_map(|property| self.get(property));
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// Kubernetes sets others, such as `XDL_KAFKA_PORT`, for a service of that name.
fn refuse_misspelt_variables() -> Result<(), BrokerError> {
    let known = PROPERTIES.map(variable_of);
    let is_of_ours = |name: &str| {
        let rest = name.strip_prefix(PREFIX).unwrap_or_default();
        ["SASL", "SSL", "TLS", "SECURITY", "USER", "PASS"].iter().any(|own| rest.starts_with(own))
    };
    let mut names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    match names.find(|name| is_of_ours(name) && !known.contains(name)) {
        Some(name) => {
            Err(refusal(format!("{name} is no setting"), format!("they are {}", known.join(", "))))
        }
        None => Ok(()),
    }
}

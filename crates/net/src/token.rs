//! The secret that a caller sends as `Authorization: Bearer TOKEN`.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use subtle::ConstantTimeEq;

const SCHEME: &str = "Bearer ";

/// A bearer token. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token {
    /// The scheme, followed by the secret.
    header: HeaderValue,
}

impl Token {
    /// Panics unless `secret` is printable ASCII.
    pub fn new(secret: &str) -> Token {
        let header = HeaderValue::try_from(format!("{SCHEME}{secret}"));
        let mut header = header.expect("a token is printable ASCII");
        header.set_sensitive(true);
        Token { header }
    }

    /// Adds the token to the headers of an outgoing request.
    pub fn add_to(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.header.clone());
    }

    /// Whether a request's headers carry this token. The time taken does not tell how much of a
    /// guess was right. The scheme's letter case does not matter (RFC 9110, section 11.1).
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let Some(header) = headers.get(AUTHORIZATION) else { return false };
        let Some((scheme, given)) = header.as_bytes().split_at_checked(SCHEME.len()) else {
            return false;
        };
        let secret = &self.header.as_bytes()[SCHEME.len()..];
        scheme.eq_ignore_ascii_case(SCHEME.as_bytes()) && secret.ct_eq(given.trim_ascii()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(header: &'static str) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(AUTHORIZATION, HeaderValue::from_static(header));
        Token::new("a Secret").is_in(&headers)
    }

    #[test]
    fn the_scheme_may_have_any_case_and_the_secret_must_be_exact() {
        for right in ["Bearer a Secret", "bearer a Secret", "BEARER a Secret", "Bearer  a Secret"] {
            assert!(accepts(right), "{right}");
        }
        for wrong in [
            "",
            "Bearer",
            "Bearer ",
            "a Secret",
            "Bearera Secret",
            "Digest a Secret",
            "Bearer a secret",
            "Bearer a Secre",
            "Bearer a Secrets",
        ] {
            assert!(!accepts(wrong), "{wrong}");
        }
    }

    #[test]
    fn a_request_carries_only_the_token_that_was_added() {
        let token = Token::new("one");
        let mut headers = HeaderMap::new();
        assert!(!token.is_in(&headers));
        token.add_to(&mut headers);
        assert!(token.is_in(&headers));
        assert!(!Token::new("two").is_in(&headers));
        assert!(!format!("{headers:?}").contains("one"));
    }
}

//! Where each request of an `httpGet` pod probe goes: first to the declared path, and then where redirects lead.

use std::net::{IpAddr, SocketAddr};

use fluent_uri::{Uri, UriRef};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::ProbeError;
use crate::model::HttpGet;

/// Characters that people write in URLs, though a URL cannot hold them.
const NOT_IN_URLS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// One request in a chain of redirects. It has no host, since every request goes to the pod.
#[derive(Debug, PartialEq, Eq)]
pub struct Hop {
    pub tls: bool,
    pub port: u16,
    /// The path and the query.
    pub target: String,
    /// A `Host` header that the probe declares is sent until a redirect gives an absolute URL.
    pub uses_declared_host: bool,
}

impl Hop {
    pub fn first(probe: &HttpGet) -> Self {
        let without_fragment = probe.path.split('#').next().unwrap_or_default();
        let target = percent_encode(without_fragment.as_bytes(), NOT_IN_URLS).to_string();
        Self { tls: probe.tls, port: probe.port, target, uses_declared_host: true }
    }

    /// Where a `Location` in this request's response leads. `None` means away from the pod.
    pub fn redirect(&self, pod: IpAddr, location: &[u8]) -> Result<Option<Self>, ProbeError> {
        let unusable = || ProbeError::FailingStatus("a redirect with an unusable Location".into());
        let scheme = if self.tls { "https" } else { "http" };
        let base = format!("{scheme}://{}{}", SocketAddr::new(pod, self.port), self.target);
        let base = Uri::parse(base).map_err(|_| unusable())?;
        let location = UriRef::parse(percent_encode(location, NOT_IN_URLS).to_string()).map_err(|_| unusable())?;
        let url = location.resolve_against(&base).map_err(|_| unusable())?;

        let Some(authority) = url.authority() else { return Ok(None) };
        if authority.host().trim_matches(['[', ']']).parse() != Ok(pod) {
            return Ok(None);
        }
        let (tls, default_port) = match url.scheme().as_str().to_ascii_lowercase().as_str() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(unusable()),
        };
        let path = if url.path().is_empty() { "/" } else { url.path().as_str() };
        Ok(Some(Self {
            tls,
            port: authority.port_to_u16().map_err(|_| unusable())?.unwrap_or(default_port),
            target: url.query().map_or_else(|| path.into(), |query| format!("{path}?{query}")),
            uses_declared_host: self.uses_declared_host && !location.has_scheme(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(pod: &str, location: &str) -> Option<(bool, u16, String)> {
        let from = Hop { tls: false, port: 8080, target: "/a/b?c".into(), uses_declared_host: true };
        let next = from.redirect(pod.parse().unwrap(), location.as_bytes()).unwrap();
        next.map(|next| (next.tls, next.port, next.target))
    }

    #[test]
    fn a_redirect_within_the_pod_is_followed() {
        assert_eq!(next("10.0.0.5", "../up here?x=1#part"), Some((false, 8080, "/up%20here?x=1".into())));
        assert_eq!(next("10.0.0.5", "https://10.0.0.5"), Some((true, 443, "/".into())));
        assert_eq!(next("fd00::5", "//[fd00::5]:9/z"), Some((false, 9, "/z".into())));
    }

    #[test]
    fn a_redirect_elsewhere_is_not() {
        for location in [
            "http://10.0.0.6:8080/",
            "//localhost/",
            "http://127.0.0.1:10250/",
            "http://169.254.169.254/",
            "http://10.0.0.5@example.test/",
            "http://10.0.0.5.example.test/",
            "file:///etc/passwd",
        ] {
            assert_eq!(next("10.0.0.5", location), None, "{location}");
        }
    }
}

//! Where each request of an `httpGet` pod probe goes: first to the declared path, and then where redirects lead.

use std::net::{IpAddr, SocketAddr};

use fluent_uri::{Uri, UriRef};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::error::ProbeError;
use crate::model::HttpGet;

/// Go sends a query as it is written. These are what our HTTP library cannot send.
const NOT_IN_QUERIES: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
/// Characters that people write in paths, though a URL cannot hold them there.
const NOT_IN_PATHS: &AsciiSet = &NOT_IN_QUERIES.add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
/// For a declared path that is no URL, which kubelet sends as one long name.
const NOT_IN_NAMES: &AsciiSet = &NOT_IN_PATHS.add(b'%').add(b'?').add(b'#');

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
        let (path, query) = split(probe.path.as_bytes());
        let target = if UriRef::parse(parseable(&path)).is_ok() {
            path + &query
        } else {
            percent_encode(probe.path.as_bytes(), NOT_IN_NAMES).to_string()
        };
        Self { tls: probe.tls, port: probe.port, target, uses_declared_host: true }
    }

    /// Where a `Location` in this request's response leads. `None` means away from the pod.
    pub fn redirect(&self, pod: IpAddr, location: &[u8]) -> Result<Option<Self>, ProbeError> {
        let unusable = || ProbeError::FailingStatus("a redirect with an unusable Location".into());
        let scheme = if self.tls { "https" } else { "http" };
        let (own_path, own_query) = split(self.target.as_bytes());
        let base = format!("{scheme}://{}{own_path}", SocketAddr::new(pod, self.port));
        let base = Uri::parse(parseable(&base)).map_err(|_| unusable())?;
        let (location, query) = split(location);
        let query = if location.is_empty() && query.is_empty() { own_query } else { query };
        let location = UriRef::parse(parseable(&location)).map_err(|_| unusable())?;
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
            target: format!("{path}{query}"),
            uses_declared_host: self.uses_declared_host && !location.has_scheme(),
        }))
    }
}

/// A URL up to its query, and the query with its `?`. A fragment is dropped.
fn split(url: &[u8]) -> (String, String) {
    let url = url.split(|byte| *byte == b'#').next().unwrap_or_default();
    let (path, query) = url.split_at(url.iter().position(|byte| *byte == b'?').unwrap_or(url.len()));
    (percent_encode(path, NOT_IN_PATHS).to_string(), percent_encode(query, NOT_IN_QUERIES).to_string())
}

/// A URL with its brackets escaped, except those around an IPv6 address.
fn parseable(url: &str) -> String {
    let host_at = url.find("//").filter(|at| !url[..*at].contains('/')).map(|at| at + 2);
    let path_at = host_at.map_or(0, |at| url[at..].find('/').map_or(url.len(), |len| at + len));
    url[..path_at].to_owned() + &url[path_at..].replace('[', "%5B").replace(']', "%5D")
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
        assert_eq!(next("10.0.0.5", "/x[1]?c[]=100%#[]"), Some((false, 8080, "/x%5B1%5D?c[]=100%".into())));
        assert_eq!(next("10.0.0.5", "#top"), Some((false, 8080, "/a/b?c".into())));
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

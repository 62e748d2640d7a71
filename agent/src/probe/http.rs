//! `httpGet`.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use fluent_uri::{Uri, UriRef};
use http_body_util::{BodyExt, Empty};
use hyper::{
    Request, Response,
    client::conn::http1,
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    dial::{Trouble, dial},
    tls,
};
use crate::{http::client::drive, model::HttpGet};

const REQUESTS_MAX: usize = 10;
const BODY_MAX: usize = 10 * 1024;
/// Applications and meshes know a probe by the part before the slash.
const USER_AGENT: &str = "kube-probe/nodepulse";
/// What people write in URLs, and a URL cannot hold.
const UNSAFE: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// One request of a probe. There is no host in it: every request goes to the pod.
#[derive(Debug, PartialEq, Eq)]
struct Hop {
    tls: bool,
    port: u16,
    target: String,
    /// A declared `Host` header lasts until a redirect names a host.
    declared_host: bool,
}

pub async fn get(pod: IpAddr, probe: &HttpGet) -> Result<String, Trouble> {
    let target = percent_encode(probe.path.split('#').next().unwrap_or_default().as_bytes(), UNSAFE).to_string();
    let mut hop = Hop { tls: probe.tls, port: probe.port, target, declared_host: true };
    for _ in 0..REQUESTS_MAX {
        let to = SocketAddr::new(pod, hop.port);
        let request =
            request(to, &hop, probe).ok_or_else(|| Trouble::Pods("its path or a header is invalid".into()))?;
        let stream = dial(to).await?;
        let response =
            if hop.tls { send(tls::secure(stream, pod).await?, request).await } else { send(stream, request).await }?;

        let status = response.status().as_u16();
        let location = response.headers().get(header::LOCATION).filter(|_| matches!(status, 301..=303 | 307 | 308));
        hop = match location.map(|location| follow(pod, &hop, location.as_bytes())).transpose()? {
            Some(Some(next)) => next,
            Some(None) => return Ok(format!("HTTP {status} to another host, not followed")),
            None if (200..400).contains(&status) => return Ok(format!("HTTP {status}")),
            None if status == 429 => return Err(Trouble::Throttled(format!("HTTP {status}"))),
            None => return Err(Trouble::Status(format!("HTTP {status}"))),
        };
    }
    Err(Trouble::Status(format!("still redirected after {REQUESTS_MAX} requests")))
}

fn request(to: SocketAddr, hop: &Hop, probe: &HttpGet) -> Option<Request<Empty<Bytes>>> {
    let mut request = Request::get(&hop.target).body(Empty::new()).ok()?;
    let headers = request.headers_mut();
    for (name, value) in &probe.headers {
        headers.try_append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?).ok()?;
    }
    // An empty value asks for no such header.
    for (name, default) in [(header::USER_AGENT, USER_AGENT), (header::ACCEPT, "*/*")] {
        if headers.try_entry(&name).ok()?.or_try_insert(HeaderValue::from_static(default)).ok()?.is_empty() {
            headers.remove(name);
        }
    }
    let declared = headers.get(header::HOST).filter(|host| hop.declared_host && !host.is_empty()).cloned();
    headers.try_insert(header::HOST, declared.or_else(|| to.to_string().parse().ok())?).ok()?;
    headers.try_insert(header::CONNECTION, HeaderValue::from_static("close")).ok()?;
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::TRANSFER_ENCODING);
    Some(request)
}

/// Sends a request, and reads as much of the body as kubelet would.
async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Response<()>, Trouble> {
    let (mut sender, connection) =
        http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    let response = async move {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let mut read = 0;
        while read < BODY_MAX
            && let Some(frame) = body.frame().await
        {
            match frame {
                Ok(frame) => read += frame.data_ref().map_or(0, Bytes::len),
                // Many servers end a body of no stated length by closing, without a word in TLS.
                Err(_)
                    if ![header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
                        .iter()
                        .any(|name| head.headers.contains_key(name)) =>
                {
                    break;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Response::from_parts(head, ()))
    };
    drive(connection, response).await
}

/// Where a redirect leads, unless that is away from the pod.
fn follow(pod: IpAddr, from: &Hop, location: &[u8]) -> Result<Option<Hop>, Trouble> {
    let unusable = || Trouble::Status("a redirect with an unusable Location".into());
    let base = format!("http{}://{}{}", if from.tls { "s" } else { "" }, SocketAddr::new(pod, from.port), from.target);
    let location = UriRef::parse(percent_encode(location, UNSAFE).to_string()).map_err(|_| unusable())?;
    let url = location.resolve_against(&Uri::parse(base).map_err(|_| unusable())?).map_err(|_| unusable())?;
    let Some(authority) =
        url.authority().filter(|authority| authority.host().trim_matches(['[', ']']).parse() == Ok(pod))
    else {
        return Ok(None);
    };
    let tls = match url.scheme().as_str().to_ascii_lowercase().as_str() {
        "http" => false,
        "https" => true,
        _ => return Err(unusable()),
    };
    let path = if url.path().is_empty() { "/" } else { url.path().as_str() };
    Ok(Some(Hop {
        tls,
        port: authority.port_to_u16().map_err(|_| unusable())?.unwrap_or(if tls { 443 } else { 80 }),
        target: url.query().map_or_else(|| path.into(), |query| format!("{path}?{query}")),
        declared_host: from.declared_host && !location.has_scheme(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(pod: &str, location: &str) -> Option<(bool, u16, String)> {
        let from = Hop { tls: false, port: 8080, target: "/a/b?c".into(), declared_host: true };
        follow(pod.parse().unwrap(), &from, location.as_bytes()).unwrap().map(|hop| (hop.tls, hop.port, hop.target))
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

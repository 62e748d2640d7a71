//! An `httpGet` pod probe.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{http1, http2},
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{dial::dial, error::ProbeError, redirect::Hop, tls};
use crate::{http::client::drive, model::HttpGet};

/// Requests in one attempt, redirects included.
const REQUESTS_MAX: usize = 10;
/// How much of a body kubelet reads.
const BODY_MAX: usize = 10 * 1024;
/// Of a response. Go limits only their size, and that to far more.
const HEADERS_MAX: usize = 1000;
const HEAD_MAX: u32 = 400 << 10;
/// Applications and meshes recognise a pod probe by the part before the slash.
const USER_AGENT: &str = "kube-probe/nodepulse";

pub async fn get(pod: IpAddr, probe: &HttpGet) -> Result<String, ProbeError> {
    let mut hop = Hop::first(probe);
    for _ in 0..REQUESTS_MAX {
        let to = SocketAddr::new(pod, hop.port);
        let request = build_request(to, &hop, probe)
            .ok_or_else(|| ProbeError::NoAnswer("its path or a header is invalid".into()))?;
        let stream = dial(to).await?;
        let response = if hop.tls {
            let stream = tls::handshake(stream, pod).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
            if is_http2 { send_http2(stream, request).await? } else { send(stream, request).await? }
        } else {
            send(stream, request).await?
        };

        let status = response.status().as_u16();
        let is_redirect = matches!(status, 301..=303 | 307 | 308);
        let Some(location) =
            response.headers().get(header::LOCATION).filter(|location| is_redirect && !location.is_empty())
        else {
            return outcome_of(status);
        };
        match hop.redirect(pod, location.as_bytes())? {
            Some(next) => hop = next,
            None => return Ok(format!("HTTP {status} to another host, not followed")),
        }
    }
    Err(ProbeError::FailingStatus(format!("still redirected after {REQUESTS_MAX} requests")))
}

fn outcome_of(status: u16) -> Result<String, ProbeError> {
    let reason = format!("HTTP {status}");
    match status {
        200..400 => Ok(reason),
        429 => Err(ProbeError::Throttled(reason)),
        _ => Err(ProbeError::FailingStatus(reason)),
    }
}

/// `None` if the path or a declared header is invalid.
fn build_request(to: SocketAddr, hop: &Hop, probe: &HttpGet) -> Option<Request<Empty<Bytes>>> {
    let mut request = Request::get(&hop.target).body(Empty::new()).ok()?;
    let headers = request.headers_mut();
    for (name, value) in &probe.headers {
        let name = name.parse::<HeaderName>().ok()?;
        let value = HeaderValue::from_bytes(value.as_bytes()).ok()?;
        headers.try_append(name, value).ok()?;
    }
    for (name, default) in [(header::USER_AGENT, USER_AGENT), (header::ACCEPT, "*/*")] {
        let value = headers.try_entry(&name).ok()?.or_try_insert(HeaderValue::from_static(default)).ok()?;
        // Declaring an empty value turns the default off.
        if value.is_empty() {
            headers.remove(name);
        }
    }
    let host = match headers.get(header::HOST) {
        Some(declared) if hop.uses_declared_host && !declared.is_empty() => declared.clone(),
        _ => to.to_string().parse().ok()?,
    };
    headers.try_insert(header::HOST, host).ok()?;
    headers.try_insert(header::CONNECTION, HeaderValue::from_static("close")).ok()?;
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::TRANSFER_ENCODING);
    Some(request)
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Response<()>, ProbeError> {
    let mut http = http1::Builder::new();
    http.title_case_headers(true).max_headers(HEADERS_MAX);
    http.allow_obsolete_multiline_headers_in_responses(true).allow_spaces_after_header_name_in_responses(true);
    // Go takes a space within a header's name.
    http.ignore_invalid_headers_in_responses(true);
    let (mut sender, connection) = http.handshake(TokioIo::new(stream)).await?;
    drive(connection, async move { read_body(sender.send_request(request).await?).await }).await
}

async fn send_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    mut request: Request<Empty<Bytes>>,
) -> Result<Response<()>, ProbeError> {
    let host = request.headers_mut().remove(header::HOST);
    let uri = host.and_then(|host| format!("https://{}{}", host.to_str().ok()?, request.uri()).parse().ok());
    *request.uri_mut() = uri.ok_or(ProbeError::Unsupported("its Host header is no name of a host"))?;
    let mut http = http2::Builder::new(TokioExecutor::new());
    let (mut sender, connection) = http.max_header_list_size(HEAD_MAX).handshake(TokioIo::new(stream)).await?;
    drive(connection, async move { read_body(sender.send_request(request).await?).await }).await
}

/// Reads as much of the body as kubelet would.
async fn read_body(response: Response<Incoming>) -> Result<Response<()>, ProbeError> {
    let (head, mut body) = response.into_parts();
    let has_stated_end =
        head.headers.contains_key(header::CONTENT_LENGTH) || head.headers.contains_key(header::TRANSFER_ENCODING);
    let mut read = 0;
    while read < BODY_MAX
        && let Some(frame) = body.frame().await
    {
        match frame {
            Ok(frame) => read += frame.data_ref().map_or(0, Bytes::len),
            Err(error) if has_stated_end => return Err(error.into()),
            // Many servers end a body of no stated length by closing the connection, without TLS's close_notify.
            Err(_) => break,
        }
    }
    Ok(Response::from_parts(head, ()))
}

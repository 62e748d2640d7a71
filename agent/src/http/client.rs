//! A `GET` on a connection of its own.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Uri, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// An `http://` URL.
#[derive(Clone, Debug)]
pub struct Url {
    /// Host and port.
    pub authority: String,
    pub path: String,
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as http://127.0.0.1:10256/livez";
        let uri: Uri = text.parse().or(Err(EXPECTED))?;
        let host = uri.host().filter(|_| uri.scheme_str() == Some("http")).ok_or(EXPECTED)?;
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        Ok(Self { authority: format!("{host}:{}", uri.port_u16().unwrap_or(80)), path: path.into() })
    }
}

/// Sends a `GET` and reads the whole response, within `timeout` and with a body of at most `max_body` bytes.
pub async fn get(url: &Url, timeout: Duration, max_body: usize) -> anyhow::Result<hyper::Response<Bytes>> {
    get_with(url, &[], timeout, max_body).await
}

/// Sends a `GET` with extra headers and reads the whole response, within the same limits as [`get`].
pub async fn get_with(
    url: &Url,
    headers: &[(&str, &str)],
    timeout: Duration,
    max_body: usize,
) -> anyhow::Result<hyper::Response<Bytes>> {
    let fetch = async {
        let stream = TcpStream::connect(&url.authority).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let mut request = hyper::Request::get(&url.path);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request
            .header(header::HOST, &url.authority)
            .header(header::USER_AGENT, "nodepulse")
            .body(Empty::<Bytes>::new())?;
        let response = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, max_body).collect().await.map_err(|error| anyhow!(error))?;
            Ok(hyper::Response::from_parts(head, body.to_bytes()))
        };
        drive(connection, response).await
    };
    tokio::time::timeout(timeout, fetch).await.ok().with_context(|| format!("no answer within {timeout:?}"))?
}

/// Runs one of hyper's connections until a `request` on it is done. The connection's errors show in the request.
pub async fn drive<T>(connection: impl Future, request: impl Future<Output = T>) -> T {
    let connection = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        done = request => done,
        never = connection => never,
    }
}

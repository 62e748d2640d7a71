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

pub async fn get(url: &Url, timeout: Duration, max_body: usize) -> anyhow::Result<hyper::Response<Bytes>> {
    get_with(url, &[], timeout, max_body).await
}

/// Like [`get`], with more headers.
pub async fn get_with(
    url: &Url,
    headers: &[(&str, &str)],
    timeout: Duration,
    max_body: usize,
) -> anyhow::Result<hyper::Response<Bytes>> {
    let exchange = async {
        let stream = TcpStream::connect(&url.authority).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let request = (headers
            .iter()
            .fold(hyper::Request::get(&url.path), |request, (name, value)| request.header(*name, *value)))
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
    tokio::time::timeout(timeout, exchange).await.ok().with_context(|| format!("no answer within {timeout:?}"))?
}

/// Runs one of hyper's connections for as long as an `exchange` on it takes. Its errors show in the exchange.
pub async fn drive<T>(connection: impl Future, exchange: impl Future<Output = T>) -> T {
    let connection = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        done = exchange => done,
        never = connection => never,
    }
}

//! Serving one request and closing, as the responder does.

use std::{convert::Infallible, io::Cursor, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{StatusCode, body::Incoming, header::HeaderValue, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use nodepulse_common::layout::HEAD_MAX;
use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::{sleep, timeout},
};

use super::{pool::TaskPool, proxy_header::skip_proxy_header, query};
use crate::{
    descriptors,
    telemetry::{Refusal, Telemetry},
};

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// Serves connections, up to a limit. Clones share the limit.
#[derive(Clone)]
pub struct Server {
    pool: TaskPool,
    telemetry: Arc<Telemetry>,
}

impl Server {
    /// How long a client has to send its request, and to take each piece of the response.
    pub const PATIENCE: Duration = Duration::from_secs(10);
    /// How long a client that has the response may be silent before it closes.
    const LINGER: Duration = Duration::from_secs(2);

    pub fn new(connections: usize, telemetry: Telemetry) -> Self {
        Self { pool: TaskPool::new(connections.min(descriptors::for_server())), telemetry: Arc::new(telemetry) }
    }

    /// Answers a connection whose first bytes may have been `read` already.
    pub fn serve<H, F>(&self, mut stream: TcpStream, read: Vec<u8>, handler: H)
    where
        H: Fn(Request) -> F + Send + Sync + 'static,
        F: Future<Output = Response> + Send,
    {
        let telemetry = self.telemetry.clone();
        self.spawn(async move {
            // Every response ends with a shutdown, which then sends its last bytes and the FIN in one segment.
            let _ = SockRef::from(&stream).set_tcp_cork(true);
            let progress = Arc::new(Notify::new());
            let served = async {
                let Ok(read) = skip_proxy_header(&mut stream, read).await else { return Ok(()) };
                let (reader, writer) = stream.split();
                let io = TokioIo::new(tokio::io::join(Cursor::new(read).chain(reader), writer));
                let service = service_fn(|mut request: Request| async {
                    request.extensions_mut().insert(Progress(progress.clone()));
                    let response = handler(request).await;
                    let progress = progress.clone();
                    Ok::<_, Infallible>(response.map(|body| body.inspect_frame(move |_| progress.notify_one())))
                });
                let mut http = http1::Builder::new();
                http.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(HEAD_MAX as usize);
                http.serve_connection(io, service).await
            };
            let stall = async { while timeout(Self::PATIENCE, progress.notified()).await.is_ok() {} };
            tokio::select! {
                biased;
                result = served => match result {
                    Err(error) if error.is_parse_too_large() => telemetry.refuse(Refusal::HeadTooLarge),
                    Err(error) if error.is_parse() => telemetry.refuse(Refusal::Malformed),
                    _ => {}
                },
                () = stall => return telemetry.refuse(Refusal::Stalled),
            }
            // Hyper has done this, unless it has answered a `CONNECT`.
            let _ = stream.shutdown().await;
            let _ = timeout(Self::PATIENCE, Self::discard_the_rest(stream)).await;
        });
    }

    /// Closing with bytes unread would send a RST, which some load balancers take for a failure.
    async fn discard_the_rest(mut stream: TcpStream) {
        let mut buffer = vec![0; 8192];
        while let Ok(Ok(1..)) = timeout(Self::LINGER, stream.read(&mut buffer)).await {}
    }

    /// Runs the work for one connection, within the limit.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        if self.pool.spawn(work) {
            self.telemetry.refuse(Refusal::ConnectionLimit);
        }
    }
}

/// Tells the server that a connection has not stalled.
#[derive(Clone)]
struct Progress(Arc<Notify>);

/// Gives a handler that holds its response on purpose another [`Server::PATIENCE`].
pub fn keep_open(request: &Request) {
    if let Some(Progress(progress)) = request.extensions().get() {
        progress.notify_one();
    }
}

/// Accepts the next connection. Errors such as a lack of descriptors are temporary, and are waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// A response with a body of this type.
pub fn response(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert("content-type", HeaderValue::from_static(content_type));
    response.headers_mut().insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    response
}

/// A response with plain text, to which a line break is added.
pub fn text(status: u16, body: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{body}\n"))
}

/// The value of a query parameter, with any escapes left as they are.
pub fn parameter<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    query::literal(request.uri().query()?, name)
}

/// Whether a switch such as `?verbose` is on.
pub fn has_parameter(request: &Request, name: &str) -> bool {
    parameter(request, name).is_some_and(|value| !matches!(value, "0" | "false"))
}

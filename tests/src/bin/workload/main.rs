//! A pod's application: HTTP/1, HTTP/2 and gRPC on port 8080, behind a PROXY header or not, and gRPC health on port 9090.
//!
//! With `record` it prints each request, as a line of JSON and then the body. With `hang` it never responds. With
//! `hint` it writes a 103 and its response in one go, and with `upgrade` a 101, after which it echoes.
//! With `linger` it serves on for three seconds after SIGTERM, and with
//! `prompt` not at all.
//!
//! `/ready` is for a readiness probe. It fails from a request for `/ready/off` until one for `/ready/on`.
//! `/work` takes one of a few [workers].

mod grpc;
mod workers;

use std::{
    convert::Infallible,
    io::{Write, stdout},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use nodepulse_common::wire::proxy;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
};
use tonic::body::Body;
use tonic_health::{ServingStatus, server::health_reporter};

const LINGER: Duration = Duration::from_secs(3);

static READY: AtomicBool = AtomicBool::new(true);

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let mode: &str = std::env::args().nth(1).unwrap_or_default().leak();
    let (reporter, health) = health_reporter();
    reporter.set_service_status("down", ServingStatus::NotServing).await;
    let http = TcpListener::bind("[::]:8080").await?;
    let grpc = TcpListener::bind("[::]:9090").await?;
    if let "linger" | "prompt" = mode {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::spawn(async move {
            terminate.recv().await;
            tokio::time::sleep(if mode == "linger" { LINGER } else { Duration::ZERO }).await;
            std::process::exit(0);
        });
    }
    println!("listening");
    loop {
        tokio::select! {
            Ok((stream, _)) = http.accept() => drop(tokio::spawn(serve(stream, mode))),
            Ok((stream, _)) = grpc.accept() => {
                let service = TowerToHyperService::new(health.clone());
                tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service));
            }
        }
    }
}

async fn serve(mut stream: TcpStream, mode: &'static str) -> std::io::Result<()> {
    let mut start = [0; 256];
    let seen = stream.peek(&mut start).await?;
    if let proxy::Header::Whole(len) = proxy::header(&start[..seen]) {
        stream.read_exact(&mut start[..len]).await?;
    }
    stream.set_nodelay(true)?;
    while mode == "hint" && stream.read(&mut start).await? > 0 {
        stream.write_all(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n").await?;
    }
    if mode == "upgrade" && stream.read(&mut start).await? > 0 {
        stream.write_all(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n").await?;
        let (mut reader, mut writer) = stream.split();
        return tokio::io::copy(&mut reader, &mut writer).await.map(drop);
    }
    let service = service_fn(|request| async move { Ok::<_, Infallible>(respond(request, mode).await) });
    if stream.peek(&mut start).await? > 0 && start.starts_with(b"PRI ") {
        let mut server = http2::Builder::new(TokioExecutor::new());
        let connection = server.max_header_list_size(64 << 10).serve_connection(TokioIo::new(stream), service).await;
        return connection.map_err(std::io::Error::other);
    }
    let connection = http1::Builder::new().half_close(true).serve_connection(TokioIo::new(stream), service).await;
    connection.map_err(std::io::Error::other)
}

/// Answers with the body's length, and with the status that `/status/N` asks for, or the milliseconds of `/sleep/N` late.
async fn respond(request: Request<Incoming>, mode: &str) -> Response<Body> {
    if mode == "hang" {
        return std::future::pending().await;
    }
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes());
    if mode == "record" {
        let header = |(name, value): (_, &hyper::header::HeaderValue)| {
            format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))
        };
        let headers: Vec<_> = head.headers.iter().map(header).collect();
        let line = format!("{} {}", head.method, head.uri);
        let bytes = body.as_deref().unwrap_or(b"(cut short)");
        let record = json!({ "line": line, "headers": headers, "len": bytes.len() });
        stdout().write_all(&[format!("{record}\n").as_bytes(), bytes, b"\n"].concat()).expect("recording");
    }
    if head.headers.get("content-type").is_some_and(|media_type| media_type == "application/grpc") {
        return grpc::respond(Request::from_parts(head, body.unwrap_or_default().into())).await;
    }
    if let Some(switch) = head.uri.path().strip_prefix("/ready/") {
        READY.store(switch == "on", Ordering::Relaxed);
    }
    if let Some(order) = head.uri.path().strip_prefix("/work") {
        let (status, text) = workers::respond(order).await;
        return reply(status, text);
    }
    if let Some(milliseconds) = head.uri.path().strip_prefix("/sleep/") {
        tokio::time::sleep(Duration::from_millis(milliseconds.parse().expect("a time"))).await;
    }
    let status = match head.uri.path() {
        "/ready" if !READY.load(Ordering::Relaxed) => "503",
        path => path.strip_prefix("/status/").unwrap_or("200"),
    };
    reply(status, body.map_or(0, |body| body.len()).to_string())
}

fn reply(status: &str, text: String) -> Response<Body> {
    Response::builder().status(status).body(Body::new(Full::<Bytes>::from(text))).expect("a response")
}

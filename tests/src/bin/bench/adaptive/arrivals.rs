//! Requests that arrive at random, each on a new connection, however long the earlier ones take.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep_until, timeout},
};

use crate::report::Samples;

/// How long a client waits.
const PATIENCE: Duration = Duration::from_secs(2);

/// Sends `rate` requests a second for a time, and gives each one's latency in milliseconds. The times of their arrival
/// are the same in every call.
pub fn send(to: SocketAddr, rate: f64, length: Duration) -> Vec<(Duration, f64)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let mut random = fastrand::Rng::with_seed(1);
    let next = |at: &Duration| Some(*at + Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate));
    let started = Instant::now();
    runtime.block_on(async {
        let mut requests = Vec::new();
        for at in std::iter::successors(Some(Duration::ZERO), next).take_while(|at| *at < length) {
            sleep_until((started + at).into()).await;
            requests.push(tokio::spawn(async move {
                timeout(PATIENCE, request(to)).await.unwrap_or(Ok(())).expect("a request");
                (at, 1e3 * (started + at).elapsed().as_secs_f64())
            }));
        }
        try_join_all(requests).await.expect("the requests' tasks")
    })
}

/// The latencies of the requests that have arrived since a time.
pub fn latencies(requests: &[(Duration, f64)], since: Duration) -> Samples {
    requests.iter().filter(|(at, _)| *at >= since).map(|(_, latency)| *latency).collect()
}

async fn request(to: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect(to).await?;
    let mut response = Vec::new();
    stream.write_all(b"GET /work HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n").await?;
    stream.read_to_end(&mut response).await?;
    assert!(response.starts_with(b"HTTP/1.1 "), "no response");
    Ok(())
}

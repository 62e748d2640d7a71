//! HAProxy's agent-check protocol: it sends a request that names a Service, and reads a line with a weight.
//!
//! HAProxy keeps what an agent has said until an agent says otherwise, which may be never. So nothing here takes a node
//! out, by `down` or by weight 0: the HTTP check does that, whoever answers it.

use std::{
    convert::Infallible,
    io,
    num::NonZeroU8,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{
    http::{self, Server},
    model::{Family, Key},
    snapshot::Snapshots,
    state::State,
    telemetry::{Refusal, Telemetry},
    verdict,
};

const REQUEST_MAX: usize = 256;
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(listener: TcpListener, snapshots: Snapshots, telemetry: Telemetry) -> Infallible {
    let server = Server::new(1024, telemetry.clone());
    loop {
        let (stream, peer) = http::accept(&listener).await;
        let (snapshots, telemetry) = (snapshots.clone(), telemetry.clone());
        server.spawn(async move {
            if timeout(PATIENCE, exchange(stream, Family::of(peer.ip().to_canonical()), &snapshots)).await.is_err() {
                telemetry.refuse(Refusal::Stalled);
            }
        });
    }
}

async fn exchange(mut stream: TcpStream, family: Family, snapshots: &Snapshots) -> io::Result<()> {
    let request = read_request(&mut stream).await?;
    // HAProxy takes a connection that closes in silence as no news, which is right while we have none.
    if let Some(snapshot) =
        snapshots.latest().filter(|snapshot| snapshot.state.publication.active && snapshot.is_within_lease())
    {
        stream.write_all(reply(&request, family, &snapshot.state).as_bytes()).await?;
    }
    stream.shutdown().await
}

/// A request ends with a line break or a semicolon. An agent that knows no configured weights waits for the line break,
/// so after a rollback it says nothing to `default/web 1;` rather than something wrong.
async fn read_request(stream: &mut TcpStream) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(REQUEST_MAX);
    let is_end = |byte: &u8| b"\n;".contains(byte);
    while !bytes.iter().any(is_end) && bytes.len() < REQUEST_MAX && stream.read_buf(&mut bytes).await? > 0 {}
    Ok(String::from_utf8_lossy(bytes.split(is_end).next().unwrap_or_default()).into())
}

/// The Service, and the weight that HAProxy's configuration gives the server.
fn parse(request: &str) -> Option<(Key, u32)> {
    match request.split_whitespace().collect::<Vec<_>>()[..] {
        [service] => Some((service.parse().ok()?, 100)),
        [service, configured] => Some((service.parse().ok()?, configured.parse::<NonZeroU8>().ok()?.get().into())),
        _ => None,
    }
}

/// The weight goes out as a percentage of the configured one, which HAProxy rounds down.
fn reply(request: &str, family: Family, state: &State) -> String {
    let Some((service, configured)) = parse(request) else {
        return "up 100% #expected namespace/name, and perhaps the server's weight\n".into();
    };
    match verdict::standing_weight(state, &service, family, Instant::now()) {
        Some(weight) => format!("up {}%\n", (100 * weight).div_ceil(configured)),
        None => "up 100% #no such health port\n".into(),
    }
}

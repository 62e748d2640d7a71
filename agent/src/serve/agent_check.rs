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
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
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
const TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(listener: TcpListener, snapshots: Snapshots, telemetry: Telemetry) -> Infallible {
    let server = Server::new(1024, telemetry.clone());
    loop {
        let (stream, peer) = http::accept(&listener).await;
        let (snapshots, telemetry) = (snapshots.clone(), telemetry.clone());
        server.spawn(async move {
            if timeout(TIMEOUT, answer(stream, Family::of(peer.ip().to_canonical()), &snapshots)).await.is_err() {
                telemetry.refuse(Refusal::Stalled);
            }
        });
    }
}

async fn answer(mut stream: TcpStream, family: Family, snapshots: &Snapshots) -> io::Result<()> {
    let request = read_request(&mut stream).await?;
    // HAProxy takes a connection that closes in silence as no news, which is right while we have none.
    if let Some(snapshot) =
        snapshots.latest().filter(|snapshot| snapshot.state.datapath.is_publishing() && snapshot.is_within_lease())
    {
        stream.write_all(reply(&request, family, &snapshot.state).as_bytes()).await?;
    }
    stream.shutdown().await
}

/// A request ends with a line break or a semicolon. An agent that knows no configured weights waits for the line break,
/// so after a rollback it says nothing to `default/web 1;` rather than something wrong.
async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(REQUEST_MAX);
    let is_end = |byte: &u8| b"\n;".contains(byte);
    while !bytes.iter().any(is_end) && bytes.len() < REQUEST_MAX {
        if stream.read_buf(&mut bytes).await? == 0 {
            break;
        }
    }
    Ok(String::from_utf8_lossy(bytes.split(is_end).next().unwrap_or_default()).into())
}

/// Reads `namespace/name`, and then perhaps the weight that HAProxy's configuration gives the server.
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
    match verdict::agent_check_weight(state, &service, family, Instant::now()) {
        Some(weight) => format!("up {}%\n", (100 * weight).div_ceil(configured)),
        None => "up 100% #no such health port\n".into(),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{
        model::Input,
        source::manifests,
        state::{Mode, Settings},
    };

    /// The reply of a node on which `default/web` has this weight.
    fn reply_with_weight(weight: u32, request: &str) -> String {
        let web = format!(
            "kind: Service\nmetadata: {{name: web, annotations: {{nodepulse.io/assume-endpoints: '{weight}'}}}}\n\
             spec: {{type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30000}}"
        );
        let mut state = State::new(Settings { mode: Mode::Standalone, ..Settings::default() });
        state.update([Input::Synced(manifests::parse(web.as_bytes(), "here").unwrap())], Instant::now());
        reply(request, Family::V4, &state)
    }

    #[test]
    fn the_percentage_gives_haproxy_our_weight_though_it_rounds_down() {
        assert_eq!(reply_with_weight(7, "default/web"), "up 7%\n");
        assert_eq!(reply_with_weight(7, "default/web 1"), "up 700%\n");
        assert_eq!(reply_with_weight(7, " default/web  3 \r"), "up 234%\n");
    }

    #[test]
    fn no_reply_takes_the_node_out() {
        assert_eq!(reply_with_weight(0, "default/web"), "up 1%\n");
        assert_eq!(reply_with_weight(7, "default/other"), "up 100% #no such health port\n");
        for request in ["", "web", "default/web 0", "default/web 256", "default/web 1 2"] {
            assert!(reply_with_weight(7, request).starts_with("up 100% #expected"), "{request:?}");
        }
    }

    #[test]
    fn a_request_ends_with_a_line_break_a_semicolon_the_stream_or_the_limit() {
        let read = |text: &str| read_request(&mut text.as_bytes()).now_or_never().unwrap().unwrap();
        assert_eq!(["a/b\nc", "a/b;c", "a/b"].map(read), ["a/b"; 3]);
        assert_eq!(read(&"a".repeat(1000)).len(), REQUEST_MAX);
    }
}

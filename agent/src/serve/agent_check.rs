//! HAProxy's agent-check protocol: it sends a line that names a Service, and reads a line with a state and a weight.

use std::{convert::Infallible, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::Board;
use crate::{
    http::{self, Server},
    model::{Family, Key},
    telemetry::{Refusal, Telemetry},
};

const LINE_MAX: u64 = 256;
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(listener: TcpListener, board: Board, telemetry: Telemetry) -> Infallible {
    let server = Server::new(1024, telemetry.clone());
    loop {
        let (stream, peer) = http::accept(&listener).await;
        let (board, telemetry) = (board.clone(), telemetry.clone());
        server.spawn(async move {
            if timeout(PATIENCE, exchange(stream, Family::of(peer.ip().to_canonical()), &board)).await.is_err() {
                telemetry.refuse(Refusal::Stalled);
            }
        });
    }
}

async fn exchange(mut stream: TcpStream, family: Family, board: &Board) -> std::io::Result<()> {
    let mut line = Vec::new();
    BufReader::new(&mut stream).take(LINE_MAX).read_until(b'\n', &mut line).await?;
    // HAProxy takes a connection that closes in silence as no news, which is right while we have none.
    if board.node().serving {
        stream.write_all(reply(&String::from_utf8_lossy(&line), family, board).as_bytes()).await?;
    }
    stream.shutdown().await
}

/// The weight goes out as a percentage of the server's configured weight, which HAProxy caps at 256. With
/// `weight 100` there, HAProxy's weight is ours. With `weight 25` it is a quarter, and the whole range fits.
fn reply(line: &str, family: Family, board: &Board) -> String {
    let Ok(service) = line.trim().parse::<Key>() else { return "down #expected namespace/name\n".into() };
    let answers = board.answers(&service);
    let own_family = answers.iter().find(|(port, _)| Family::of_port(*port) == family);
    match own_family.or(answers.first()) {
        None => "down #no such health port\n".into(),
        Some((_, answer)) if answer.healthy => format!("up {}%\n", answer.weight),
        // At weight 0 HAProxy sends nothing new, and lets open connections finish.
        Some(_) if board.node().drained => "up 0%\n".into(),
        Some((_, answer)) if answer.proxy_healthy => "down #no ready endpoint\n".into(),
        Some(_) => "down #the service proxy is unhealthy\n".into(),
    }
}

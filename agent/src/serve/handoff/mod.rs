//! Taking over a connection that the kernel program accepted.

mod time_wait;

mod repair;

mod collector;

use std::{
    convert::Infallible,
    io,
    time::{Duration, Instant},
};

use anyhow::Context;
use collector::{Collector, Request};
use nodepulse_common::layout::PieceHeader;
use tokio::{net::TcpStream, time::sleep_until};
use tracing::{debug, warn};

use super::HealthServer;
use crate::{kernel::Ring, telemetry::Refusal};

pub async fn run(mut ring: Ring, server: HealthServer) -> anyhow::Result<Infallible> {
    let mut taker = Taker { server, collector: Collector::default(), complained: false };
    loop {
        let deadline = taker.collector.next_deadline();
        tokio::select! {
            read = ring.read(|header, bytes| taker.take(header, bytes)) => read.context("cannot read the handoff ring")?,
            () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
        }
        while let Some((request, refusal)) = taker.collector.give_up(Instant::now()) {
            taker.server.telemetry.refuse(refusal);
            // A reset tells the peer at once, and leaves nothing behind.
            let _ = repair::socket(&request).and_then(|socket| socket.set_linger(Some(Duration::ZERO)));
        }
    }
}

struct Taker {
    server: HealthServer,
    collector: Collector,
    complained: bool,
}

impl Taker {
    fn take(&mut self, header: PieceHeader, bytes: &[u8]) {
        match self.collector.add(header, bytes, Instant::now()) {
            Ok(Some(request)) => self.answer(request),
            Ok(None) => {}
            Err(refusal) => self.server.telemetry.refuse(refusal),
        }
    }

    fn answer(&mut self, request: Request) {
        let (port, peer) = (request.port, request.peer);
        if self.server.board.posted(port).is_none() {
            return self.server.telemetry.refuse(Refusal::HandoffOrphaned);
        }
        match repair::socket(&request).and_then(|socket| TcpStream::from_std(socket.into())) {
            Ok(stream) => self.server.serve(stream, request.bytes, port, peer.ip()),
            // The peer sent its request again before we had built the socket.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => {
                self.server.telemetry.refuse(Refusal::HandoffSocket);
                if std::mem::replace(&mut self.complained, true) {
                    debug!(%peer, %error, "cannot take a connection over");
                } else {
                    warn!(%peer, %error, "cannot take a connection over; any more are only counted");
                }
            }
        }
    }
}

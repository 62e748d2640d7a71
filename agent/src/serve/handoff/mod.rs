//! Taking over a connection that the kernel program accepted.

mod conntrack;
mod stale;

mod repair;

mod collector;

use std::{
    convert::Infallible,
    io,
    time::{Duration, Instant},
};

use anyhow::Context;
use collector::{Collector, Due};
use conntrack::Conntrack;
use nodepulse_common::layout::PieceHeader;
use tokio::{net::TcpStream, time::sleep_until};
use tracing::{debug, warn};

use super::HealthServer;
use crate::{kernel::Ring, telemetry::Refusal};

pub async fn run(mut ring: Ring, server: HealthServer) -> anyhow::Result<Infallible> {
    let mut taker =
        Taker { server, collector: Collector::default(), conntrack: Conntrack::default(), complained: false };
    loop {
        let deadline = taker.collector.next_deadline();
        tokio::select! {
            read = ring.read(|header, bytes| taker.take(header, bytes)) => drop(read.context("cannot read the handoff ring")?),
            () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
        }
        while let Some(due) = taker.collector.give_up(Instant::now()) {
            taker.carry_out(due);
        }
    }
}

struct Taker {
    server: HealthServer,
    collector: Collector,
    conntrack: Conntrack,
    complained: bool,
}

impl Taker {
    fn take(&mut self, header: PieceHeader, bytes: &[u8]) {
        if let Some(due) = self.collector.add(header, bytes, Instant::now()) {
            self.carry_out(due);
        }
    }

    fn carry_out(&mut self, due: Due) {
        let Err(error) = self.take_over(due) else { return };
        self.server.telemetry.refuse(Refusal::HandoffSocket);
        if std::mem::replace(&mut self.complained, true) {
            debug!(%error, "cannot take a connection over");
        } else {
            warn!(%error, "cannot take a connection over; any more are only counted");
        }
    }

    /// After an error the peer sends its last piece again, and that is another try.
    fn take_over(&mut self, due: Due) -> io::Result<()> {
        let (Due::Answer(request) | Due::Reset(request, _)) = &due;
        let socket = repair::socket(request)?;
        self.conntrack.introduce(request.peer(), request.local());
        self.collector.settle(request);
        match due {
            Due::Answer(request) => {
                let (port, from) = (request.port(), request.peer().ip());
                self.server.serve(TcpStream::from_std(socket.into())?, request.bytes, port, from);
                Ok(())
            }
            // A reset tells the peer at once, and leaves nothing behind.
            Due::Reset(_, refusal) => {
                self.server.telemetry.refuse(refusal);
                socket.set_linger(Some(Duration::ZERO))
            }
        }
    }
}

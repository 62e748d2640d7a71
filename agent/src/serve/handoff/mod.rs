//! The handoff: taking over a connection that the responder accepted, and whose request it cannot answer.

mod connection;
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
use collector::{Action, Collector};
use connection::Connection;
use conntrack::Conntrack;
use nodepulse_common::{
    layout::PieceHeader,
    wire::request::{self, NodePath},
};
use stale::StaleSockets;
use tokio::net::TcpStream;
use tracing::{debug, warn};

use super::HealthServer;
use crate::{
    deadlines::wait_until,
    kernel::{Flows, Ring},
    telemetry::Refusal,
};

/// Gives `server` the connections whose requests come up the handoff ring.
pub async fn run(mut ring: Ring, flows: Flows, server: HealthServer) -> anyhow::Result<Infallible> {
    let mut handoffs = Handoffs {
        server,
        flows,
        collector: Collector::default(),
        conntrack: Conntrack::default(),
        stale: StaleSockets::default(),
        has_warned: false,
    };
    loop {
        let deadline = handoffs.collector.next_deadline();
        tokio::select! {
            read = ring.read(|header, bytes| handoffs.add_piece(header, bytes)) => {
                read.context("cannot read the handoff ring")?;
            }
            () = wait_until(deadline) => {}
        }
        while let Some(action) = handoffs.collector.evict(Instant::now()) {
            handoffs.carry_out(action);
        }
    }
}

/// The state of the handoff task.
struct Handoffs {
    server: HealthServer,
    flows: Flows,
    collector: Collector,
    conntrack: Conntrack,
    stale: StaleSockets,
    /// Only the first failure is logged as a warning.
    has_warned: bool,
}

impl Handoffs {
    fn add_piece(&mut self, header: PieceHeader, bytes: &[u8]) {
        if let Some(action) = self.collector.add(header, bytes, Instant::now()) {
            self.carry_out(action);
        }
    }

    fn carry_out(&mut self, action: Action) {
        let Err(error) = self.take_over(action) else { return };
        self.server.telemetry.refuse(Refusal::HandoffSocket);
        if self.has_warned {
            debug!(%error, "cannot take a connection over");
        } else {
            warn!(%error, "cannot take a connection over; any more are only counted");
            self.has_warned = true;
        }
    }

    /// Has the responder give its plain answer, where an old socket keeps a connection's addresses for another minute.
    /// On the node-level port it has none for an unknown path.
    fn answer_in_kernel(&mut self, connection: &Connection) {
        let Connection { tuple, send_seq, received, .. } = connection;
        let is_node_port = self.server.is_node_port(connection.port());
        if let Some(path) = if is_node_port { request::node_path(received) } else { Some(NodePath::Healthz) } {
            // A flow that has been evicted comes up the ring again.
            let _ =
                self.flows.answer_in_kernel(*tuple, *send_seq, received.starts_with(b"HEAD "), path == NodePath::Livez);
        }
    }

    /// Builds a connection's socket, and serves or resets it. After an error the peer sends its last piece again,
    /// which is another try.
    fn take_over(&mut self, action: Action) -> io::Result<()> {
        let (Action::Serve(connection) | Action::Reset(connection, _)) = &action;
        let socket = repair::established_socket(connection, &mut self.stale).inspect_err(|error| {
            if error.kind() == io::ErrorKind::AddrInUse && matches!(action, Action::Serve(_)) {
                self.answer_in_kernel(connection);
            }
        })?;
        self.conntrack.add_connection(connection.peer(), connection.local());
        self.collector.note_taken_over(connection);
        match action {
            Action::Serve(connection) => {
                // A flow that has been evicted is the stack's anyway.
                let _ = self.flows.stop_collecting(connection.tuple, connection.send_seq);
                let port = connection.port();
                let from = connection.peer().ip();
                self.server.serve(TcpStream::from_std(socket.into())?, connection.received, port, from);
                Ok(())
            }
            // Closing without lingering sends a reset, which tells the peer at once and leaves nothing behind.
            Action::Reset(_, refusal) => {
                self.server.telemetry.refuse(refusal);
                socket.set_linger(Some(Duration::ZERO))
            }
        }
    }
}

//! Where verdicts are published: the kernel's maps, the board, and the listeners.

use std::{
    collections::HashSet,
    net::IpAddr,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Ledger;
use crate::{
    kernel::Responder,
    model::{Offer, Port},
    serve::{Board, Listeners},
    state::State,
    telemetry::{Refusal, Telemetry},
};

/// How long an interface that could not be attached to waits for the next attempt.
const ATTACH_RETRY: Duration = Duration::from_secs(2);

/// Becomes true when the agent first answers.
pub type Serving = watch::Receiver<bool>;

pub struct Outlets {
    /// `None` with the userspace datapath, and when observing.
    pub(super) responder: Option<Responder>,
    listeners: Option<Listeners>,
    pub(super) board: Board,
    pub(super) telemetry: Telemetry,
    lease: Duration,
    probe_sources: Vec<IpNet>,
    /// Whether verdicts are being published now.
    pub(super) open: bool,
    has_served: watch::Sender<bool>,
    addresses: Option<Vec<IpAddr>>,
    /// Ports that the kernel had no room for.
    pub(super) refused: HashSet<Port>,
    /// When to look at the interfaces next.
    attach_at: Option<Instant>,
}

impl Outlets {
    pub fn new(
        responder: Option<Responder>,
        listeners: Option<Listeners>,
        board: Board,
        telemetry: Telemetry,
        lease: Duration,
        probe_sources: Vec<IpNet>,
    ) -> Self {
        let (open, has_served, addresses, refused, attach_at) = Default::default();
        Self {
            responder,
            listeners,
            board,
            telemetry,
            lease,
            probe_sources,
            open,
            has_served,
            addresses,
            refused,
            attach_at,
        }
    }

    pub fn serving(&self) -> Serving {
        self.has_served.subscribe()
    }

    pub(super) fn has_served(&self) -> bool {
        *self.has_served.borrow()
    }

    /// How often the lease must be renewed. The `Date` header wants every second.
    pub(super) fn renewal_period(&self) -> Duration {
        (self.lease / 4).min(Duration::from_secs(1))
    }

    pub(super) fn interfaces_changed(&mut self, now: Instant) {
        self.attach_at = Some(now);
    }

    /// Publishes what has changed. The maps are complete before the lease runs, and that before any program is
    /// attached.
    pub(super) fn publish(
        &mut self,
        state: &State,
        ledger: &mut Ledger,
        renew: bool,
        now: Instant,
    ) -> anyhow::Result<()> {
        let opening = !std::mem::replace(&mut self.open, true);
        let mut ports = std::mem::take(&mut ledger.pending);
        if opening || self.addresses != state.served {
            self.addresses = state.served.clone();
            ports.extend(ledger.ports());
            if let Some(Responder { tables, .. }) = &mut self.responder {
                // An earlier agent's ports, which may be gone from the cluster.
                ports.extend(tables.ports());
                tables.set_sources(&self.probe_sources)?;
                if let Some(Err(error)) = self.addresses.as_ref().map(|addresses| tables.set_addresses(addresses)) {
                    self.telemetry.refuse(Refusal::MapFull);
                    warn!("some of the node's addresses are not answered at: {error:#}");
                }
            }
        }

        let (gone, mut offered): (Vec<_>, Vec<_>) = ports.into_iter().partition(|port| ledger.offer(*port).is_none());
        if !gone.is_empty() {
            offered.extend(self.refused.iter().take(gone.len()));
        }
        for port in gone {
            self.close(port)?;
        }
        for (offer, posted) in offered.into_iter().filter_map(|port| ledger.offer(port)) {
            self.board.post(offer.port, posted.clone());
            self.offer(state, offer);
        }

        if let Some(responder) = &mut self.responder {
            if opening || renew {
                responder.tables.set_lease(self.lease)?;
            }
            if let Some(network) = &state.network
                && (opening || self.attach_at.is_some_and(|at| at <= now))
            {
                responder.attach(network, state.synced.then(|| state.node_addresses()))?;
                self.attach_at = responder.obstacles().filter(|all| !all.is_empty()).map(|_| now + ATTACH_RETRY);
            }
        }
        if opening {
            self.has_served.send_replace(true);
            info!(
                health_ports = ledger.ports().count(),
                "{}",
                if state.settings.observe { "observing" } else { "answering" }
            );
        }
        Ok(())
    }

    /// Stops publishing. The kernel's answers run out with the lease, or `at_once`.
    pub(super) fn suspend(&mut self, ledger: &Ledger, at_once: bool) -> anyhow::Result<()> {
        if std::mem::take(&mut self.open)
            && let Some(listeners) = &mut self.listeners
        {
            ledger.ports().chain(ledger.pending.iter().copied()).for_each(|port| listeners.close(port));
        }
        match &mut self.responder {
            Some(responder) if at_once => responder.tables.wind_down(),
            _ => Ok(()),
        }
    }

    fn offer(&mut self, state: &State, offer: &Offer) {
        if let Some(listeners) = &mut self.listeners {
            let narrowed = !state.settings.node_port_addresses.is_empty();
            let addresses = || self.addresses.iter().flatten().chain(&offer.ingress).copied().collect();
            listeners.open(offer.port, narrowed.then(addresses));
        }
        match self.responder.as_mut().map_or(Ok(()), |responder| responder.tables.put(offer)) {
            Ok(()) => drop(self.refused.remove(&offer.port)),
            Err(error) => {
                if self.refused.is_empty() {
                    warn!(service = %offer.answer.service, "not answered from the kernel, nor are any more: {error:#}");
                }
                if self.refused.insert(offer.port) {
                    self.telemetry.refuse(Refusal::MapFull);
                }
            }
        }
    }

    fn close(&mut self, port: Port) -> anyhow::Result<()> {
        self.refused.remove(&port);
        self.board.remove(port);
        if let Some(listeners) = &mut self.listeners {
            listeners.close(port);
        }
        self.responder.as_mut().map_or(Ok(()), |responder| responder.tables.remove(port))
    }
}

//! Former names in [`crate::state`].

use std::{
    collections::HashSet,
    mem,
    net::IpAddr,
    time::{Duration, Instant},
};

use crate::{
    model::{Family, Input, Key, Port, ProbeId, Service},
    state::{KnownService, LastReply, ProbeStatus, Probes, ProxyCount, Settings, State, Touched},
};

#[deprecated(note = "renamed to `LastReply`")]
pub type Heard<T> = LastReply<T>;

#[deprecated(note = "renamed to `ProxyCount`")]
pub type Said = ProxyCount;

#[deprecated(note = "renamed to `ProbeStatus`")]
pub type Finding = ProbeStatus;

impl State {
    #[deprecated(note = "the agent's own engine no longer uses it")]
    pub fn apply(&mut self, input: Input, now: Instant) {
        let touched = self.update([input], now);
        self.untaken |= touched;
    }

    #[deprecated(note = "the agent's own engine no longer uses it")]
    pub fn take_dirty(&mut self) -> HashSet<Key> {
        let plans = self.untaken.plans;
        let touched = mem::replace(&mut self.untaken, Touched { plans, ..Touched::nothing() });
        self.touched_services(touched)
    }

    #[deprecated(note = "the agent's own engine no longer uses it")]
    pub fn take_replan(&mut self) -> bool {
        mem::take(&mut self.untaken.plans)
    }

    #[deprecated(note = "the agent's own engine no longer uses it")]
    pub fn touch_health_ports(&mut self) {
        self.untaken |= Touched::every_health_port();
    }

    #[deprecated(note = "`verdict::decide` reports what the service proxy has said")]
    pub fn gate(&self, service: &Key, port: Port) -> Option<&LastReply<ProxyCount>> {
        self.history(service).proxy_port(port)
    }

    #[deprecated(note = "`verdict::decide` reports the weight that follows from it")]
    pub fn ready_since(&self, service: &Key, address: IpAddr) -> Option<Instant> {
        self.history(service).ready_since(address)
    }

    #[deprecated(note = "use `FamilyDecision::question`")]
    pub fn asks_proxy(&self, service: &Service, family: Family) -> bool {
        self.needs_proxy_port(KnownService::Object(service), family)
    }

    #[deprecated(note = "use `Offer::ingress`")]
    pub fn local_ingress(&self, service: &Service, family: Family) -> Vec<IpAddr> {
        self.routed_here(&service.exposure.ingress, family)
    }
}

impl Settings {
    #[deprecated(note = "this is `mode == Mode::BesideProxy && follows_proxy`")]
    pub fn gates(&self) -> bool {
        self.needs_proxy_confirmation()
    }
}

impl Probes {
    #[deprecated(note = "use `verdict::probes::report`")]
    pub fn finding(&self, id: &ProbeId) -> Option<&ProbeStatus> {
        self.status(id)
    }
}

impl<T: Copy + PartialEq> LastReply<T> {
    #[deprecated(note = "`expiry` is `Some` while the service proxy is unreachable")]
    pub fn is_silent(&self) -> bool {
        self.is_unreachable()
    }

    #[deprecated(note = "use `last` and `expiry`")]
    pub fn word(&self, grace: Duration, now: Instant) -> Option<T> {
        self.within_grace(grace, now)
    }
}

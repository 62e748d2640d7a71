//! What happens to the cluster, as a seed decides it.

use std::fmt;

use fastrand::Rng;

/// A change to the application's pods, during a fault in a part that should react to it. Either alone does little harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub(super) fault: Fault,
    pub(super) change: Change,
    /// Which of the two nodes that have pods it happens to.
    pub(super) target: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    None,
    /// The agent gets SIGKILL, twice, so that kubelet waits before it starts the next.
    AgentKilled,
    /// The agent gets SIGSTOP, and after the change SIGCONT.
    AgentStopped,
    /// `helm uninstall`, and afterwards `helm install`.
    AgentUninstalled,
    /// The agent's open connections to the API server lose every packet. New ones work.
    AgentCutOff,
    /// kube-proxy is killed, and started again after the change.
    ProxyRestarted,
    /// kube-proxy's open connections to the API server lose every packet.
    ProxyCutOff,
    /// The API server is killed as the change begins, and started again.
    ApiRestarted,
    /// No node reaches the API server as the change begins.
    ApiCutOff,
    /// `conntrack -F`, which silences connections that go through a Service's address.
    ConntrackFlushed,
}

impl Fault {
    pub fn stops_api(self) -> bool {
        matches!(self, Self::ApiRestarted | Self::ApiCutOff)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// Every pod is replaced, and the node gets no new one.
    Rollout,
    /// The Deployment grows by a pod on the node before the fault, and shrinks during it.
    Scaling,
    /// The node is cordoned and its pods are evicted, as by `kubectl drain`. The agent drains on the cordon's taint.
    Drain,
    /// The node's pods stop answering, and later go on.
    Hang,
    /// The node's pods fail their readiness probes while they serve, and later pass them.
    Unready,
}

const FAULTS: [Fault; 10] = [
    Fault::None,
    Fault::AgentKilled,
    Fault::AgentStopped,
    Fault::AgentUninstalled,
    Fault::AgentCutOff,
    Fault::ProxyRestarted,
    Fault::ProxyCutOff,
    Fault::ApiRestarted,
    Fault::ApiCutOff,
    Fault::ConntrackFlushed,
];
const CHANGES: [Change; 5] = [Change::Rollout, Change::Scaling, Change::Drain, Change::Hang, Change::Unready];

impl Event {
    /// The length from which a sequence has every fault and every change.
    pub const OF_EVERY_KIND: usize = FAULTS.len();

    /// The first `length` events of a seed.
    pub fn sequence(seed: u64, length: usize) -> Vec<Self> {
        let mut rng = Rng::with_seed(seed);
        let faults = draw(&mut rng, &FAULTS, length);
        let changes = draw(&mut rng, &CHANGES, length);
        let event = |(fault, change)| Self { fault, change, target: rng.u8(..2).into() };
        faults.into_iter().zip(changes).map(event).collect()
    }
}

/// Draws at random, with no kind coming again before all have come.
fn draw<T: Copy>(rng: &mut Rng, kinds: &[T], count: usize) -> Vec<T> {
    let shuffled = || {
        let mut round = kinds.to_vec();
        rng.shuffle(&mut round);
        round
    };
    std::iter::repeat_with(shuffled).flatten().take(count).collect()
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault {
            Fault::None => f.pad(&format!("{:?}", self.change)),
            fault => f.pad(&format!("{:?} + {fault:?}", self.change)),
        }
    }
}

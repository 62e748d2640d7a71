//! Observing what the release of a pod or of the node depends on, for as long as somebody waits for it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    mem,
    path::Path,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use nodepulse_api::{Release, ReleaseState};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    kernel::{EntranceWatch, ProberTable},
    model::{Entrance, EntranceTraffic, Family, Port, ProxyReply, SeenProber},
    serve::TrafficLog,
    snapshot::Snapshots,
    source::proxy_ports,
    state::State,
    verdict::release::{self, Awaited, Condition, Leaver, Observations, ProxyQuestion},
};

/// How long a pod or the node counts as waited for after the last question, so that a client may also poll.
const LINGER: Duration = Duration::from_secs(60);
/// The pause between two rounds while questions keep coming, and while none does.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long a round waits for the service proxy, and how many of its ports it asks at once.
const PROXY_TIMEOUT: Duration = Duration::from_secs(1);
const PROXY_REQUESTS: usize = 8;
/// The engine takes a step every second.
const STUCK: Duration = Duration::from_secs(3);

type Question = (Leaver, oneshot::Sender<Release>);

/// The way to ask whether a pod or the node is released. All who ask share one round of observations.
#[derive(Clone)]
pub struct Releases {
    questions: mpsc::Sender<Question>,
}

impl Releases {
    /// Gives the handle, and the questions for [`ReleaseWatcher::run`].
    pub fn channel() -> (Self, mpsc::Receiver<Question>) {
        let (questions, receiver) = mpsc::channel(1024);
        (Self { questions }, receiver)
    }

    /// The answer of a round that begins after this call. There is none until the watcher runs.
    pub async fn ask(&self, leaver: Leaver) -> Option<Release> {
        let (sender, answer) = oneshot::channel();
        self.questions.send((leaver, sender)).await.ok()?;
        answer.await.ok()
    }
}

pub struct ReleaseWatcher {
    snapshots: Snapshots,
    traffic: TrafficLog,
    /// `None` without kernel programs.
    kernel: Option<(ProberTable, EntranceWatch)>,
    waits: BTreeMap<Leaver, Wait>,
    /// The proxy is asked each question until it has once given the count that is expected.
    proxy_caught_up: BTreeSet<ProxyQuestion>,
}

/// What is kept of one pod or the node while somebody waits for it.
struct Wait {
    asked_at: Instant,
    /// When anything but the quiet period was last awaited.
    held_at: Option<Instant>,
    logged: Option<ReleaseState>,
}

impl ReleaseWatcher {
    /// `pin_dir` is `None` without kernel programs.
    pub fn new(snapshots: Snapshots, traffic: TrafficLog, pin_dir: Option<&Path>) -> anyhow::Result<Self> {
        let open = |root| anyhow::Ok((ProberTable::open(root)?, EntranceWatch::open(root)?));
        let kernel = pin_dir.map(open).transpose()?;
        Ok(Self { snapshots, traffic, kernel, waits: BTreeMap::new(), proxy_caught_up: BTreeSet::new() })
    }

    pub async fn run(mut self, mut questions: mpsc::Receiver<Question>) -> Infallible {
        loop {
            let mut asked = Vec::new();
            tokio::select! {
                1.. = questions.recv_many(&mut asked, usize::MAX) => {}
                () = sleep(LONGEST_PAUSE), if !self.waits.is_empty() => {}
                else => return std::future::pending().await,
            }
            let began = Instant::now();
            self.waits.retain(|_, wait| began < wait.asked_at + LINGER);
            for (leaver, _) in &asked {
                let new = Wait { asked_at: began, held_at: None, logged: None };
                self.waits.entry(leaver.clone()).or_insert(new).asked_at = began;
            }
            let releases = self.round().await;
            for (leaver, answer) in asked {
                // Whoever has asked may have gone.
                let _ = releases.get(&leaver).map(|release| answer.send(release.clone()));
            }
            // A drained node with very many Services gets no more than about a third of a core.
            sleep((2 * began.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// Observes what is needed for all that are waited for, and assesses each.
    async fn round(&mut self) -> BTreeMap<Leaver, Release> {
        let snapshot = self.snapshots.wait_for(|snapshot| snapshot.applied).await;
        // The answers of an engine that is stuck may have gone back to the service proxy.
        let is_stuck = snapshot.taken_at.elapsed() > STUCK;
        let conditions_of = |leaver| {
            if is_stuck {
                vec![Condition::Unmet(Awaited::AgentBlind)]
            } else {
                release::conditions(&snapshot.state, leaver, Instant::now())
            }
        };
        let conditions: Vec<_> = self.waits.keys().map(conditions_of).collect();
        let all = || conditions.iter().flatten();

        self.ask_proxy(&snapshot.state, all()).await;
        let now = Instant::now();
        let observations = Observations {
            continuity: snapshot.continuity.clone(),
            probers: self.probers(all()),
            entrances: self.watch_entrances(all()),
            proxy_caught_up: self.proxy_caught_up.clone(),
        };

        let (mut releases, quiet_period) = (BTreeMap::new(), snapshot.state.settings.quiet_period);
        for ((leaver, mut wait), conditions) in mem::take(&mut self.waits).into_iter().zip(&conditions) {
            let awaited = release::assess(conditions, &observations, quiet_period, &mut wait.held_at, now);
            let release = release::in_words(&awaited);
            // Anybody may ask about any name, and only the node's own pods may take memory.
            if !matches!(awaited[..], [Awaited::UnknownPod | Awaited::AgentBlind]) || leaver == Leaver::Node {
                // kubelet shows nobody what a hook prints.
                if wait.logged.replace(release.state) != Some(release.state) {
                    info!(%leaver, state = release.state.word(), awaited = release.awaited.join("; "), "letting go");
                }
                self.waits.insert(leaver.clone(), wait);
            }
            releases.insert(leaver, release);
        }
        releases
    }

    async fn ask_proxy(&mut self, state: &State, conditions: impl Iterator<Item = &Condition>) {
        let mut open = BTreeSet::new();
        for condition in conditions {
            if let Condition::ProxyCaughtUp(question) = condition {
                open.insert(question.clone());
            }
        }
        self.proxy_caught_up.retain(|question| open.remove(question));

        let ask = |question: ProxyQuestion| async move {
            let addresses = state.proxy_addresses(Family::of_port(question.port));
            let reply = proxy_ports::ask(&question.service, question.port, &addresses).await;
            matches!(reply, ProxyReply::Answer(answer) if answer.local_endpoints == question.count).then_some(question)
        };
        let mut replies = stream::iter(open).map(ask).buffer_unordered(PROXY_REQUESTS);
        let collect = async {
            while let Some(caught_up) = replies.next().await {
                self.proxy_caught_up.extend(caught_up);
            }
        };
        // The next round asks again.
        let _ = timeout(PROXY_TIMEOUT, collect).await;
    }

    /// The sources of every port, in the kernel and at hyper, if any condition is about them.
    fn probers<'a>(&self, mut conditions: impl Iterator<Item = &'a Condition>) -> HashMap<Port, Vec<SeenProber>> {
        let mut by_port = HashMap::<_, Vec<_>>::new();
        if conditions.any(|condition| matches!(condition, Condition::ProbersTold { .. })) {
            for prober in self.kernel.iter().flat_map(|(table, _)| table.all()).chain(self.traffic.probers()) {
                by_port.entry(prober.port).or_default().push(prober);
            }
        }
        by_port
    }

    fn watch_entrances<'a>(
        &mut self,
        conditions: impl Iterator<Item = &'a Condition>,
    ) -> Option<BTreeMap<Entrance, EntranceTraffic>> {
        let (_, watch) = self.kernel.as_mut()?;
        let entrances = conditions.filter_map(|condition| match condition {
            Condition::NoConnections(_, entrance) => Some(*entrance),
            _ => None,
        });
        let traffic = watch.watch(&entrances.collect());
        Some(traffic.inspect_err(|error| warn!("cannot watch for new connections: {error:#}")).unwrap_or_default())
    }
}

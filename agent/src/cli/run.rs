//! `nodepulse run`: wires the sources, the engine and the servers together.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};
use tracing::{info, warn};

use super::{
    flags::Run,
    logging, signals, tapping,
    threads::{self, EssentialTasks},
};
use crate::{
    admin::{self, Api, Audience},
    descriptors,
    engine::{self, Engine, Outputs, Publisher},
    kernel::{self, Datapath, EstimateStore, Flows, Maps, PinDir, Responder},
    meter::Metering,
    mirror::MirrorCounters,
    model::{Change, Input},
    probe,
    release::{ReleaseWatcher, Releases},
    report::events::Reporter,
    serve::{self, HealthServer, Listeners, TrafficLog},
    snapshot::{self, Snapshots},
    source::{self, Inputs, Watcher, gateway::Routes, manifests::Manifests, proxy_ports::ProxyPortPoller},
    state::{Mode, Settings},
    telemetry::Telemetry,
    verdict::{self, mirror::Plan},
};

/// How long a stopping agent waits for its engine. The leases end by themselves if that is stuck.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(flags: Run) -> anyhow::Result<()> {
    let settings = flags.settings()?;
    let mut telemetry = Telemetry::default();
    telemetry.dropped_log_lines = logging::start(flags.logging.log_format);
    info!(version = env!("CARGO_PKG_VERSION"), node = settings.node_name, "starting");
    descriptors::raise_limit();

    let mut signal = std::pin::pin!(signals::stop()?);
    let (stop, stopping) = oneshot::channel();
    let (mut engine, mut essential) = tokio::select! {
        started = start(&flags, settings, telemetry, stopping) => started?,
        () = &mut signal => return Ok(()),
    };
    let outcome = tokio::select! {
        ended = &mut engine => return ended?,
        error = essential.first_failure() => Err(error),
        () = signal => Ok(()),
    };
    drop(stop);
    let handed_back = timeout(STOP_TIMEOUT, engine).await;
    outcome?;
    let engine_outcome = handed_back.context("the engine is stuck")??;
    engine_outcome?;
    info!("stopping; any kernel programs answer on until their leases end, or until `nodepulse cleanup`");
    Ok(())
}

/// What the agent's parts share while they are started.
struct Wiring<'a> {
    flags: &'a Run,
    settings: Settings,
    essential: EssentialTasks,
    inputs: Inputs,
    snapshots: Snapshots,
    telemetry: Telemetry,
    traffic: TrafficLog,
    mirror_counters: MirrorCounters,
    mirror_plan: watch::Sender<Arc<Plan>>,
    peers: watch::Sender<BTreeSet<Box<str>>>,
    /// The thread that answers load balancers.
    serving: Handle,
}

/// Starts every part. Gives the engine's task, which runs until `stopping` is closed, and the others that must not end.
async fn start(
    flags: &Run,
    settings: Settings,
    telemetry: Telemetry,
    stopping: oneshot::Receiver<()>,
) -> anyhow::Result<(JoinHandle<anyhow::Result<()>>, EssentialTasks)> {
    let (inputs, received) = source::channel();
    let (snapshot_sender, snapshots) = snapshot::channel();
    let mut wiring = Wiring {
        flags,
        settings,
        essential: EssentialTasks::default(),
        inputs,
        snapshots,
        telemetry,
        traffic: TrafficLog::default(),
        mirror_counters: MirrorCounters::default(),
        mirror_plan: watch::Sender::default(),
        peers: watch::Sender::default(),
        serving: threads::start("serve")?,
    };

    let (releases, release_questions) = Releases::channel();
    wiring.start_admin(releases)?;
    // A broken manifest or kubeconfig ends the agent before it has touched anything.
    let mut objects = ObjectSource::open(flags, &wiring.settings).await?;
    let responder = if flags.observe || flags.datapath == Datapath::Userspace {
        None
    } else {
        let pins = match PinDir::lock(&flags.pins.pin_dir).transpose() {
            Some(pins) => pins,
            None => {
                let pins = PinDir::wait_for(&flags.pins.pin_dir).await;
                // What was read before the wait is old by now.
                objects = ObjectSource::open(flags, &wiring.settings).await?;
                pins
            }
        };
        load_responder(flags, pins)?
    };

    wiring.start_node_level_servers()?;
    let pin_dir = responder.as_ref().map(|_| flags.pins.pin_dir.as_path());
    let maps = pin_dir.map(Maps::open).transpose()?;
    let release_watcher = ReleaseWatcher::new(wiring.snapshots.clone(), wiring.traffic.clone(), pin_dir)?;
    threads::start("release")?.spawn(release_watcher.run(release_questions));
    let publisher = wiring.start_datapath(responder)?;
    wiring.start_meter(pin_dir).await?;
    let reporter = wiring.start_objects(objects).await;
    let poller = wiring.start_node_sources();
    wiring.start_features()?;

    let Wiring { settings, telemetry, essential, peers, .. } = wiring;
    let outputs = Outputs { snapshots: snapshot_sender, poller, reporter, peers, telemetry };
    let engine = Engine::new(settings, publisher, maps, outputs);
    Ok((threads::start("engine")?.spawn(engine.run(received, stopping)), essential))
}

/// Where Kubernetes objects come from.
enum ObjectSource {
    Manifests(Manifests, Vec<Change>),
    Cluster(kube::Client),
}

impl ObjectSource {
    async fn open(flags: &Run, settings: &Settings) -> anyhow::Result<Self> {
        let Some(path) = &flags.manifests else {
            return source::api::connect(flags.kubeconfig.as_deref()).await.map(Self::Cluster);
        };
        let (manifests, changes) = Manifests::open(path.clone(), settings.node_name.clone())?;
        Ok(Self::Manifests(manifests, changes))
    }
}

impl Wiring<'_> {
    fn start_admin(&mut self, releases: Releases) -> anyhow::Result<()> {
        let thread = threads::start("admin")?;
        let sources = admin::Sources {
            snapshots: self.snapshots.clone(),
            telemetry: self.telemetry.clone(),
            traffic: self.traffic.clone(),
            releases,
            mirror_counters: self.mirror_counters.clone(),
            mirror_plan: self.mirror_plan.subscribe(),
        };
        let api = Arc::new(Api::new(sources, threads::start("listing")?));
        let listener = listen(&thread, "--admin-addr", self.flags.admin.admin_addr)?;
        thread.spawn(admin::serve(listener, Audience::Operator, api.clone()));
        if let Some(address) = self.flags.monitor_addr {
            thread.spawn(admin::serve(listen(&thread, "--monitor-addr", address)?, Audience::Monitor, api));
        }
        Ok(())
    }

    fn start_node_level_servers(&mut self) -> anyhow::Result<()> {
        let Self { flags, settings, essential, serving, snapshots, traffic, telemetry, .. } = self;
        if let Some(address) = flags.agent_check_addr {
            let listener = listen(serving, "--agent-check-addr", address)?;
            essential.start(serving, serve::agent_check::run(listener, snapshots.clone(), telemetry.clone()));
        }
        if let Some(port) = settings.node_health_port.filter(|_| !settings.is_beside_proxy()) {
            let at = |any: IpAddr| listen(serving, "--node-health-port", SocketAddr::new(any, port));
            let listener = at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into()))?;
            let server = HealthServer::new(snapshots.clone(), traffic.clone(), telemetry.clone());
            essential.start(serving, server.serve_node_port(listener, port));
        }
        Ok(())
    }

    /// Starts all that answers health ports, and gives the engine's way to it.
    fn start_datapath(&mut self, responder: Option<Responder>) -> anyhow::Result<Publisher> {
        let Self { flags, essential, serving, snapshots, traffic, telemetry, .. } = self;
        let server = || HealthServer::new(snapshots.clone(), traffic.clone(), telemetry.clone());
        let listeners = (self.settings.mode == Mode::Standalone).then(|| Listeners::new(server(), serving.clone()));
        let mut tables = None;
        if let Some(responder) = responder {
            let ring = {
                let _runtime = serving.enter();
                kernel::handoffs(&flags.pins.pin_dir)?
            };
            let handoffs = serve::handoff::run(ring, Flows::open(&flags.pins.pin_dir)?, server());
            essential.start_fallible(serving, once_answering(snapshots.clone(), handoffs));
            let hooks =
                engine::hooks::run(responder.attacher, snapshots.clone(), self.inputs.clone(), telemetry.clone());
            essential.start_fallible(&threads::start("hooks")?, hooks);
            tables = Some(responder.tables);
        } else if !flags.observe {
            tokio::spawn(once_answering(snapshots.clone(), retire_programs(flags.pins.pin_dir.clone())));
        }
        Ok(Publisher::new(tables, listeners, flags.leases(), flags.probe_sources.clone(), telemetry.clone()))
    }

    /// The engine gets an earlier agent's measurements before any objects, so that no weight jumps.
    async fn start_meter(&self, pin_dir: Option<&Path>) -> anyhow::Result<()> {
        if self.settings.adaptive_weights {
            let metering = Metering::new(pin_dir.and_then(|root| EstimateStore::open(root).ok()));
            self.inputs.send(Input::Measured(Ok(metering.measurements()))).await;
            let thread = threads::start("meter")?;
            let (planned, plans) = watch::channel(None);
            thread.spawn(engine::plans::follow(self.snapshots.clone(), verdict::adaptive::plan, planned));
            thread.spawn(metering.run(self.flags.cgroup_root.clone(), plans, self.inputs.clone()));
        }
        Ok(())
    }

    /// Starts the source of Kubernetes objects, and gives the way to report on them.
    async fn start_objects(&mut self, objects: ObjectSource) -> Reporter {
        let (here, inputs, telemetry) = (Handle::current(), self.inputs.clone(), self.telemetry.clone());
        let client = match objects {
            ObjectSource::Cluster(client) => client,
            ObjectSource::Manifests(manifests, changes) => {
                inputs.send(Input::Synced(changes)).await;
                self.essential.start(&here, manifests.watch(inputs, telemetry));
                return Reporter::default();
            }
        };
        let (reporter, reporting) = Reporter::new(client.clone());
        tokio::spawn(reporting);
        let (watcher, node_name) = (Watcher { client, inputs, telemetry }, &self.settings.node_name);
        if self.settings.needs_pods() {
            self.essential.start(&here, source::api::watch_pods(watcher.clone(), node_name.clone()));
        }
        if self.settings.mirroring {
            self.essential.start(&here, source::gateway::watch(watcher.clone(), Routes::Labelled));
            self.essential.start(&here, source::shadows::watch(watcher.clone(), self.mirror_plan.subscribe()));
        }
        self.essential.start(&here, source::peers::watch(watcher.clone(), self.peers.subscribe()));
        self.essential.start(&here, source::api::watch(watcher, node_name.clone()));
        reporter
    }

    /// Starts following the node's network and its service proxy, and gives the way to ask the proxy's ports.
    fn start_node_sources(&mut self) -> ProxyPortPoller {
        let here = Handle::current();
        self.essential.start_fallible(&here, source::network::watch(self.inputs.clone()));
        if let Some(url) = self.flags.proxy_health_url() {
            if let Some(port) = self.settings.node_health_port.filter(|_| self.settings.is_beside_proxy()) {
                self.essential
                    .start(&here, source::proxy_health::watch_node_port(url.clone(), port, self.inputs.clone()));
            }
            self.essential.start(&here, source::proxy_health::watch(url, self.inputs.clone()));
        }
        let (poller, polling) = ProxyPortPoller::new(self.inputs.clone());
        self.essential.start(&here, polling);
        poller
    }

    /// Starts pod probes and mirroring, which the answers can do without.
    fn start_features(&self) -> anyhow::Result<()> {
        if self.settings.probes {
            let thread = threads::start("probes")?;
            let (planned, jobs) = watch::channel(verdict::probes::Jobs::new());
            thread.spawn(engine::plans::follow(self.snapshots.clone(), verdict::probes::jobs, planned));
            thread.spawn(probe::run(jobs, self.flags.probes.probe_rate, self.inputs.clone(), self.telemetry.clone()));
        }
        if self.settings.mirroring {
            tapping::start(self.flags, &self.mirror_plan, &self.mirror_counters, &self.snapshots, &self.inputs)?;
        }
        Ok(())
    }
}

fn load_responder(flags: &Run, pins: anyhow::Result<PinDir>) -> anyhow::Result<Option<Responder>> {
    match pins.and_then(|pins| Responder::load(pins, flags.policy())) {
        Ok(responder) => Ok(Some(responder)),
        Err(error) if flags.may_fall_back() => {
            warn!(
                cause = format!("{error:#}"),
                "the kernel programs cannot be loaded, so the agent answers every health check itself"
            );
            Ok(None)
        }
        Err(error) => Err(error.context("cannot load the kernel programs")),
    }
}

/// Removes an earlier agent's programs, which would answer in front of our listeners until their lease ends.
async fn retire_programs(pin_dir: PathBuf) {
    let retire = move || {
        if pin_dir.exists()
            && let Ok(Some(pins)) = PinDir::lock(&pin_dir)
        {
            kernel::cleanup(pins)?;
        }
        anyhow::Ok(())
    };
    if let Ok(Err(error)) = tokio::task::spawn_blocking(retire).await {
        warn!("an earlier agent's programs answer until their lease ends: {error:#}");
    }
}

/// Runs `task` once the agent publishes its answers.
async fn once_answering<T>(mut snapshots: Snapshots, task: impl Future<Output = T>) -> T {
    snapshots.wait_for(|snapshot| snapshot.state.datapath.is_publishing()).await;
    task.await
}

/// A listener for the tasks of `thread`.
fn listen(thread: &Handle, flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let _runtime = thread.enter();
    serve::listen(address, false)
        .with_context(|| format!("cannot listen on {address} ({flag}); is another agent running?"))
}

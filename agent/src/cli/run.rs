//! `nodepulse run`: wires the sources, the engine and the servers together.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{net::TcpListener, task::JoinSet};
use tracing::{info, warn};

use super::{flags::Run, logging, signals};
use crate::{
    admin::{self, Audience},
    engine::{self, Engine, Errands, Ledger, Outlets, Serving},
    kernel::{self, PinDir, Responder, Tap, plan::Datapath},
    mirror::{self, Tally},
    model::Input,
    probe,
    report::events::Reporter,
    serve::{self, Board, HealthServer, Listeners},
    source::{self, Inputs, Watcher, gateway::Routes, manifests::Manifests, proxy_ports::Asker},
    state::{Mode, Settings, State},
    telemetry::Telemetry,
};

pub async fn run(flags: Run) -> anyhow::Result<()> {
    let settings = flags.settings()?;
    logging::start(flags.logging.log_format);
    info!(version = env!("CARGO_PKG_VERSION"), node = settings.node_name, "starting");
    raise_limits();

    let stop = signals::stop()?;
    tokio::select! {
        Err(error) = agent(&flags, settings) => return Err(error),
        () = stop => {}
    }
    info!("stopping; any kernel programs answer on until the lease ends, or until `nodepulse cleanup`");
    Ok(())
}

/// Tasks that are meant to run for ever. The first to end takes the agent with it.
#[derive(Default)]
struct Tasks(JoinSet<anyhow::Result<Infallible>>);

impl Tasks {
    fn start(&mut self, task: impl Future<Output = Infallible> + Send + 'static) {
        self.0.spawn(async { Ok(task.await) });
    }

    fn start_fallible(&mut self, task: impl Future<Output = anyhow::Result<Infallible>> + Send + 'static) {
        self.0.spawn(task);
    }

    async fn first_failure(mut self) -> anyhow::Result<Infallible> {
        self.0.join_next().await.ok_or_else(|| anyhow!("nothing is running"))??
    }
}

async fn agent(flags: &Run, settings: Settings) -> anyhow::Result<Infallible> {
    let (mut tasks, telemetry, board) = (Tasks::default(), Telemetry::default(), Board::default());
    let (inputs, received) = source::channel();
    let ((handle, queries), mut errands) = (engine::handle(), Errands::default());

    // A broken manifest or kubeconfig ends the agent before it has touched anything.
    let reporter = start_objects(flags, &settings, &mut tasks, &inputs, &telemetry, &errands).await?;
    let admin = listen("--admin-addr", flags.admin.admin_addr)?;
    tasks.start(admin::serve(admin, Audience::Operator, handle.clone(), telemetry.clone()));
    if let Some(address) = flags.monitor_addr {
        tasks.start(admin::serve(listen("--monitor-addr", address)?, Audience::Monitor, handle, telemetry.clone()));
    }
    if let Some(address) = flags.agent_check_addr {
        tasks.start(serve::agent_check::run(listen("--agent-check-addr", address)?, board.clone(), telemetry.clone()));
    }

    let responder = load_responder(flags).await?;
    let ring = responder.as_ref().map(|_| kernel::handoffs(&flags.pins.pin_dir)).transpose()?;

    if settings.probes {
        tasks.start(probe::run(errands.jobs.subscribe(), flags.probes.probe_rate, inputs.clone(), telemetry.clone()));
    }
    if settings.mirroring {
        let tap = kernel::cgroup_root(flags.mirroring.cgroup_root.as_deref()).and_then(|cgroup| Tap::load(&cgroup));
        let (tap, ring, losses) = tap.context("cannot load the tap for --enable-mirroring")?;
        errands.tally = Tally::new(losses);
        tasks.start_fallible(mirror::run(
            tap,
            ring,
            errands.plan.subscribe(),
            flags.mirroring.limits(),
            errands.tally.clone(),
        ));
    }

    tasks.start_fallible(source::network::watch(inputs.clone()));
    if let Some(url) = flags.proxy_health_url() {
        tasks.start(source::proxy_health::watch(url, inputs.clone()));
    }
    let (asker, asking) = Asker::new(inputs);
    tasks.start(asking);

    let health_server = || HealthServer::new(board.clone(), telemetry.clone());
    let listeners = (settings.mode == Mode::Standalone).then(|| Listeners::new(health_server()));
    let outlets = Outlets::new(
        responder,
        listeners,
        board.clone(),
        telemetry.clone(),
        flags.lease(),
        flags.probe_sources.clone(),
    );
    match ring {
        Some(ring) => tasks.start_fallible(once_serving(outlets.serving(), serve::handoff::run(ring, health_server()))),
        None if flags.observe => {}
        None => tasks.start(once_serving(outlets.serving(), retire_programs(flags.pins.pin_dir.clone()))),
    }
    if let Some(port) = flags.node_health_port {
        let at = |any: std::net::IpAddr| listen("--node-health-port", SocketAddr::new(any, port));
        let listener = at(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| at(Ipv4Addr::UNSPECIFIED.into()))?;
        // Until there is an answer to give, connections wait in the listener's queue.
        tasks.start(once_serving(outlets.serving(), serve::node_health::run(listener, board, telemetry)));
    }

    tasks.start_fallible(
        Engine::new(State::new(settings), Ledger::new(asker, reporter), outlets, errands).run(received, queries),
    );
    tasks.first_failure().await
}

/// Starts the source of Kubernetes objects.
async fn start_objects(
    flags: &Run,
    settings: &Settings,
    tasks: &mut Tasks,
    inputs: &Inputs,
    telemetry: &Telemetry,
    errands: &Errands,
) -> anyhow::Result<Reporter> {
    let (node_name, inputs, telemetry) = (settings.node_name.clone(), inputs.clone(), telemetry.clone());
    if let Some(path) = &flags.manifests {
        let (manifests, changes) = Manifests::open(path.clone(), node_name)?;
        inputs.send(Input::Synced(changes)).await;
        tasks.start(manifests.watch(inputs, telemetry));
        return Ok(Reporter::default());
    }
    let client = source::api::connect(flags.kubeconfig.as_deref()).await?;
    let (reporter, reporting) = Reporter::new(client.clone());
    tasks.start(reporting);
    let watcher = Watcher { client, inputs, telemetry };
    if settings.needs_pods() {
        tasks.start(source::api::watch_pods(watcher.clone(), node_name.clone()));
    }
    if settings.mirroring {
        tasks.start(source::gateway::watch(watcher.clone(), Routes::Labelled));
        tasks.start(source::shadows::watch(watcher.clone(), errands.plan.subscribe()));
    }
    tasks.start(source::api::watch(watcher, node_name));
    Ok(reporter)
}

async fn load_responder(flags: &Run) -> anyhow::Result<Option<Responder>> {
    if flags.observe || flags.datapath == Datapath::Userspace {
        return Ok(None);
    }
    match PinDir::wait_for(&flags.pins.pin_dir).await.and_then(|pins| Responder::load(pins, flags.policy())) {
        Ok(responder) => Ok(Some(responder)),
        Err(error) if flags.may_fall_back() => {
            warn!(cause = format!("{error:#}"), "the kernel programs cannot be loaded, so hyper answers everything");
            Ok(None)
        }
        Err(error) => Err(error.context("cannot load the kernel programs")),
    }
}

/// An earlier agent's programs would shadow our listeners until their lease ends.
async fn retire_programs(pin_dir: PathBuf) -> Infallible {
    let retire = move || match pin_dir.exists().then(|| PinDir::lock(&pin_dir)) {
        Some(Ok(Some(pins))) => kernel::cleanup(pins).map(drop),
        _ => Ok(()),
    };
    if let Ok(Err(error)) = tokio::task::spawn_blocking(retire).await {
        warn!("an earlier agent's programs answer until their lease ends: {error:#}");
    }
    std::future::pending().await
}

async fn once_serving<T>(mut serving: Serving, task: impl Future<Output = T>) -> T {
    let _ = serving.wait_for(|serving| *serving).await;
    task.await
}

fn listen(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    serve::listen(address, false)
        .with_context(|| format!("cannot listen on {address} ({flag}); is another agent running?"))
}

/// Standalone, each health port takes a descriptor.
fn raise_limits() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

//! The flags of `run` and `check`, and those that other commands share.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::{Args, ValueEnum, builder::BoolishValueParser};
use ipnet::IpNet;
use nodepulse_cli::values::duration;
use nodepulse_common::layout::MAX_SOURCES;

use super::{
    admin_client::Admin,
    values::{label, node_name, range, rate, size, socket_address, taint},
};
use crate::{
    engine::Leases,
    http::client::Url,
    kernel::{Datapath, Policy},
    mirror::Limits,
    model::NodePortAddresses,
    state::{Mode, Settings},
};

const DEFAULT_PROXY_HEALTH_URL: &str = "http://127.0.0.1:10256/livez";

#[derive(Args)]
#[command(after_help = "\
Examples:
  nodepulse run --node-name worker-1
  nodepulse run --node-name worker-1 --observe
  nodepulse run --node-name worker-1 --mode standalone --node-health-port 10256
  nodepulse run --node-name worker-1 --manifests examples --datapath userspace")]
pub struct Run {
    /// This node's name in the cluster; NODE_NAME is read too
    #[arg(long, env = "NODEPULSE_NODE_NAME", value_name = "NAME", value_parser = node_name)]
    node_name: Option<String>,

    /// The cluster to watch [default: KUBECONFIG, then the pod's own]
    #[arg(long, env = "NODEPULSE_KUBECONFIG", value_name = "FILE", conflicts_with = "manifests")]
    pub kubeconfig: Option<PathBuf>,

    /// Read objects from a YAML or JSON file, or a folder of them, in place of a cluster
    #[arg(long, env = "NODEPULSE_MANIFESTS", value_name = "PATH")]
    pub manifests: Option<PathBuf>,

    /// Who owns the health ports [default: beside-proxy, or standalone with --manifests]
    #[arg(long, env = "NODEPULSE_MODE")]
    mode: Option<Mode>,

    /// Where health checks are answered
    #[arg(long, env = "NODEPULSE_DATAPATH", default_value = "auto")]
    pub datapath: Datapath,

    /// An interface to attach to; may be repeated [default: the uplinks]
    #[arg(long, env = "NODEPULSE_INTERFACE", value_name = "NAME", value_delimiter = ',')]
    interface: Vec<String>,

    /// Answer only at the node's addresses in these ranges, or at `primary`, `localhost` or `all`, as kube-proxy [default: all]
    #[arg(long, env = "NODEPULSE_NODE_PORT_ADDRESSES", value_name = "CIDR", value_delimiter = ',')]
    node_port_addresses: Vec<NodePortAddresses>,

    /// Answer from the kernel only for these sources; others meet the host's firewall [default: all]
    #[arg(long, env = "NODEPULSE_PROBE_SOURCES", value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub probe_sources: Vec<IpNet>,

    /// The service proxy's liveness URL, or `none` to ask the proxy nothing [default: http://127.0.0.1:10256/livez beside a proxy]
    #[arg(long, env = "NODEPULSE_PROXY_HEALTH_URL", value_name = "URL", value_parser = proxy_health_url)]
    proxy_health_url: Option<ProxyHealthUrl>,

    /// How long an unreachable service proxy keeps its last state
    #[arg(long, env = "NODEPULSE_PROXY_GRACE", value_name = "DURATION", default_value = "60s", value_parser = duration::<0>)]
    proxy_grace: Duration,

    /// How long the kernel answers on without the agent [default: beside a proxy 5s, or 30s for a port that needs us; 5m standalone]
    #[arg(long, env = "NODEPULSE_LEASE", value_name = "DURATION", value_parser = duration::<2>)]
    lease: Option<Duration>,

    /// Attach nothing; count and log where our answer would differ from the service proxy's
    #[arg(long, env = "NODEPULSE_OBSERVE", value_parser = BoolishValueParser::new())]
    pub observe: bool,

    /// Drain the node while it has this taint, such as `key` or `key=value:NoSchedule`; may be repeated
    #[arg(long, env = "NODEPULSE_DRAIN_ON_TAINT", value_name = "TAINT", value_delimiter = ',', value_parser = taint)]
    drain_on_taint: Vec<String>,

    /// Drain the node while it has this label, such as `key` or `key=value`; may be repeated
    #[arg(long, env = "NODEPULSE_DRAIN_ON_LABEL", value_name = "LABEL", value_delimiter = ',', value_parser = label)]
    drain_on_label: Vec<String>,

    /// Answer kube-proxy's node-level /healthz and /livez on this port, which is usually 10256
    #[arg(long, env = "NODEPULSE_NODE_HEALTH_PORT", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    node_health_port: Option<u16>,

    /// Speak HAProxy's agent-check protocol at this address
    #[arg(long, env = "NODEPULSE_AGENT_CHECK_ADDR", value_name = "ADDR", value_parser = socket_address)]
    pub agent_check_addr: Option<SocketAddr>,

    /// Lower the weight of pods that fail or are slow, for Services with nodepulse.io/adaptive-weight
    #[arg(long, env = "NODEPULSE_ENABLE_ADAPTIVE_WEIGHTS", value_parser = BoolishValueParser::new())]
    enable_adaptive_weights: bool,

    /// The cgroup v2 directory that the pods are below, for adaptive weights and mirroring [default: where cgroup v2 is mounted]
    #[arg(long, env = "NODEPULSE_CGROUP_ROOT", value_name = "DIR")]
    pub cgroup_root: Option<PathBuf>,

    #[command(flatten)]
    pub admin: Admin,

    /// Serve status codes and metrics, and nothing more, at this address
    #[arg(long, env = "NODEPULSE_MONITOR_ADDR", value_name = "ADDR", value_parser = socket_address)]
    pub monitor_addr: Option<SocketAddr>,

    #[command(flatten)]
    pub pins: Pins,

    #[command(flatten)]
    pub logging: Logging,

    #[command(flatten)]
    letting_go: LettingGo,

    #[command(flatten)]
    pub probes: Probes,

    #[command(flatten)]
    pub mirroring: Mirroring,
}

#[derive(Args)]
#[command(next_help_heading = "Letting go")]
struct LettingGo {
    /// How many 503s each prober must get before a pod or the node is released
    #[arg(long, env = "NODEPULSE_UNHEALTHY_THRESHOLD", value_name = "COUNT", default_value = "3", value_parser = clap::value_parser!(u32).range(1..=1000))]
    unhealthy_threshold: u32,

    /// How long no new connection may come before a pod or the node is released
    #[arg(long, env = "NODEPULSE_QUIET_PERIOD", value_name = "DURATION", default_value = "2s", value_parser = duration::<0>)]
    quiet_period: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Pod probes")]
pub struct Probes {
    /// Run the probes that local pods declare, for Services with nodepulse.io/probe-period
    #[arg(long, env = "NODEPULSE_ENABLE_PROBES", value_parser = BoolishValueParser::new())]
    enable_probes: bool,

    /// The most probes a second, for all pods together
    #[arg(long, env = "NODEPULSE_PROBE_RATE", value_name = "COUNT", default_value = "2000", value_parser = rate())]
    pub probe_rate: u32,
}

#[derive(Args)]
#[command(next_help_heading = "Mirroring")]
pub struct Mirroring {
    /// Copy a share of requests to shadow Services, as annotations and routes ask
    #[arg(long, env = "NODEPULSE_ENABLE_MIRRORING", value_parser = BoolishValueParser::new())]
    enable_mirroring: bool,

    /// The largest body that is mirrored
    #[arg(long, env = "NODEPULSE_MIRROR_MAX_BODY", value_name = "SIZE", default_value = "8Mi", value_parser = size)]
    mirror_max_body: usize,

    /// The most copies a second, for all shadows together
    #[arg(long, env = "NODEPULSE_MIRROR_RATE", value_name = "COUNT", default_value = "1000", value_parser = rate())]
    mirror_rate: u32,

    /// How long a copy may wait for its turn and for the shadow's status
    #[arg(long, env = "NODEPULSE_MIRROR_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = duration::<1>)]
    mirror_timeout: Duration,
}

impl Mirroring {
    pub fn limits(&self) -> Limits {
        Limits { body: self.mirror_max_body, rate: self.mirror_rate, timeout: self.mirror_timeout }
    }
}

#[derive(Args)]
pub struct Logging {
    /// How log lines are written; RUST_LOG sets the level
    #[arg(long, env = "NODEPULSE_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Args)]
pub struct Pins {
    /// Where maps and links are pinned, in a BPF file system
    #[arg(long, env = "NODEPULSE_PIN_DIR", value_name = "DIR", default_value = "/sys/fs/bpf/nodepulse")]
    pub pin_dir: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The value of `--proxy-health-url`.
#[derive(Clone)]
enum ProxyHealthUrl {
    At(Url),
    /// The service proxy is asked nothing.
    Off,
}

impl Run {
    /// The settings, once the flags are known to fit together.
    pub fn settings(&self) -> anyhow::Result<Settings> {
        let node_name = match (&self.node_name, std::env::var("NODE_NAME")) {
            (Some(name), _) => name.clone(),
            (None, Ok(name)) => node_name(&name).map_err(|cause| anyhow::anyhow!("NODE_NAME: {cause}"))?,
            (None, Err(_)) => anyhow::bail!("the node's name is needed: give --node-name NAME, or set NODE_NAME"),
        };
        let settings = Settings {
            node_name,
            mode: self.mode(),
            follows_proxy: self.proxy_health_url().is_some(),
            proxy_grace: self.proxy_grace,
            has_short_lease: self.leases().short.is_some(),
            observe: self.observe,
            node_port_addresses: self.node_port_addresses.clone(),
            drain_taints: self.drain_on_taint.clone(),
            drain_labels: self.drain_on_label.clone(),
            node_health_port: self.node_health_port,
            watches_peers: self.manifests.is_none(),
            unhealthy_threshold: self.letting_go.unhealthy_threshold,
            quiet_period: self.letting_go.quiet_period,
            probes: self.probes.enable_probes,
            mirroring: self.mirroring.enable_mirroring,
            reads_manifests: self.manifests.is_some(),
            adaptive_weights: self.enable_adaptive_weights,
        };
        let standalone = settings.mode == Mode::Standalone;
        ensure!(
            standalone || self.observe || self.datapath != Datapath::Userspace,
            "--datapath userspace must listen on the health ports, which a service proxy holds: add --mode standalone"
        );
        ensure!(
            !self.observe || settings.needs_proxy_confirmation(),
            "--observe compares with a service proxy: it needs --mode beside-proxy and a --proxy-health-url"
        );
        ensure!(
            standalone || settings.node_health_port.is_none() || settings.follows_proxy,
            "--node-health-port beside a service proxy must fail when that does: it needs a --proxy-health-url"
        );
        ensure!(
            !(self.observe && settings.mirroring),
            "--observe attaches nothing, so it cannot mirror: drop one of the two"
        );
        ensure!(
            !(self.observe && settings.adaptive_weights),
            "--observe attaches nothing, so it cannot measure pods for adaptive weights: drop one of the two"
        );
        ensure!(self.probe_sources.len() <= MAX_SOURCES as usize, "--probe-sources takes at most {MAX_SOURCES} ranges");
        Ok(settings)
    }

    fn mode(&self) -> Mode {
        // With no cluster there is no service proxy either, unless one is to be observed.
        let default = if self.manifests.is_some() && !self.observe { Mode::Standalone } else { Mode::BesideProxy };
        self.mode.unwrap_or(default)
    }

    pub fn proxy_health_url(&self) -> Option<Url> {
        match &self.proxy_health_url {
            Some(ProxyHealthUrl::At(url)) => Some(url.clone()),
            None if self.mode() == Mode::BesideProxy => DEFAULT_PROXY_HEALTH_URL.parse().ok(),
            Some(ProxyHealthUrl::Off) | None => None,
        }
    }

    /// The leases' lengths. Beside a proxy a lapsed lease costs little, since the proxy answers. Standalone, nobody would.
    pub fn leases(&self) -> Leases {
        match (self.lease, self.mode()) {
            (Some(long), _) => Leases { long, short: None },
            (None, Mode::Standalone) => Leases { long: Duration::from_secs(300), short: None },
            (None, Mode::BesideProxy) => {
                Leases { long: Duration::from_secs(30), short: self.proxy_health_url().map(|_| Duration::from_secs(5)) }
            }
        }
    }

    pub fn policy(&self) -> Policy {
        Policy { datapath: self.datapath, interfaces: self.interface.clone() }
    }

    /// Whether hyper may answer alone where the kernel programs cannot be loaded.
    pub fn may_fall_back(&self) -> bool {
        self.datapath == Datapath::Auto && self.mode() == Mode::Standalone
    }
}

fn proxy_health_url(text: &str) -> Result<ProxyHealthUrl, String> {
    if text == "none" {
        return Ok(ProxyHealthUrl::Off);
    }
    text.parse().map(ProxyHealthUrl::At).map_err(|expected| format!("{expected}, or `none`"))
}

//! Checks of the machine.

use std::{
    fs,
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    path::Path,
};

use super::{Finding, Level};
use crate::{
    cli::flags::Run,
    http::client::Url,
    kernel::{self, Datapath, Meter, Programs, Tap},
    model::{Family, Key, Link, LinkKind},
    serve::{self, wildcard_address},
    source::{network, proxy_health},
    state::{Settings, State},
};

/// Drivers that have native XDP in the kernels that take the XDP program.
const XDP_DRIVERS: &[&str] = &[
    "bnxt_en",
    "ena",
    "gve",
    "hv_netvsc",
    "i40e",
    "ice",
    "igb",
    "igc",
    "ixgbe",
    "ixgbevf",
    "mana",
    "mlx4_core",
    "mlx5_core",
    "nfp",
    "qede",
    "sfc",
    "virtio_net",
];

pub(super) async fn findings(flags: &Run, settings: &Settings, node_addresses: &[IpAddr]) -> Vec<Finding> {
    let programs_are_optional = flags.observe || flags.datapath == Datapath::Userspace || flags.may_fall_back();
    let if_failed = if programs_are_optional { Level::Warn } else { Level::Fail };
    let mut programs = Programs::load_unpinned();
    let cgroup = cgroup(flags);
    let mut findings = vec![
        Finding::of("kernel", kernel(&programs), if_failed),
        Finding::of("capabilities", capabilities(), if_failed),
        Finding::of("bpffs", bpffs(flags), if_failed),
        Finding::of("cgroup v2", cgroup.clone(), if settings.needs_cgroup() { Level::Fail } else { Level::Warn }),
    ];
    if let Ok(root) = cgroup.as_ref().map(Path::new) {
        if settings.mirroring {
            findings.push(Finding::of("tap", has_loaded(Tap::load(root), "--enable-mirroring"), Level::Fail));
        }
        if settings.adaptive_weights {
            findings.push(Finding::of(
                "meter",
                has_loaded(Meter::load(root), "--enable-adaptive-weights"),
                Level::Fail,
            ));
        }
    }

    match network::read().await {
        Err(error) => {
            findings.push(Finding::new(Level::Fail, "interfaces", format!("{error:#}: allow netlink sockets")));
        }
        Ok(network) => {
            let (targets, obstacles) = flags.policy().targets(&network, node_addresses);
            // An agent that has loaded its programs is unready without an interface for them.
            let has_programs = programs.is_ok() && !flags.observe && flags.datapath != Datapath::Userspace;
            let level = if has_programs { Level::Fail } else { if_failed };
            findings.extend(obstacles.into_iter().map(|obstacle| Finding::new(level, "interfaces", obstacle)));
            for target in targets {
                let support =
                    network.links.iter().find(|link| link.index == target.index).map(xdp_support).unwrap_or_default();
                let xdp = target.xdp.and_then(|()| match &mut programs {
                    Ok(programs) => programs.xdp().map(drop).map_err(|error| error.to_string()),
                    Err(_) => Ok(()),
                });
                let level = if xdp.is_err() && flags.datapath == Datapath::Xdp { Level::Fail } else { Level::Ok };
                let plan = xdp.map_or_else(|why| format!("TC, without XDP: {why}"), |()| "TC and XDP".into());
                findings.push(Finding::new(level, format!("interface {}", target.name), format!("{support}; {plan}")));
            }
        }
    }

    if let Some(url) = flags.proxy_health_url() {
        findings.push(match proxy_health::fetch(&url).await {
            Ok(true) => Finding::new(Level::Ok, "service proxy", "healthy"),
            Ok(false) => {
                Finding::new(Level::Fail, "service proxy", "unhealthy, so every health port answers 503: read its log")
            }
            Err(cause) => {
                let remedy = "set --proxy-health-url, or use --mode standalone where no proxy serves health ports";
                Finding::new(Level::Fail, "service proxy", format!("{cause}: {remedy}"))
            }
        });
        if let Some(port) = settings.node_health_port.filter(|_| settings.is_beside_proxy()) {
            findings.push(Finding::of("node-level port", node_port(&url, port).await, Level::Warn));
        }
    }
    findings
}

/// The health ports that a standalone agent could not listen on.
pub(super) fn held_ports(state: &State) -> Vec<Finding> {
    let mut services = state.health_port_services();
    services.sort();
    let held = |key: &Key| {
        let service = state.objects.service(key).filter(|_| !state.settings.is_beside_proxy())?;
        let number = service.health_port.ok()?;
        let is_held = |family: &Family| {
            let addresses =
                state.listen_addresses(*family).unwrap_or_else(|| vec![wildcard_address(family.port(number))]);
            addresses.into_iter().any(|ip| {
                serve::listen(SocketAddr::new(ip, number), true)
                    .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
            })
        };
        let text = format!("another server holds port {number}: stop it, or beside a proxy use --mode beside-proxy");
        service.families.iter().any(is_held).then(|| Finding::new(Level::Fail, key.to_string(), text))
    };
    services.iter().filter_map(held).collect()
}

/// Whether the kernel takes the TC program. Its version says little, since distributions add features to old ones.
fn kernel(programs: &anyhow::Result<Programs>) -> Result<String, String> {
    let name = nix::sys::utsname::uname().map_err(|error| error.to_string())?;
    let release = name.release().to_string_lossy();
    match programs {
        Ok(_) => Ok(format!("Linux {release} takes the TC program")),
        Err(error) => {
            let cause = format!("{error:#}").replace('\n', "; ");
            Err(format!("Linux {release}: {cause}; --mode standalone --datapath userspace needs no programs"))
        }
    }
}

/// Whether the kernel has taken the programs that a `flag` needs. They are not attached.
fn has_loaded<T>(programs: anyhow::Result<T>, flag: &str) -> Result<String, String> {
    match programs {
        Ok(_) => Ok("the kernel takes its programs".into()),
        Err(error) => Err(format!("{}: drop {flag}", format!("{error:#}").replace('\n', "; "))),
    }
}

/// Whether the service proxy answers on the node-level port. Until it does, the agent leaves that port alone.
async fn node_port(health_url: &Url, port: u16) -> Result<String, String> {
    match proxy_health::fetch(&proxy_health::node_port_url(health_url, port)).await {
        Ok(_) => Ok(format!("the service proxy answers on port {port}")),
        Err(cause) => Err(format!("{cause}: give --node-health-port the port of the service proxy's /healthz")),
    }
}

fn capabilities() -> Result<String, String> {
    match kernel::missing_capabilities().as_slice() {
        [] => Ok("CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN".into()),
        missing => Err(format!("{} missing: run as root, or grant them", missing.join(", "))),
    }
}

fn bpffs(flags: &Run) -> Result<String, String> {
    let pin_dir = &flags.pins.pin_dir;
    kernel::require_bpffs(pin_dir).map(|()| pin_dir.display().to_string()).map_err(|error| error.to_string())
}

fn cgroup(flags: &Run) -> Result<String, String> {
    let root = kernel::cgroup_root(flags.cgroup_root.as_deref());
    root.map(|root| root.display().to_string()).map_err(|error| error.to_string())
}

fn xdp_support(link: &Link) -> String {
    let bound = fs::read_link(format!("/sys/class/net/{}/device/driver", link.name)).ok();
    let driver = bound.as_deref().and_then(|path| path.file_name()?.to_str()).filter(|_| link.kind == LinkKind::Nic);
    match driver.or(link.virtio.then_some("virtio_net")) {
        Some(driver) if XDP_DRIVERS.contains(&driver) => format!("{driver} has native XDP"),
        Some(driver) => format!("{driver} is not known to have native XDP"),
        None => "no network card of its own".into(),
    }
}

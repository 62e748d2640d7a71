//! Checks of the machine.

use std::{fs, net::IpAddr};

use super::{Finding, Level};
use crate::{
    cli::flags::Run,
    kernel::{self, Datapath},
    model::{Link, LinkKind},
    source::{network, proxy_health},
};

const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// Drivers that have native XDP in the oldest kernel supported.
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

pub(super) async fn findings(flags: &Run, mirroring: bool, node_addresses: &[IpAddr]) -> Vec<Finding> {
    let programs_are_optional = flags.observe || flags.datapath == Datapath::Userspace || flags.may_fall_back();
    let if_failed = if programs_are_optional { Level::Warn } else { Level::Fail };
    let mut findings = vec![
        Finding::of("kernel", kernel_version(), if_failed),
        Finding::of("capabilities", capabilities(), if_failed),
        Finding::of("bpffs", bpffs(flags), if_failed),
        Finding::of("cgroup v2", cgroup(flags), if mirroring { Level::Fail } else { Level::Warn }),
    ];

    match network::read().await {
        Err(error) => {
            findings.push(Finding::new(Level::Fail, "interfaces", format!("{error:#}: allow netlink sockets")));
        }
        Ok(network) => {
            let (targets, obstacles) = flags.policy().targets(&network, node_addresses);
            findings.extend(obstacles.into_iter().map(|obstacle| Finding::new(if_failed, "interfaces", obstacle)));
            for target in targets {
                let support =
                    network.links.iter().find(|link| link.index == target.index).map(xdp_support).unwrap_or_default();
                let plan = target.xdp.map_or_else(|why| format!("TC, without XDP: {why}"), |()| "TC and XDP".into());
                findings.push(Finding::new(
                    Level::Ok,
                    format!("interface {}", target.name),
                    format!("{support}; {plan}"),
                ));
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
    }
    findings
}

fn kernel_version() -> Result<String, String> {
    let name = nix::sys::utsname::uname().map_err(|error| error.to_string())?;
    let release = name.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_KERNEL {
        Ok(format!("Linux {release}"))
    } else if kernel::has_tcx() {
        Ok(format!("Linux {release}, to which its distribution has added TCX"))
    } else {
        Err(format!("Linux {release} is older than 6.1: upgrade, or use --mode standalone --datapath userspace"))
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
    let root = kernel::cgroup_root(flags.mirroring.cgroup_root.as_deref());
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

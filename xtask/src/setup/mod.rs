//! Installing what is missing: first the usual way (rustup, apt), then with micromamba if that is there.

mod apt;
mod conda;

mod kernels;
mod linker;

use anyhow::{Context, ensure};

use crate::{
    shell::{self, has, step},
    toolchain,
};

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Need {
    /// What `cargo build` needs
    Build,
    /// And namespaces with a link between them
    Demo,
    /// And Kubernetes and the peers that are measured
    Bench,
    /// And load balancers, QEMU and older kernels
    Test,
}

/// A program, who needs it, and its package in Debian and in conda-forge.
struct Tool(&'static str, Need, Option<&'static str>, Option<&'static str>);

const TOOLS: &[Tool] = &[
    Tool("ip", Need::Demo, Some("iproute2"), None),
    Tool("nsenter", Need::Demo, Some("util-linux"), None),
    Tool("setpriv", Need::Demo, Some("util-linux"), None),
    Tool("ethtool", Need::Demo, Some("ethtool"), None),
    Tool("curl", Need::Demo, Some("curl"), None),
    Tool("iptables", Need::Bench, Some("iptables"), None),
    Tool("nft", Need::Bench, Some("nftables"), None),
    Tool("conntrack", Need::Bench, Some("conntrack"), None),
    Tool("nginx", Need::Bench, Some("nginx-light"), None),
    Tool("iperf3", Need::Bench, Some("iperf3"), None),
    Tool("openssl", Need::Bench, Some("openssl"), None),
    Tool("etcd", Need::Bench, Some("etcd-server"), Some("etcd")),
    Tool("kube-apiserver", Need::Bench, None, Some("kubernetes-server=1.34")),
    Tool("kube-proxy", Need::Bench, None, Some("kubernetes-server=1.34")),
    Tool("git", Need::Test, Some("git"), None),
    Tool("haproxy", Need::Test, Some("haproxy"), None),
    Tool("keepalived", Need::Test, Some("keepalived"), None),
    Tool("promtool", Need::Test, Some("prometheus"), Some("prometheus")),
    Tool("qemu-system-x86_64", Need::Test, Some("qemu-system-x86"), None),
    Tool("busybox", Need::Test, Some("busybox-static"), None),
    Tool("strip", Need::Test, Some("binutils"), None),
    Tool("cpio", Need::Test, Some("cpio"), None),
    Tool("xz", Need::Test, Some("xz-utils"), None),
    Tool("script", Need::Test, Some("bsdutils"), None),
];

pub fn run(need: Need) -> anyhow::Result<()> {
    rust_src()?;
    linker::ensure()?;
    programs(need)?;
    if need >= Need::Test {
        kernels::ensure()?;
    }
    Ok(())
}

/// Adds a rustup component, unless `cargo SUBCOMMAND` works already.
pub fn component(subcommand: &str, name: &str) -> anyhow::Result<()> {
    if shell::cargo(&[subcommand, "--version"]).output().is_ok_and(|output| output.status.success()) {
        return Ok(());
    }
    rustup(name).with_context(|| format!("{name} is missing"))
}

fn rustup(component: &str) -> anyhow::Result<()> {
    step(&format!("Installing {component} with rustup"));
    shell::run(shell::command("rustup").args(["component", "add", component]))
}

fn rust_src() -> anyhow::Result<()> {
    if toolchain::has_rust_src() || rustup("rust-src").is_ok() {
        return Ok(());
    }
    let version = toolchain::rustc(&["--version"]);
    let version = version.split(' ').nth(1).unwrap_or_default();
    let missing = || format!("rust-src {version} is missing: neither rustup nor micromamba could install it");
    let prefix = conda::install(&format!("rust-src={version}")).with_context(missing)?;
    let (from, to) = (prefix.join("lib/rustlib/src"), toolchain::sysroot().join("lib/rustlib"));
    shell::run(shell::command("cp").arg("-R").args([from, to])).with_context(missing)
}

fn programs(need: Need) -> anyhow::Result<()> {
    let missing = || TOOLS.iter().filter(move |Tool(program, needed_by, ..)| *needed_by <= need && !has(program));

    let packages: Vec<_> = missing().filter_map(|Tool(_, _, debian, _)| *debian).collect();
    if !packages.is_empty()
        && let Err(error) = apt::install(&packages)
    {
        eprintln!("{error:#}");
    }
    if has("micromamba") {
        for Tool(program, _, _, package) in missing() {
            if let Some(package) = package {
                conda::install_program(package, program)?;
            }
        }
    }

    let describe = |Tool(program, _, debian, conda): &Tool| {
        let sources = [debian.map(|name| format!("apt's {name}")), conda.map(|name| format!("conda-forge's {name}"))];
        format!("\n  {program}, from {}", sources.into_iter().flatten().collect::<Vec<_>>().join(" or "))
    };
    let still_missing: String = missing().map(describe).collect();
    ensure!(
        still_missing.is_empty(),
        "these programs are missing:{still_missing}\nPut them on PATH. With micromamba there, those of conda-forge install themselves."
    );
    Ok(())
}

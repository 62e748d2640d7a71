//! Installing what is missing: first the usual way (rustup, apt), then with micromamba if that is there.

mod apt;
mod conda;

mod kernels;
mod linker;

use anyhow::{Context, ensure};

use crate::{
    shell::{self, has, step},
    target::Target,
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
    /// And load balancers, kubelet, containerd, Helm, podman, QEMU and older kernels
    Test,
}

/// A program by its name or its whole path, who needs it, and its package in Debian and in conda-forge.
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
    Tool("kube-controller-manager", Need::Test, None, Some("kubernetes-server=1.34")),
    Tool("kube-scheduler", Need::Test, None, Some("kubernetes-server=1.34")),
    Tool("kubelet", Need::Test, None, Some("kubernetes-server=1.34")),
    Tool("containerd", Need::Test, Some("containerd"), None),
    Tool("/usr/lib/cni/ptp", Need::Test, Some("containernetworking-plugins"), None),
    Tool("helm", Need::Test, None, Some("kubernetes-helm")),
    Tool("kubectl", Need::Test, None, Some("kubernetes-client=1.34")),
    Tool("actionlint", Need::Test, None, Some("actionlint")),
    Tool("shellcheck", Need::Test, Some("shellcheck"), Some("shellcheck")),
    Tool("podman", Need::Test, Some("podman"), None),
    Tool("runc", Need::Test, Some("runc"), None),
    Tool("c++", Need::Test, Some("g++"), None),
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
    if !toolchain::has_rust_src() {
        rustup_or_conda("rust-src", "src")?;
    }
    linker::ensure()?;
    programs(|Tool(_, needed_by, ..)| *needed_by <= need)?;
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

/// Adds a component that is one `folder` in the toolchain's `rustlib`.
fn rustup_or_conda(component: &str, folder: &str) -> anyhow::Result<()> {
    // rustup is content with a component that it has on record, even if its files are gone.
    if rustup(component).is_ok() && toolchain::sysroot().join("lib/rustlib").join(folder).exists() {
        return Ok(());
    }
    let version = toolchain::rustc(&["--version"]);
    let version = version.split(' ').nth(1).unwrap_or_default();
    let missing = || format!("{component} {version} is missing: neither rustup nor micromamba could install it");
    let prefix = conda::install(&format!("{component}={version}")).with_context(missing)?;
    let (from, to) = (prefix.join("lib/rustlib").join(folder), toolchain::sysroot().join("lib/rustlib"));
    shell::run(shell::command("cp").arg("-R").args([from, to])).with_context(missing)
}

/// Installs a few of the programs, for a task that needs no more.
pub fn only(names: &[&str]) -> anyhow::Result<()> {
    programs(|Tool(program, ..)| names.contains(program))
}

/// What it takes to build for another machine.
pub fn cross(target: Target) -> anyhow::Result<()> {
    let triple = target.triple();
    if !toolchain::sysroot().join("lib/rustlib").join(&triple).exists() {
        rustup_or_conda(&format!("rust-std-{triple}"), &triple)?;
    }
    if !has(&target.compiler()) {
        let (debian, gnu) = target.names();
        let packages = [format!("gcc-{}-linux-gnu", gnu.replace('_', "-")), format!("libc6-dev-{debian}-cross")];
        apt::install(&[&packages[0], &packages[1]]).with_context(|| format!("{} is missing", target.compiler()))?;
    }
    Ok(())
}

fn programs(wanted: impl Fn(&Tool) -> bool) -> anyhow::Result<()> {
    let missing = || TOOLS.iter().filter(|tool| wanted(tool) && !has(tool.0));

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

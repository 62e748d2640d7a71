//! Installing what is missing: first the usual way (rustup, apt), then from conda-forge.

mod apt;
mod conda;

mod debian;

mod guests;
mod linker;

use anyhow::{Context, ensure};

use crate::{
    shell::{self, has, step},
    target::Target,
    toolchain,
};

/// How much to install. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Need {
    /// What `cargo build` needs
    Build,
    /// What the demo needs: tools for network namespaces
    Demo,
    /// What the benchmark needs: Kubernetes, and the servers that the agent is compared with
    Bench,
    /// What the tests need: load balancers, kubelet, containerd, Helm, podman, QEMU and older kernels
    Test,
    /// What the tests on arm64 need: a cross compiler, QEMU, and a kernel and tools for the guest
    Arm64,
}

/// A program that a task needs, and the packages that have it.
struct Tool {
    /// Its name, or its whole path.
    program: &'static str,
    needed_from: Need,
    apt: Option<&'static str>,
    conda: Option<&'static str>,
}

const TOOLS: &[Tool] = &[
    Tool { program: "ip", needed_from: Need::Demo, apt: Some("iproute2"), conda: None },
    Tool { program: "nsenter", needed_from: Need::Demo, apt: Some("util-linux"), conda: None },
    Tool { program: "setpriv", needed_from: Need::Demo, apt: Some("util-linux"), conda: None },
    Tool { program: "ethtool", needed_from: Need::Demo, apt: Some("ethtool"), conda: None },
    Tool { program: "curl", needed_from: Need::Demo, apt: Some("curl"), conda: None },
    Tool { program: "/usr/bin/python3", needed_from: Need::Demo, apt: Some("python3"), conda: None },
    Tool { program: "iptables", needed_from: Need::Bench, apt: Some("iptables"), conda: None },
    Tool { program: "nft", needed_from: Need::Bench, apt: Some("nftables"), conda: None },
    Tool { program: "conntrack", needed_from: Need::Bench, apt: Some("conntrack"), conda: None },
    Tool { program: "nginx", needed_from: Need::Bench, apt: Some("nginx-light"), conda: None },
    Tool { program: "iperf3", needed_from: Need::Bench, apt: Some("iperf3"), conda: None },
    Tool { program: "h2load", needed_from: Need::Bench, apt: Some("nghttp2-client"), conda: None },
    Tool { program: "openssl", needed_from: Need::Bench, apt: Some("openssl"), conda: None },
    Tool { program: "etcd", needed_from: Need::Bench, apt: Some("etcd-server"), conda: Some("etcd") },
    Tool { program: "kube-apiserver", needed_from: Need::Bench, apt: None, conda: Some("kubernetes-server=1.34") },
    Tool { program: "kube-proxy", needed_from: Need::Bench, apt: None, conda: Some("kubernetes-server=1.34") },
    Tool {
        program: "kube-controller-manager",
        needed_from: Need::Test,
        apt: None,
        conda: Some("kubernetes-server=1.34"),
    },
    Tool { program: "kube-scheduler", needed_from: Need::Test, apt: None, conda: Some("kubernetes-server=1.34") },
    Tool { program: "kubelet", needed_from: Need::Test, apt: None, conda: Some("kubernetes-server=1.34") },
    Tool { program: "containerd", needed_from: Need::Test, apt: Some("containerd"), conda: None },
    Tool {
        program: "/usr/lib/cni/ptp",
        needed_from: Need::Test,
        apt: Some("containernetworking-plugins"),
        conda: None,
    },
    Tool { program: "helm", needed_from: Need::Test, apt: None, conda: Some("kubernetes-helm") },
    Tool { program: "kubectl", needed_from: Need::Test, apt: None, conda: Some("kubernetes-client=1.34") },
    Tool { program: "actionlint", needed_from: Need::Test, apt: None, conda: Some("actionlint") },
    Tool { program: "shellcheck", needed_from: Need::Test, apt: Some("shellcheck"), conda: Some("shellcheck") },
    Tool { program: "ruff", needed_from: Need::Test, apt: None, conda: Some("ruff") },
    Tool { program: "mypy", needed_from: Need::Test, apt: Some("mypy"), conda: Some("mypy") },
    Tool { program: "brotli", needed_from: Need::Test, apt: Some("brotli"), conda: None },
    Tool { program: "zstd", needed_from: Need::Test, apt: Some("zstd"), conda: None },
    Tool { program: "nghttpx", needed_from: Need::Test, apt: Some("nghttp2-proxy"), conda: None },
    Tool {
        program: "/usr/lib/python3/dist-packages/grpc/__init__.py",
        needed_from: Need::Test,
        apt: Some("python3-grpcio"),
        conda: None,
    },
    Tool { program: "chromium", needed_from: Need::Test, apt: Some("chromium"), conda: None },
    Tool { program: "podman", needed_from: Need::Test, apt: Some("podman"), conda: None },
    Tool { program: "runc", needed_from: Need::Test, apt: Some("runc"), conda: None },
    Tool { program: "c++", needed_from: Need::Test, apt: Some("g++"), conda: None },
    Tool { program: "git", needed_from: Need::Test, apt: Some("git"), conda: None },
    Tool { program: "haproxy", needed_from: Need::Test, apt: Some("haproxy"), conda: None },
    Tool { program: "keepalived", needed_from: Need::Test, apt: Some("keepalived"), conda: None },
    Tool { program: "promtool", needed_from: Need::Test, apt: Some("prometheus"), conda: Some("prometheus") },
    Tool { program: "qemu-system-x86_64", needed_from: Need::Test, apt: Some("qemu-system-x86"), conda: None },
    Tool { program: "busybox", needed_from: Need::Test, apt: Some("busybox-static"), conda: None },
    Tool { program: "strip", needed_from: Need::Test, apt: Some("binutils"), conda: None },
    Tool { program: "cpio", needed_from: Need::Test, apt: Some("cpio"), conda: None },
    Tool { program: "xz", needed_from: Need::Test, apt: Some("xz-utils"), conda: None },
    Tool { program: "qemu-system-aarch64", needed_from: Need::Arm64, apt: Some("qemu-system-arm"), conda: None },
    Tool { program: "script", needed_from: Need::Test, apt: Some("bsdutils"), conda: None },
];

/// Installs what is missing of all that a level needs.
pub fn run(need: Need) -> anyhow::Result<()> {
    if !toolchain::has_rust_src() {
        rustup_or_conda("rust-src", "src")?;
    }
    linker::ensure()?;
    programs(|tool| tool.needed_from <= need)?;
    if need >= Need::Test {
        guests::ensure_amd64()?;
    }
    if need >= Need::Arm64 {
        arm64()?;
    }
    Ok(())
}

/// Installs what the tests on arm64 need, and none of the other tests' programs.
pub fn arm64() -> anyhow::Result<()> {
    run(Need::Demo)?;
    only(&["qemu-system-aarch64", "cpio", "xz"])?;
    cross(Target::Arm64)?;
    guests::ensure_arm64()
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
    let missing = || format!("{component} {version} is missing: neither rustup nor conda-forge has it");
    let prefix = conda::install(&format!("{component}={version}")).with_context(missing)?;
    let from = prefix.join("lib/rustlib").join(folder);
    let to = toolchain::sysroot().join("lib/rustlib");
    shell::run(shell::command("cp").arg("-R").args([from, to])).with_context(missing)
}

/// Installs a few of the programs, for a task that needs no more.
pub fn only(names: &[&str]) -> anyhow::Result<()> {
    programs(|tool| names.contains(&tool.program))
}

/// Installs the standard library and the C compiler for another architecture.
pub fn cross(target: Target) -> anyhow::Result<()> {
    let triple = target.triple();
    if !toolchain::sysroot().join("lib/rustlib").join(&triple).exists() {
        rustup_or_conda(&format!("rust-std-{triple}"), &triple)?;
    }
    if !has(&target.compiler()) {
        let compiler = format!("gcc-{}-linux-gnu", target.gnu_name().replace('_', "-"));
        let libc = format!("libc6-dev-{}-cross", target.debian_name());
        apt::install(&[&compiler, &libc]).with_context(|| format!("{} is missing", target.compiler()))?;
    }
    Ok(())
}

/// Installs the wanted programs that are missing: with apt, or else from conda-forge.
fn programs(wanted: impl Fn(&Tool) -> bool) -> anyhow::Result<()> {
    let missing = || TOOLS.iter().filter(|tool| wanted(tool) && !has(tool.program));

    let packages: Vec<_> = missing().filter_map(|tool| tool.apt).collect();
    if !packages.is_empty()
        && let Err(error) = apt::install(&packages)
    {
        eprintln!("{error:#}");
    }
    for tool in missing() {
        if let Some(Err(error)) = tool.conda.map(|package| conda::install_program(package, tool.program)) {
            eprintln!("{error:#}");
        }
    }

    let describe = |Tool { program, apt, conda, .. }: &Tool| {
        let sources = [apt.map(|name| format!("apt's {name}")), conda.map(|name| format!("conda-forge's {name}"))];
        format!("\n  {program}, from {}", sources.into_iter().flatten().collect::<Vec<_>>().join(" or "))
    };
    let still_missing: String = missing().map(describe).collect();
    ensure!(still_missing.is_empty(), "these programs are missing:{still_missing}\nPut them on PATH.");
    Ok(())
}

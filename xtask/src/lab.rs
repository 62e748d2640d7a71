//! The lab's own programs: the demo, the benchmark, the differential test and the tests on arm64. Built as the user,
//! and run as root.

use std::{env, ffi::OsString, fs, path::Path};

use anyhow::Context;

use crate::{
    catalogue::Artefact,
    dist, released,
    setup::{self, Need},
    shell::{self, HOST_CRATES, step},
    target::Target,
};

pub fn demo() -> anyhow::Result<()> {
    setup::run(Need::Demo)?;
    step("Building");
    shell::run(shell::cargo(&["build", "--bin=nodepulse", "--bin=demo"]).args(HOST_CRATES))?;
    run_as_root("debug", "demo", &[])
}

/// Measures the binaries that are shipped, and an optimised build of the last release.
pub fn bench(arguments: &[String]) -> anyhow::Result<()> {
    let mut parts = arguments.iter().filter(|argument| !argument.starts_with('-')).peekable();
    let runs_kubelets = parts.peek().is_none() || parts.any(|part| part == "rollouts");
    setup::run(if runs_kubelets { Need::Test } else { Need::Bench })?;
    step("Building");
    shell::run(shell::cargo(&["build", "--release", "--bin=bench", "--bin=workload"]).args(HOST_CRATES))?;
    dist::binary(dist::AGENT, Target::HOST)?;
    dist::binary(dist::PLUGIN, Target::HOST)?;
    let folder = shell::target_dir().join("release");
    fs::copy(released::agent(released::Profile::Release)?, folder.join(Artefact::ReleasedAgent.file_name()))?;
    if runs_kubelets {
        fs::copy(dist::image(Target::HOST)?, folder.join(Artefact::Image.file_name()))?;
    }
    run_as_root("release", "bench", arguments)
}

/// Compares the image that is shipped with kube-proxy alone.
pub fn differential(arguments: &[String]) -> anyhow::Result<()> {
    setup::run(Need::Test)?;
    step("Building");
    shell::run(shell::cargo(&["build", "--bin=differential", "--bin=workload"]).args(HOST_CRATES))?;
    fs::copy(dist::image(Target::HOST)?, shell::target_dir().join("debug").join(Artefact::Image.file_name()))?;
    run_as_root("debug", "differential", arguments)
}

/// Tests the arm64 binary that is shipped, with tests that are built for arm64 too.
pub fn arm64() -> anyhow::Result<()> {
    setup::arm64()?;
    step("Building");
    shell::run(shell::cargo(&["build", "--bin=arm64"]).args(HOST_CRATES))?;
    let mut cargo = shell::cargo(&["build", "--package=nodepulse-lab", "--bin=workload", "--test=e2e"]);
    let messages =
        shell::output(cargo.args(Target::Arm64.cargo_flags()).arg("--message-format=json-render-diagnostics"))?;
    let mut executables = messages.split("\"executable\":\"").skip(1).filter_map(|rest| rest.split('"').next());
    let tests = executables.find(|path| path.contains("/e2e-")).context("cargo names no test program")?;

    let folder = shell::target_dir().join(Target::Arm64.triple()).join("debug");
    fs::copy(tests, folder.join("tests"))?;
    fs::copy(dist::binary(dist::AGENT, Target::Arm64)?, folder.join(Artefact::Agent.file_name()))?;
    step("Running the tests under QEMU");
    shell::run(shell::root_command(&variables(&folder))?.arg(shell::target_dir().join("debug/arm64")))
}

/// Runs a program that has been built with a profile. It finds its artefacts beside itself.
fn run_as_root(profile: &str, program: &str, arguments: &[String]) -> anyhow::Result<()> {
    let binaries = shell::target_dir().join(profile);
    step(&format!("Running the {program} as root, in network namespaces of its own"));
    shell::run(shell::root_command(&variables(&binaries))?.arg(binaries.join(program)).args(arguments))
}

/// The environment of a lab whose artefacts are in `binaries`.
pub fn variables(binaries: &Path) -> Vec<(&'static str, OsString)> {
    let mut variables = vec![("LAB_BINARIES", binaries.into()), ("LAB_TOOLS", shell::tools_dir().into())];
    // Most tests spend their time waiting, for a lease to end or a peer to notice something.
    variables.push(("RUST_TEST_THREADS", env::var_os("RUST_TEST_THREADS").unwrap_or_else(|| "5".into())));
    for name in ["GATEWAY_API_CRDS", "LAB_AGENT", "RUST_BACKTRACE"] {
        if let Some(value) = env::var_os(name) {
            variables.push((name, value));
        }
    }
    variables
}

//! The lab's own programs: the demo, the benchmark and the differential test. Built as the user, and run as root.

use std::{env, ffi::OsString, fs, path::Path};

use crate::{
    catalogue::Artefact,
    dist,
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

/// Measures the binary that is shipped.
pub fn bench(arguments: &[String]) -> anyhow::Result<()> {
    setup::run(Need::Bench)?;
    step("Building");
    shell::run(shell::cargo(&["build", "--release", "--bin=bench"]).args(HOST_CRATES))?;
    dist::binary(Target::HOST)?;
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

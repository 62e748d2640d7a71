//! The demo, the tests and the benchmark: built as the user, and run as root.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    dist, other_tree, released,
    setup::{self, Need},
    shell::{self, step},
    target::Target,
};

/// The crates that have tests. Building them together keeps their dependencies' features the same.
const HOST_CRATES: [&str; 4] = ["--locked", "--workspace", "--exclude=nodepulse-ebpf", "--exclude=nodepulse-fuzz"];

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
    fs::copy(dist::image(Target::HOST)?, shell::target_dir().join("debug/image.tar"))?;
    run_as_root("debug", "differential", arguments)
}

pub fn test(arguments: &[String]) -> anyhow::Result<()> {
    setup::run(Need::Test)?;
    let (binaries, debug) = (shell::target_dir().join("lab"), shell::target_dir().join("debug"));
    fs::create_dir_all(&binaries)?;
    for (name, features) in [("nodepulse-next", "nodepulse/next-layout"), ("nodepulse", "")] {
        step(&format!("Building {name}"));
        shell::run(shell::cargo(&["build", "--bin", "nodepulse", "--features", features]).args(HOST_CRATES))?;
        fs::copy(debug.join("nodepulse"), binaries.join(name))?;
    }
    shell::run(shell::cargo(&["build", "--bin", "workload"]).args(HOST_CRATES))?;
    fs::copy(debug.join("workload"), binaries.join("workload"))?;
    // The agent's build script on its own, so that a test can run it without the tools.
    shell::run(
        shell::command("rustc")
            .args(["--edition=2024", "agent/build/main.rs", "-o"])
            .arg(binaries.join("build-script")),
    )?;
    released::provide(&binaries)?;
    install_from_git(&binaries)?;
    fs::copy(dist::image(Target::HOST)?, binaries.join("image.tar"))?;
    fs::write(binaries.join("tarball"), dist::tarball(Target::HOST)?.as_os_str().as_encoded_bytes())?;

    step("Running the tests, as root");
    let runner = format!("target.'cfg(all())'.runner={:?}", shell::as_root(&variables(&binaries))?);
    shell::run(
        shell::cargo(&["test", "--no-fail-fast", "--config", &runner]).args(HOST_CRATES).arg("--").args(arguments),
    )
}

fn run_as_root(folder: &str, program: &str, arguments: &[String]) -> anyhow::Result<()> {
    let binaries = shell::target_dir().join(folder);
    step(&format!("Running the {program} as root, in network namespaces of its own"));
    shell::run(shell::root_command(&variables(&binaries))?.arg(binaries.join(program)).args(arguments))
}

/// What the lab is told.
fn variables(binaries: &Path) -> Vec<(&'static str, OsString)> {
    let mut variables = vec![("LAB_BINARIES", binaries.into()), ("LAB_TOOLS", shell::tools_dir().into())];
    // Most tests spend their time waiting, for a lease to end or a peer to notice something.
    variables.push(("RUST_TEST_THREADS", env::var_os("RUST_TEST_THREADS").unwrap_or_else(|| "5".into())));
    variables.extend(
        ["GATEWAY_API_CRDS", "LAB_AGENT", "RUST_BACKTRACE"]
            .into_iter()
            .filter_map(|name| Some((name, env::var_os(name)?))),
    );
    variables
}

/// Installs the working tree as a user would install a release: from a Git repository, outside the checkout.
fn install_from_git(binaries: &Path) -> anyhow::Result<()> {
    step("Installing nodepulse with `cargo install --git`, for the test of that binary");
    let repository: PathBuf = binaries.join("source.git");
    let _ = fs::remove_dir_all(&repository);
    // With a fixed author and date, the same files make the same commit, and cargo need not build it again.
    let git = |arguments: &[&str]| {
        let mut git = shell::command("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", shell::workspace()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            let identity = [("NAME", "xtask"), ("EMAIL", "xtask@localhost"), ("DATE", "2000-01-01T00:00:00Z")];
            git.envs(identity.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        shell::run(git.args(arguments))
    };
    git(&["init", "--quiet", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=The working tree"])?;

    let url = format!("file://{}", repository.display());
    // The tarball's test has the optimised build.
    let mut install = shell::cargo(&["install", "--locked", "--debug", "--git", &url, "nodepulse", "--root"]);
    install.arg(binaries.join("installed")).arg("--target-dir").arg(other_tree::target_dir()?);
    shell::run(install.env("CARGO_INCREMENTAL", "0").current_dir(env::temp_dir()))
}

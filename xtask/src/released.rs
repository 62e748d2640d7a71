//! The last release: the agent and chart that the tests upgrade from and roll back to, and its fuzz targets.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::ensure;

use crate::{
    other_tree,
    shell::{self, step},
};

const COMMIT: &str = "f3c760716046128f54606f148cdcb845557ec156";

#[derive(Clone, Copy)]
pub enum Profile {
    /// For the tests. It is quick to build.
    Debug,
    /// For the benchmark.
    Release,
}

impl Profile {
    /// Its folder in a target directory.
    fn folder(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Release => "release",
        }
    }
}

/// The path of the release's agent. Every checkout shares it, so it is built once on a machine.
pub fn agent(profile: Profile) -> anyhow::Result<PathBuf> {
    let folder = shell::tools_dir().join("released");
    let agent = folder.join(format!("nodepulse-{COMMIT}-{}", profile.folder()));
    if !agent.exists() {
        step(&format!("Building the released nodepulse, once, into {}", folder.display()));
        fs::create_dir_all(&folder)?;
        let scratch = folder.join(format!("building-{}", std::process::id()));
        let built = build_agent(profile, &scratch, &agent);
        let _ = fs::remove_dir_all(&scratch);
        built?;
    }
    Ok(agent)
}

/// Builds the release's agent in `scratch`, and moves it to `agent`.
fn build_agent(profile: Profile, scratch: &Path, agent: &Path) -> anyhow::Result<()> {
    extract(&[], scratch)?;
    let (target, name) = match profile {
        Profile::Debug => (other_tree::target_dir()?, "dev"),
        Profile::Release => (scratch.join("target"), "release"),
    };
    let mut cargo = shell::cargo(&["build", "--locked", "--package=nodepulse", "--bin=nodepulse", "--target-dir"]);
    shell::run(cargo.arg(&target).args(["--profile", name]).env("CARGO_INCREMENTAL", "0").current_dir(scratch))?;
    // A rename is one step, so another checkout never finds half a file.
    let copy = scratch.join("nodepulse");
    fs::copy(target.join(profile.folder()).join("nodepulse"), &copy)?;
    Ok(fs::rename(copy, agent)?)
}

/// The path of the release's Helm chart.
pub fn chart() -> anyhow::Result<PathBuf> {
    const CHART: &str = "deploy/helm/nodepulse";
    let tree = shell::target_dir().join("released-chart");
    extract(&[CHART], &tree)?;
    Ok(tree.join(CHART))
}

/// Compiles the release's fuzz targets against the checkout's crates, whose public items they must still find.
pub fn check_fuzz_targets() -> anyhow::Result<()> {
    let tree = shell::target_dir().join("released-fuzz");
    extract(&["fuzz/src"], &tree)?;
    // One of the targets includes a module of that crate's tests by its path.
    symlink(shell::workspace().join("agent-common"), tree.join("agent-common"))?;
    let package = tree.join("fuzz");
    fs::write(package.join("Cargo.toml"), fuzz_manifest())?;
    // With the checkout's versions and target directory, the dependencies that clippy has checked are used again.
    fs::copy(shell::workspace().join("Cargo.lock"), package.join("Cargo.lock"))?;
    let mut cargo = shell::cargo(&["check", "--bins", "--target-dir"]);
    shell::run(cargo.arg(shell::target_dir()).current_dir(package))
}

/// A package of its own for the release's fuzz targets. Its profile is the workspace's, so that they share builds.
fn fuzz_manifest() -> String {
    let agent = shell::workspace().join("agent");
    let common = shell::workspace().join("agent-common");
    format!(
        r#"[workspace]

[package]
name = "nodepulse-released-fuzz"
edition = "2024"

[dependencies]
bytemuck = "1"
futures-util = {{ version = "0.3", default-features = false, features = ["std"] }}
libfuzzer-sys = {{ version = "0.4", default-features = false }}
nodepulse = {{ path = {agent:?} }}
nodepulse-common = {{ path = {common:?} }}

[lints.rust]
deprecated = "allow"

[profile.dev]
debug = "line-tables-only"

[profile.dev.package."*"]
debug = false
"#
    )
}

/// Fills a folder with these paths of the release, or with all of it if there are none. Each file gets the commit's
/// time, so cargo takes it for unchanged from one run to the next.
fn extract(paths: &[&str], folder: &Path) -> anyhow::Result<()> {
    let found = shell::command("git").args(["cat-file", "-e", COMMIT]).output()?;
    ensure!(
        found.status.success(),
        "the last release is commit {COMMIT}, and git does not find it. In a shallow clone, run \
         `git fetch --unshallow`.\n{}",
        String::from_utf8_lossy(&found.stderr)
    );
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder)?;
    let archive = folder.join("source.tar");
    shell::run(shell::command("git").args(["archive", "--output"]).arg(&archive).arg(COMMIT).args(paths))?;
    shell::run(shell::command("tar").arg("-xf").arg(&archive).current_dir(folder))
}

//! The last release's agent and chart, which the tests upgrade from and roll back to.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::ensure;

use crate::{
    other_tree,
    shell::{self, step},
};

const COMMIT: &str = "f3c760716046128f54606f148cdcb845557ec156";

/// Puts the agent in `binaries` as `nodepulse-released`, and the chart as `chart-released`.
pub fn provide(binaries: &Path) -> anyhow::Result<()> {
    let (cached, chart) = (cached()?, binaries.join("chart-released"));
    fs::copy(cached.join("nodepulse"), binaries.join("nodepulse-released"))?;
    let _ = fs::remove_dir_all(&chart);
    shell::run(shell::command("cp").arg("-R").args([cached.join("chart"), chart]))
}

/// A folder that holds `nodepulse` and `chart`. Every checkout shares it, so the release is built once on a machine.
fn cached() -> anyhow::Result<PathBuf> {
    let cached = shell::tools_dir().join("released").join(COMMIT);
    if cached.exists() {
        return Ok(cached);
    }
    let found = shell::command("git").args(["cat-file", "-e", COMMIT]).output()?;
    ensure!(
        found.status.success(),
        "the upgrade tests need commit {COMMIT}, and git does not find it. In a shallow clone, run \
         `git fetch --unshallow`.\n{}",
        String::from_utf8_lossy(&found.stderr)
    );
    step(&format!("Building the released nodepulse, once, into {}", cached.display()));
    let scratch = cached.with_extension(std::process::id().to_string());
    let built = build(&scratch).and_then(|results| Ok(fs::rename(results, &cached)?));
    let _ = fs::remove_dir_all(&scratch);
    // Another checkout may have finished the same build first.
    if cached.exists() { Ok(cached) } else { built.map(|()| cached) }
}

/// Builds in `scratch`, and gives the folder there that holds the results.
fn build(scratch: &Path) -> anyhow::Result<PathBuf> {
    let [archive, source, results] = ["source.tar", "source", "results"].map(|name| scratch.join(name));
    let target = other_tree::target_dir()?;
    fs::create_dir_all(&source)?;
    fs::create_dir_all(&results)?;
    shell::run(shell::command("git").args(["archive", COMMIT, "--output"]).arg(&archive))?;
    shell::run(shell::command("tar").arg("-xf").arg(&archive).current_dir(&source))?;
    let mut cargo = shell::cargo(&["build", "--locked", "--package=nodepulse", "--bin=nodepulse", "--target-dir"]);
    shell::run(cargo.arg(&target).env("CARGO_INCREMENTAL", "0").current_dir(&source))?;
    fs::copy(target.join("debug/nodepulse"), results.join("nodepulse"))?;
    fs::rename(source.join("deploy/helm/nodepulse"), results.join("chart"))?;
    Ok(results)
}

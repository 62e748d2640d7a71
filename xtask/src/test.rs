//! `cargo xtask test`: builds what the chosen tests need, and runs them as root.

use std::env;

use anyhow::ensure;

use crate::{
    artefacts,
    catalogue::{self, Artefact},
    lab,
    setup::{self, Need},
    shell::{self, HOST_CRATES, step},
};

/// Runs the tests that `arguments`, which are those of Rust's test harness, choose.
pub fn run(arguments: &[String]) -> anyhow::Result<()> {
    setup::run(Need::Test)?;
    step("Building the tests");
    shell::run(shell::cargo(&["build", "--tests"]).args(HOST_CRATES))?;
    let chosen = list(arguments)?;
    ensure!(!chosen.is_empty(), "no test matches `{}`", arguments.join(" "));
    let is_filtered = chosen != list(&[])?;

    let folder = artefacts::Folder::create()?;
    let is_needed = |artefact: Artefact| !is_filtered || chosen.iter().any(|test| artefact.is_needed_by(test));
    folder.fill(is_needed)?;

    let mut variables = lab::variables(folder.path());
    let runs_kubelets = chosen.iter().any(|test| catalogue::runs_kubelets(test));
    if runs_kubelets && !is_needed(Artefact::Image) && env::var_os("LAB_AGENT").is_none() {
        step("The kubelets get an image of the debug build; LAB_AGENT may name another binary");
        variables.push(("LAB_AGENT", folder.path().join(Artefact::Agent.file_name()).into()));
    }

    step("Running the tests, as root");
    let runner = format!("target.'cfg(all())'.runner={:?}", shell::as_root(&variables)?);
    let mut cargo = shell::cargo(&["test", "--no-fail-fast", "--config", &runner]);
    if is_filtered {
        // Leaves out the documentation's examples, which take rustdoc seconds to find.
        cargo.arg("--tests");
    }
    shell::run(cargo.args(HOST_CRATES).arg("--").args(arguments))
}

/// The full names of the tests that `arguments` choose.
fn list(arguments: &[String]) -> anyhow::Result<Vec<String>> {
    let mut cargo = shell::cargo(&["test", "--tests"]);
    let output = cargo.args(HOST_CRATES).args(["--", "--list"]).args(arguments).output()?;
    ensure!(output.status.success(), "cannot list the tests:\n{}", String::from_utf8_lossy(&output.stderr));
    let listing = String::from_utf8_lossy(&output.stdout);
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

//! `cargo xtask lint`: every check that runs none of the project's code.

use anyhow::bail;

use crate::{
    released,
    setup::{self, Need},
    shell::{self, step},
    toolchain,
};

pub fn run() -> anyhow::Result<()> {
    setup::run(Need::Build)?;
    setup::component("fmt", "rustfmt")?;
    setup::component("clippy", "clippy")?;
    const DENY: [&str; 3] = ["--", "-D", "warnings"];

    setup::only(&["shellcheck", "actionlint", "ruff", "mypy", "git"])?;
    step("shellcheck and actionlint");
    shell::run(shell::command("shellcheck").args([
        ".ci/run",
        "examples/keepalived-check.sh",
        "tests/src/kubernetes/node.sh",
    ]))?;
    shell::run(shell::command("actionlint").arg(".github/workflows/ci.yaml"))?;
    step("ruff and mypy");
    const SCRIPTS: [&str; 3] = ["xtask/src/setup/conda_install.py", "tests/src/shop.py", "tests/src/grpc_shop.py"];
    shell::run(shell::command("ruff").args(["check", "--no-cache"]).args(SCRIPTS))?;
    shell::run(shell::command("ruff").args(["format", "--check", "--no-cache", "--line-length=120"]).args(SCRIPTS))?;
    shell::run(shell::command("mypy").args(["--strict", "--cache-dir=/dev/null"]).args(SCRIPTS))?;
    step("rustfmt");
    shell::run(&mut shell::cargo(&["fmt", "--all", "--check"]))?;
    step("clippy");
    shell::run(
        shell::cargo(&["clippy", "--all-targets", "--locked", "--workspace", "--exclude=nodepulse-ebpf"]).args(DENY),
    )?;
    step("the kubectl plugin's dependencies");
    let tree = ["tree", "--locked", "--edges=normal", "--prefix=none", "--package=kubectl-nodepulse"];
    let tree = shell::output(&mut shell::cargo(&tree))?;
    let mut crates = tree.lines().filter_map(|line| line.split(' ').next());
    if let Some(name) = crates.find(|name| ["nodepulse", "aya", "nix", "netlink-sys"].contains(name)) {
        bail!("the plugin must build on any platform, and {name} does not");
    }
    step("the last release's fuzz targets, against today's crates");
    released::check_fuzz_targets()?;
    step("clippy, for the kernel programs");
    shell::run(
        toolchain::cargo("clippy", &shell::workspace(), &shell::target_dir().join("ebpf"))
            .args(["--bins", "--examples"])
            .args(DENY),
    )
}

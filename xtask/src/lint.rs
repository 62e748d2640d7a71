use crate::{
    setup::{self, Need},
    shell::{self, step},
    toolchain,
};

pub fn run() -> anyhow::Result<()> {
    setup::run(Need::Build)?;
    setup::component("fmt", "rustfmt")?;
    setup::component("clippy", "clippy")?;
    const DENY: [&str; 3] = ["--", "-D", "warnings"];

    step("rustfmt");
    shell::run(&mut shell::cargo(&["fmt", "--all", "--check"]))?;
    step("clippy");
    shell::run(shell::cargo(&["clippy", "--all-targets"]).args(crate::lab::HOST_CRATES).args(DENY))?;
    step("clippy, for the kernel programs");
    shell::run(
        toolchain::cargo("clippy", &shell::workspace(), &shell::target_dir().join("ebpf"))
            .args(["--bins", "--examples"])
            .args(DENY),
    )
}

//! Builds the TC and XDP programs that stand for another vendor's in the lab.

#[path = "../agent-ebpf/toolchain.rs"]
#[expect(dead_code, reason = "the agent's build script checks for the tools")]
mod toolchain;

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../agent-ebpf/examples");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    // The same folder as the agent's build script uses.
    let target_dir = out.join("../../nodepulse-bpf");
    if !toolchain::cargo("build", &workspace, &target_dir).args(["--example", "bystander"]).status()?.success() {
        Err("the bystander programs did not build: run `cargo xtask setup`")?;
    }
    fs::copy(target_dir.join(toolchain::target()).join("ebpf/examples/bystander"), out.join("bystander"))?;
    Ok(())
}

//! Builds the kernel programs, which the agent embeds.

#[path = "../../agent-ebpf/toolchain.rs"]
mod toolchain;

use std::{env, error::Error, fs, path::PathBuf};

/// The binaries of `agent-ebpf`.
const OBJECTS: &[&str] = &["responder", "tap", "meter"];
const SETUP: &str = "Run `cargo xtask setup` in a checkout of nodepulse";

fn main() {
    if let Err(error) = build() {
        println!("cargo::error={error}");
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    for input in ["../agent-ebpf", "../agent-common", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    if !toolchain::has_linker() {
        let version = toolchain::LINKER_VERSION;
        let message =
            format!("bpf-linker is not on PATH, or does not start. {SETUP}, which installs bpf-linker {version}.");
        return Err(message.into());
    }
    if !toolchain::has_rust_src() {
        return Err(format!("the rust-src component is missing. {SETUP}, or `rustup component add rust-src`.").into());
    }

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let workspace = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    // OUT_DIR is PROFILE/build/PACKAGE-HASH/out. A target directory in PROFILE/build is shared by all builds of this
    // package, so `core` is compiled once. Each layout version has its own, since their objects have the same names.
    let next_layout = env::var_os("CARGO_FEATURE_NEXT_LAYOUT").is_some();
    let target_dir = out.join("../..").join(if next_layout { "nodepulse-bpf-next" } else { "nodepulse-bpf" });
    let mut cargo = toolchain::cargo("build", &workspace, &target_dir);
    if next_layout {
        cargo.args(["--features", "next-layout"]);
    }
    if !cargo.arg("--bins").status()?.success() {
        return Err("the kernel programs did not build. If bpf-linker failed, it may not match rustc's LLVM: \
             `cargo xtask setup` installs one that does."
            .into());
    }
    for object in OBJECTS {
        fs::copy(target_dir.join(toolchain::target()).join("ebpf").join(object), out.join(object))?;
    }
    Ok(())
}

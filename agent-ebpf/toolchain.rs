//! How cargo is run for the BPF target. The agent's build script and xtask both include this file.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// The newest `bpf-linker` known to work.
pub const LINKER_VERSION: &str = "0.13.0";

pub fn target() -> &'static str {
    match env::var("CARGO_CFG_TARGET_ENDIAN").as_deref() {
        Ok("big") => "bpfeb-unknown-none",
        _ => "bpfel-unknown-none",
    }
}

/// `cargo SUBCOMMAND` for the kernel programs, on the stable toolchain in use.
pub fn cargo(subcommand: &str, workspace: &Path, target_dir: &Path) -> Command {
    let arch = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_else(|_| env::consts::ARCH.into());
    let flags = [
        &format!("--cfg=bpf_target_arch=\"{arch}\""),
        "-Clink-arg=--btf",
        // By default the linker turns each fill of memory, however short, into a loop over its bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
    ];
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(workspace)
        .args([subcommand, "--locked", "--package", "nodepulse-ebpf", "--profile", "ebpf"])
        .args(["--target", target(), "-Z", "build-std=core", "--target-dir"])
        .arg(target_dir)
        // No `core` is shipped for BPF, and building it is an unstable feature.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Under `cargo clippy` this is the linter, which the outer run has no use for here.
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo
}

/// What `rustc` prints for these arguments.
pub fn rustc(arguments: &[&str]) -> String {
    let output = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into())).args(arguments).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).trim().into()).unwrap_or_default()
}

pub fn sysroot() -> PathBuf {
    rustc(&["--print", "sysroot"]).into()
}

pub fn has_rust_src() -> bool {
    sysroot().join("lib/rustlib/src/rust/library/core").is_dir()
}

pub fn has_linker() -> bool {
    Command::new("bpf-linker").arg("--version").output().is_ok_and(|output| output.status.success())
}

//! What a user is told who builds the agent without its tools.

use std::{fs, os::unix::fs::symlink, process::Command};

use tempfile::TempDir;

use crate::tools::{checkout, run, tool};

#[test]
fn a_build_that_lacks_a_tool_says_which_and_how_to_get_it() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let script = folder.path().join("build-script");
    run(Command::new("rustc")
        .current_dir(checkout())
        .args(["--edition=2024", "agent/build/main.rs", "-o"])
        .arg(&script));
    let path = folder.path().join("bin");
    fs::create_dir(&path).unwrap();
    let build_error = || {
        let output = Command::new(&script).env_clear().env("PATH", &path).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        printed.lines().find_map(|line| line.strip_prefix("cargo::error=")).expect("an error").to_owned()
    };

    let error = build_error();
    assert!(error.starts_with("bpf-linker is not on PATH") && error.contains("cargo xtask setup"), "{error}");

    symlink(tool("bpf-linker"), path.join("bpf-linker")).unwrap();
    let error = build_error();
    assert!(
        error.starts_with("the rust-src component is missing") && error.contains("rustup component add"),
        "{error}"
    );
}

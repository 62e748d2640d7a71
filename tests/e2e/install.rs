//! Building and installing, as a user does.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{Lab, binary, tool};

use crate::{ALONE, PORT, web_node};

#[test]
fn the_binary_from_cargo_install_answers_from_the_kernel() {
    let (lab, node) = web_node();
    let elsewhere = lab.folder("bin").join("nodepulse");
    fs::copy(binary("installed/bin/nodepulse"), &elsewhere).unwrap();
    let agent = node.start_build(&elsewhere, None, &format!("{} {ALONE}", node.manifests_flag())).ready();
    agent.freeze();
    assert_eq!(lab.lb.probe(node.v4(PORT)), Ok((200, 2)));
    assert_eq!(node.count(Hook::Tc, Outcome::Healthy), 1);
}

#[test]
fn a_build_that_lacks_a_tool_says_which_and_how_to_get_it() {
    let lab = Lab::new();
    let (script, path) = (binary("build-script"), lab.folder("path"));
    let complaint = || {
        let output = Command::new(&script).env_clear().env("PATH", &path).output().unwrap();
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .find_map(|line| line.strip_prefix("cargo::error=").map(String::from))
            .unwrap()
    };
    assert!(complaint().starts_with("bpf-linker is not on PATH") && complaint().contains("cargo xtask setup"));
    symlink(tool("bpf-linker"), path.join("bpf-linker")).unwrap();
    assert!(
        complaint().starts_with("the rust-src component is missing") && complaint().contains("rustup component add")
    );
}

#[test]
fn the_demo_shows_the_answer_and_the_weight_change() {
    let output = Command::new(Path::new(env!("CARGO_BIN_EXE_demo"))).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let weights: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("X-Load-Balancing-Endpoint-Weight: ")).collect();
    assert_eq!(weights, ["2", "2", "1", "0"]);
}

//! Installing the agent and trying the demo, as a user does.

use std::{fs, process::Command};

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::Artefact;

use crate::{PORT, WITHOUT_PROXY, web_node};

#[test]
fn the_binary_from_cargo_install_answers_from_the_kernel() {
    let (lab, node) = web_node();
    let elsewhere = lab.program("nodepulse", fs::read(Artefact::InstalledAgent.path()).unwrap());
    let agent = node.start_build(&elsewhere, None, &format!("{} {WITHOUT_PROXY}", node.manifests_flag())).ready();
    agent.freeze();
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    assert_eq!(node.count(Hook::Tc, Outcome::Healthy), 1);
}

#[test]
fn the_demo_shows_the_answer_and_the_weight_change() {
    let output = Command::new(env!("CARGO_BIN_EXE_demo")).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let weights: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("X-Load-Balancing-Endpoint-Weight: ")).collect();
    assert_eq!(weights, ["2", "2", "1", "0"]);
}

//! Programs that somebody else removes or displaces are put back.

use std::fs;

use aya::programs::{
    LinkOrder, TcAttachType,
    links::{FdLink, PinnedLink},
    tc::{self, NlOptions, TcAttachOptions, TcHandle},
};
use nix::sys::signal::Signal;
use nodepulse::kernel::{PinDir, Programs};
use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    ForeignPrograms, HealthChecker, Node,
    client::{CLOUD, GET, VERBOSE},
    eventually,
};

use crate::{PORT, REFUSED, WITHOUT_PROXY, web_node};

fn await_answer(node: &Node) {
    eventually("a health check is answered", Ok((200, 2)), || node.lb.health_check(node.v4(PORT)));
}

/// The names in each folder of the pin directory.
fn pins(node: &Node) -> Vec<String> {
    let entries = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all: Vec<_> =
        entries(node.pin_dir.clone()).flat_map(entries).map(|pin| pin.display().to_string()).collect();
    all.sort();
    all
}

fn pinned_link(node: &Node, kind: &str) -> FdLink {
    let path = pins(node).into_iter().find(|pin| pin.contains(&format!("links/{kind}-"))).unwrap();
    PinnedLink::from_pin(path).unwrap().into()
}

/// Puts a program that ends the chain before all others, for as long as the result lives.
fn push_in_front(node: &Node) -> ForeignPrograms {
    let mut foreign = ForeignPrograms::load(&node.host);
    let first = TcAttachOptions::TcxOrder(LinkOrder::first());
    node.host.run(|| foreign.tc().attach_with_options("eth0", TcAttachType::Ingress, first)).unwrap();
    foreign
}

fn at_priority_1(handle: u16) -> TcAttachOptions {
    TcAttachOptions::Netlink(NlOptions { priority: 1, handle: TcHandle::new(0, handle), classid: None })
}

#[test]
fn pins_that_are_removed_come_back_and_fail_no_health_check() {
    let (lab, node) = web_node();
    let flags = format!("{WITHOUT_PROXY} --datapath xdp");
    let mut agent = node.agent(&flags);
    let all = pins(&node);
    let checkers = [GET, VERBOSE].map(|request| HealthChecker::start(&lab.lb, node.v4(PORT), &[request]));
    for part in ["links/tc-", "links/xdp-", "v1/np_lease"] {
        fs::remove_file(all.iter().find(|pin| pin.contains(part)).unwrap()).unwrap();
        eventually(part, all.clone(), || pins(&node));
    }
    for folder in [node.pin_dir.join("links"), node.pin_dir.join("shared"), node.pin_dir.clone()] {
        // A running agent could put a pin back before the folder is empty.
        agent.freeze();
        fs::remove_dir_all(&folder).unwrap();
        agent.signal(Signal::SIGCONT);
        eventually("the folder is back", all.clone(), || pins(&node));
    }
    assert_eq!(checkers.map(HealthChecker::finish), [["200 weight 2"]; 2]);
    assert!(PinDir::lock(&node.pin_dir).unwrap().is_none(), "the new directory is locked");

    agent.kill();
    let before = node.count(Hook::Xdp, Outcome::Healthy);
    assert_eq!(lab.lb.send(node.v4(PORT), &[CLOUD]).unwrap().status, 200);
    assert!(node.count(Hook::Xdp, Outcome::Healthy) > before, "the pins are those of the programs that run");
    node.cli_text("cleanup");
    eventually("nothing is left", REFUSED, || lab.lb.health_check(node.v4(PORT)));
}

#[test]
fn an_agent_leaves_when_another_has_taken_its_removed_pin_directory() {
    let (_lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    agent.freeze();
    fs::remove_dir_all(&node.pin_dir).unwrap();
    let _successor = node.agent(&format!("{WITHOUT_PROXY} --admin-addr 127.0.0.1:10291"));
    agent.signal(Signal::SIGCONT);
    assert!(agent.await_failure().contains("another agent has taken it"));
    await_answer(&node);
}

#[test]
fn links_that_are_given_another_program_are_taken_back() {
    let (lab, node) = web_node();
    let _agent = node.agent(&format!("{WITHOUT_PROXY} --datapath xdp"));
    let mut foreign = ForeignPrograms::load(&node.host);
    let id = foreign.tc().attach_to_link(pinned_link(&node, "tc").try_into().unwrap()).unwrap();
    drop(foreign.tc().take_link(id).unwrap());
    let id = foreign.xdp().attach_to_link(pinned_link(&node, "xdp").try_into().unwrap()).unwrap();
    drop(foreign.xdp().take_link(id).unwrap());

    let before = node.count(Hook::Xdp, Outcome::Healthy);
    eventually("XDP answers", true, || {
        lab.lb.send(node.v4(PORT), &[CLOUD]).is_ok() && node.count(Hook::Xdp, Outcome::Healthy) > before
    });
    let theirs = foreign.tc().info().unwrap().id();
    eventually("TC is ours", true, || pinned_link(&node, "tc").info().unwrap().program_id() != theirs);
}

#[test]
fn a_program_that_is_put_in_front_is_overtaken_but_not_for_ever() {
    let (_lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    let mut foreign = push_in_front(&node);
    await_answer(&node);
    assert!(foreign.packets_seen_during(|| assert_eq!(node.lb.health_check(node.v4(9)), REFUSED)) > 0, "it still runs");

    let mut parity = Vec::new();
    eventually("the agent stops moving, and says why", true, || {
        if node.lb.health_check(node.v4(PORT)).is_ok() {
            parity.push(push_in_front(&node));
        }
        agent.readiness().contains("another program keeps taking the first place on eth0")
    });
    drop(parity);
    let _agent = agent.ready();
    await_answer(&node);
}

#[test]
fn programs_behind_ours_change_nothing() {
    let (_lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    let link = || pinned_link(&node, "tc").info().unwrap().id();
    let before = (link(), agent.log().matches("attached").count());
    let _neighbour = ForeignPrograms::on_tc(&node.host);
    // Once this pin is back, the agent has looked at the chain too.
    let pin = node.pin_dir.join("v1/np_lease");
    fs::remove_file(&pin).unwrap();
    eventually("the agent has looked", true, || pin.exists());
    assert_eq!((link(), agent.log().matches("attached").count()), before);
}

#[test]
fn an_earlier_agents_filter_gives_way_to_tcx_and_fails_no_health_check() {
    let (lab, node) = web_node();
    let flags = format!("{WITHOUT_PROXY} --lease 5m");
    node.agent(&flags).kill();
    // Puts a TC filter in place of the link, as an agent leaves it that takes the kernel for too old for TCX.
    let link = pins(&node).into_iter().find(|pin| pin.contains("links/tc-")).unwrap();
    node.host.run(|| {
        let mut programs = Programs::load(&PinDir::lock(&node.pin_dir).unwrap().unwrap()).unwrap();
        let program = programs.tc().unwrap();
        tc::qdisc_add_clsact("eth0").unwrap();
        let id = program.attach_with_options("eth0", TcAttachType::Ingress, at_priority_1(0x6e70)).unwrap();
        std::mem::forget(program.take_link(id).unwrap());
    });
    fs::create_dir(link.replace("links/tc-", "links/filter-")).unwrap();
    fs::remove_file(&link).unwrap();

    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    let _agent = node.agent(&flags);
    assert_eq!(checker.finish(), ["200 weight 2"]);
    assert_eq!(node.host.sh("tc filter show dev eth0 ingress"), "");
    assert_eq!(pins(&node).into_iter().filter(|pin| pin.contains("links/")).collect::<Vec<_>>(), [link]);
}

#[test]
#[ignore = "needs a kernel without TCX: `old_kernels` runs it in a guest"]
fn a_filter_that_is_deleted_or_displaced_is_put_back() {
    let (_lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    for command in ["tc filter del dev eth0 ingress", "tc qdisc del dev eth0 clsact"] {
        node.host.sh(command);
        await_answer(&node);
    }
    assert_eq!(agent.metric("hook_repairs_total", &[]), 2.0);

    // The other program takes the priority and the handle that Cilium uses.
    let mut foreign = ForeignPrograms::load(&node.host);
    node.host.run(|| foreign.tc().attach_with_options("eth0", TcAttachType::Ingress, at_priority_1(1))).unwrap();
    await_answer(&node);
    assert!(foreign.packets_seen_during(|| assert_eq!(node.lb.health_check(node.v4(9)), REFUSED)) > 0, "it still runs");
    eventually("one filter is ours", 1, || {
        node.host.sh("tc filter show dev eth0 ingress").lines().filter(|line| line.contains("nodepulse_tc")).count()
    });
}

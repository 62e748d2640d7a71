//! Other traffic, and other programs, are never harmed.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
};

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{ForeignPrograms, Host, Node, client, eventually, objects::*};

use crate::{PORT, REFUSED, WITHOUT_PROXY, web, web_node};

/// Both ends of a new connection, and where the server saw it come from.
fn connect(client: &Host, server: &Host, to: SocketAddr) -> (TcpStream, TcpStream, SocketAddr) {
    let listener = server.run(|| TcpListener::bind(to)).unwrap();
    let near = client.run(|| client::connect(to)).unwrap();
    let (far, from) = listener.accept().unwrap();
    (near, far, from)
}

/// Sends 4 MiB each way, and checks every byte.
fn assert_carries_data(near: TcpStream, mut far: TcpStream) {
    let mut data = vec![0; 4 << 20];
    fastrand::Rng::with_seed(5).fill(&mut data);
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut far.try_clone().unwrap(), &mut far).unwrap());
        scope.spawn(|| (&near).write_all(&data).and_then(|()| near.shutdown(Shutdown::Write)).unwrap());
        let mut echoed = Vec::new();
        (&near).read_to_end(&mut echoed).unwrap();
        assert!(echoed == data);
    });
}

#[test]
fn a_pods_connection_masqueraded_onto_a_health_port_is_untouched() {
    for (datapath, hook) in [("tc", Hook::Tc), ("xdp", Hook::Xdp)] {
        let (lab, node) = web_node();
        let pod = node.pod();
        let rule = format!("oifname eth0 meta l4proto tcp masquerade to :{PORT}");
        node.host
            .nft(&format!("table ip nat {{ chain out {{ type nat hook postrouting priority srcnat; {rule}; }}; }}"));
        let _agent = node.agent(&format!("{WITHOUT_PROXY} --datapath {datapath}"));

        let (near, far, from) = connect(&pod.host, &lab.lb, node.lb_v4(8080));
        assert_eq!(from, node.v4(PORT));
        assert_carries_data(near, far);
        assert!(node.count(hook, Outcome::NotOurs) > 50, "the replies came past the responder");
        assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    }
}

#[test]
fn traffic_forwarded_to_a_pod_on_the_same_port_number_is_untouched() {
    let (lab, node) = web_node();
    let pod = node.pod();
    let _agent = node.agent(&format!("{WITHOUT_PROXY} --datapath xdp"));
    for ip in [pod.v4, pod.v6] {
        let (near, far, _) = connect(&lab.lb, &pod.host, SocketAddr::new(ip, PORT));
        assert_carries_data(near, far);
    }
    assert!(node.count(Hook::Xdp, Outcome::OtherAddress) >= 2, "both SYNs came past the responder");
    assert_eq!(node.count(Hook::Xdp, Outcome::SynAck), 0);
}

#[test]
fn a_connection_that_the_stack_had_before_we_attached_carries_on() {
    let (lab, node) = web_node();
    let (near, far, _) = connect(&lab.lb, &node.host, node.v4(PORT));
    let _agent = node.agent(WITHOUT_PROXY);
    assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    assert_carries_data(near, far);
}

#[test]
fn a_health_port_that_is_also_a_node_port_is_not_captured() {
    let (lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    let rival = service("rival", PORT + 1).with("spec.ports.0.nodePort", PORT);
    node.set_manifests(&[web(2).as_slice(), &[rival]].concat());
    eventually("the port is let go", REFUSED, || lab.lb.health_check(node.v4(PORT)));
    agent.await_log("health port 30000 is not answered: it is also a nodePort of default/rival");

    node.set_manifests(&web(2));
    eventually("the port is taken again", Ok((200, 2)), || lab.lb.health_check(node.v4(PORT)));
}

/// Checks that the responder still answers health checks, and that the other program still sees the other packets.
fn assert_both_work(node: &Node, foreign: &mut ForeignPrograms) {
    assert_eq!(node.lb.health_check(node.v4(PORT)), Ok((200, 2)));
    assert!(foreign.packets_seen_during(|| assert_eq!(node.lb.health_check(node.v4(9)), REFUSED)) > 0);
}

#[test]
fn another_tc_program_works_whether_it_came_before_or_after() {
    for before in [true, false] {
        let (_lab, node) = web_node();
        let early = before.then(|| ForeignPrograms::on_tc(&node.host));
        let agent = node.agent(WITHOUT_PROXY);
        let mut foreign = early.unwrap_or_else(|| ForeignPrograms::on_tc(&node.host));
        assert_both_work(&node, &mut foreign);

        drop(agent);
        node.cli_text("cleanup");
        eventually("ours is gone", REFUSED, || node.lb.health_check(node.v4(PORT)));
        assert!(
            foreign.packets_seen_during(|| assert_eq!(node.lb.health_check(node.v4(9)), REFUSED)) > 0,
            "theirs is not"
        );
    }
}

#[test]
fn an_xdp_program_that_was_there_first_stays() {
    let (_lab, node) = web_node();
    let mut foreign = ForeignPrograms::on_xdp(&node.host);
    let refusal =
        node.start_agent(&format!("{} {WITHOUT_PROXY} --datapath xdp", node.manifests_flag())).await_failure();
    assert!(refusal.contains("another XDP program is attached") && refusal.contains("--datapath tc"), "{refusal}");
    let _agent = node.agent(WITHOUT_PROXY);
    assert_both_work(&node, &mut foreign);
}

//! An answered connection is recognised until its peer has closed it, whatever else arrives meanwhile.

use std::io::{Read, Write};

use nix::sys::signal::Signal;
use nodepulse_common::{layout::RECENT_COOKIES, outcome::Outcome, slot::SLOTS};
use nodepulse_lab::{
    Artefact,
    client::{self, GET},
    eventually,
    rig::{Rig, Segment},
};

use crate::{PORT, WITHOUT_PROXY, web_node};

/// Gets a health check from a new port answered, and gives the FIN that would close it.
fn answer_one(rig: &mut Rig) -> Segment {
    let request = rig.connect().then("PA", GET);
    Segment { ack: rig.reply(&request).end(), ..request.then("FA", b"") }
}

#[track_caller]
fn assert_acknowledged(rig: &mut Rig, fin: &Segment) {
    let reply = rig.reply(fin);
    assert_eq!((reply.flags.as_str(), reply.seq, reply.ack), ("A", fin.ack, fin.end()));
}

/// Sends enough SYNs to replace nearly every recent cookie.
fn flood(rig: &mut Rig) {
    let mut syn = rig.syn();
    for n in 0..3 * RECENT_COOKIES {
        syn.from.set_port(10_000 + n as u16);
        rig.repeat(&syn.frame(), 1);
    }
}

#[test]
fn a_late_fin_is_acknowledged_though_slots_collide_and_a_flood_has_replaced_every_cookie() {
    Rig::each(|rig| {
        rig.client.set_port(1024);
        let fins: Vec<_> = (0..3 * SLOTS).map(|_| answer_one(rig)).collect();
        flood(rig);
        for fin in &fins {
            assert_acknowledged(rig, fin);
        }
    });
}

#[test]
fn a_fin_that_is_sent_again_is_acknowledged_though_its_slot_and_its_cookie_have_been_replaced() {
    Rig::each(|rig| {
        rig.client.set_port(1024);
        let answer_and_close = |_| {
            let fin = answer_one(rig);
            assert_acknowledged(rig, &fin);
            fin
        };
        let fins: Vec<_> = (0..2 * SLOTS).map(answer_and_close).collect();
        flood(rig);
        for fin in &fins {
            assert_acknowledged(rig, fin);
        }
    });
}

#[test]
fn a_half_close_and_a_lost_response_are_met_in_a_slot_and_outside_one() {
    Rig::each(|rig| {
        rig.client.set_port(1024);
        let requests: Vec<_> = (0..2 * SLOTS).map(|_| rig.connect().then("PA", client::HEAD)).collect();
        let responses: Vec<_> = requests.iter().map(|request| rig.reply(request).payload.len()).collect();
        for (request, len) in requests.iter().zip(responses) {
            rig.expect(&request.then("FA", b""), Outcome::Early);
            // More bytes have come behind the request, which alone would be handed off.
            let again = Segment { payload: [client::HEAD, b"GET"].concat(), ..request.clone() };
            assert_eq!(rig.reply(&again).payload.len(), len);
        }
    });
}

#[test]
fn a_connection_that_is_still_open_at_an_upgrade_or_a_rollback_is_closed_without_a_reset() {
    let (lab, node) = web_node();
    let flags = format!("{} {WITHOUT_PROXY} --lease 5m", node.manifests_flag());
    let mut agent = node.start_build(&Artefact::ReleasedAgent.path(), None, &flags).ready();
    let answered = || {
        let mut stream = lab.lb.run(|| client::connect(node.v4(PORT))).unwrap();
        stream.write_all(GET).and_then(|()| stream.read_to_end(&mut Vec::new())).unwrap();
        stream
    };
    let filter = |table: &str, rule: &str| {
        let chain = format!("type filter hook input priority 0; tcp sport {PORT} {rule};");
        lab.lb.nft(&format!("table ip {table} {{ chain in {{ {chain} }}; }}"));
    };
    filter("resets", "tcp flags rst counter");
    for build in [Artefact::Agent, Artefact::ReleasedAgent, Artefact::Agent] {
        let before_the_stop = answered();
        // Its FIN arrives, and is sent again and again.
        filter("lossy", "tcp flags == ack drop");
        drop(answered());
        agent.signal(Signal::SIGTERM);
        assert!(agent.wait().success());
        let with_no_agent = answered();
        agent = node.start_build(&build.path(), None, &flags).ready();

        lab.lb.sh("nft delete table ip lossy");
        drop((before_the_stop, with_no_agent));
        eventually("all are closed", String::new(), || lab.lb.sh(&format!("ss -Htn dport = {PORT}")));
        assert!(lab.lb.sh("nft list table ip resets").contains("packets 0 "), "{build:?}");
    }
    let checks = agent.admin("/v1/status").json()["ports"][0]["probes"].take();
    assert_eq!(checks, 9, "what each release has counted adds up");
}

//! Clients and servers as they really behave.

use std::io::{Read, Write};

use aya::programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, loaded_programs};
use nix::sys::socket::{setsockopt, sockopt::TcpFastOpenConnect};
use nodepulse_lab::{client::Connection, nginx};
use socket2::{Domain, SockRef, Socket, Type};

use super::*;

const RETURNS: &str = "keepalive_requests 10000; server { listen 8080 fastopen=16; return 200; }";

#[test]
fn an_offer_to_upgrade_that_the_pod_declines_is_an_ordinary_request() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("100"), "");
    setup.lab.lb.sh(&format!("curl --silent --noproxy * --http2 http://{}/", setup.v4()));
    assert_outcomes(&agent, &[("sent_2xx", 1)]);
    let headers = setup.shadow.records().remove(0).headers.join("\n");
    assert!(!headers.contains("upgrade") && !headers.contains("http2"), "{headers}");
}

#[test]
fn a_target_that_is_not_utf_8_is_copied_unchanged() {
    let mut setup = MirrorLab::new();
    let _production = nginx(&setup.web_pod.host, RETURNS);
    setup.shadow.kill();
    let log = setup.lab.file("access.log", "");
    let _shadow =
        nginx(&setup.shadow_pod.host, &format!("server {{ listen 8080; access_log {}; return 200; }}", log.display()));
    let agent = setup.agent(mirrored("100"), "");
    assert_eq!(Connection::open(setup.v4()).status(b"GET /caf\xe9?\xff HTTP/1.1\r\nHost: a\r\n\r\n"), 200);
    assert_outcomes(&agent, &[("sent_2xx", 1)]);
    eventually("the shadow's log", true, || std::fs::read_to_string(&log).unwrap().contains(r"GET /caf\xE9?\xFF HTTP"));
}

#[test]
fn explain_says_when_a_sidecar_hides_the_requests() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let _sidecar =
        nginx(&setup.web_pod.host, "server { listen 4143; location / { proxy_pass http://127.0.0.1:8080; } }");
    let agent = setup.agent(mirrored("100"), "");
    let redirect =
        "table inet mesh { chain in { type nat hook prerouting priority 0; tcp dport 8080 redirect to 4143; }; }";
    setup.web_pod.host.nft(redirect);
    assert_eq!(Connection::open(setup.v4()).status(&get("/", "")), 200);
    assert_outcomes(&agent, &[]);
    await_reason(&setup, &agent, "but the tap has sampled no request");
    await_reason(&setup, &agent, "a sidecar that passes them on to 127.0.0.1 hides them");
}

#[test]
fn a_body_that_comes_after_the_response_is_copied_at_any_rate() {
    let setup = MirrorLab::new();
    let _production = nginx(&setup.web_pod.host, RETURNS);
    for (percent, share) in [("100", 1.0), ("25", 0.25)] {
        let agent = setup.agent(mirrored(percent), "");
        let before = setup.shadow.records().len();
        for _ in 0..300 {
            let mut connection = Connection::open(setup.v4());
            connection.ask(&[post("/", "", b"body").strip_suffix(b"body").unwrap()]);
            connection.stream.write_all(b"body").unwrap();
        }
        let outcomes = final_outcomes(&agent);
        let copies = &setup.shadow.records()[before..];
        assert!(
            !outcomes.contains_key("answered_early") && copies.iter().all(|copy| copy.body == b"body"),
            "{outcomes:?}"
        );
        assert_share(copies.len(), 300, share);
    }
}

#[test]
fn a_request_in_a_fast_open_syn_is_copied() {
    let setup = MirrorLab::new();
    // In the lab's own namespaces: both sides take data in a SYN without a cookie.
    setup.web_pod.host.sysctl("ipv4/tcp_fastopen", "0x203");
    setup.lab.lb.sysctl("ipv4/tcp_fastopen", "0x5");
    let _production = nginx(&setup.web_pod.host, RETURNS);
    let agent = setup.agent(mirrored("100"), "");
    for request in [get("/small", ""), post("/large", "", &[b'x'; 5000])] {
        let mut socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        setsockopt(&socket, TcpFastOpenConnect, &true).unwrap();
        socket.connect(&setup.v4().into()).unwrap();
        socket.write_all(&request).unwrap();
        assert!(socket.read(&mut [0; 1000]).unwrap() > 0);
    }
    assert_eq!(setup.web_pod.host.counter("TcpExt", "TCPFastOpenPassive"), 2);
    assert_outcomes(&agent, &[("sent_2xx", 2)]);
    assert_eq!(setup.mirrored(), ["GET /small", "POST /large"]);
}

#[test]
fn aborted_uploads_free_their_memory_at_once() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("100"), "");
    let upload = post("/", "", &vec![0; 8_000_000]);
    for aborted in 1..=9 {
        let mut connection = Connection::open(setup.v4());
        connection.stream.write_all(&upload[..7_500_000]).unwrap();
        SockRef::from(&connection.stream).set_linger(Some(Duration::ZERO)).unwrap();
        drop(connection);
        assert_outcomes(&agent, &[("unanswered", aborted)]);
    }
    let mut connection = Connection::open(setup.v4());
    (0..200).for_each(|_| assert_eq!(connection.status(&post("/", "", &[0; 10_000])), 200));
    assert_outcomes(&agent, &[("unanswered", 9), ("sent_2xx", 200)]);
}

#[test]
fn a_shadow_that_streams_keeps_no_copy_waiting() {
    let mut setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    setup.shadow.kill();
    let _shadow = setup.shadow_pod.shop("1");
    let agent = setup.agent(mirrored("100"), "");
    // At 64 a second, these would take longer than the timeout.
    let mut connection = Connection::open(setup.v4());
    (0..900).for_each(|_| assert_eq!(connection.status(&get("/events", "")), 200));
    assert_outcomes(&agent, &[("sent_2xx", 900)]);
}

#[test]
fn a_websocket_counts_once_and_its_rule_is_not_bound() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("upgrade");
    let agent = setup.agent(mirrored("100"), "");
    let mut connection = Connection::open(setup.v4());
    assert_eq!(connection.status(&get("/", "Connection: Upgrade\r\nUpgrade: websocket\r\n")), 101);
    for _ in 0..100 {
        let mut frame = *b"\x81\x82\0\0\0\0hi";
        connection.stream.write_all(&frame).and_then(|()| connection.stream.read_exact(&mut frame)).unwrap();
    }
    assert_outcomes(&agent, &[("upgrade", 1)]);
    await_reason(&setup, &agent, "[fail] mirroring: 2 pod port(s) tapped, but nothing can be copied");
}

#[test]
fn a_tap_that_cannot_attach_is_tried_again() {
    let setup = MirrorLab::new();
    let agent = setup.agent(mirrored("100"), "");
    let descriptors = agent.descriptors();
    let link = descriptors.iter().find(|info| info.contains("link_type:\tcgroup") && info.contains("attach_type:\t0"));
    let id: u32 = link.unwrap().lines().find_map(|line| line.strip_prefix("prog_id:\t")).unwrap().parse().unwrap();
    setup.node.set_manifests(&setup.objects(cluster_ip("web")));
    await_tap(&agent, false);

    // A cgroup has room for 64 programs in each direction.
    let info = loaded_programs().flatten().find(|info| info.id() == id).unwrap();
    let mut crowd = CgroupSkb::from_program_info(info, "crowd".into(), Some(CgroupSkbAttachType::Ingress)).unwrap();
    let cgroup = std::fs::File::open(setup.node.cgroup()).unwrap();
    let attach = |_| {
        let link = crowd.attach(&cgroup, CgroupSkbAttachType::Ingress, CgroupAttachMode::Single).unwrap();
        crowd.take_link(link).unwrap()
    };
    let links: Vec<_> = (0..64).map(attach).collect();
    setup.node.set_manifests(&setup.objects(mirrored("100")));
    await_reason(&setup, &agent, "cannot attach to the cgroup");
    drop(links);
    await_tap(&agent, true);
    await_reason(&setup, &agent, "[ok] mirroring");
}

//! What the kernel does not answer goes to hyper, on the same connection.

use std::{
    io::{self, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use nodepulse_common::outcome::{Hook, Outcome};
use nodepulse_lab::{
    Node,
    client::{self, GET, POST, VERBOSE},
    eventually,
    objects::{self, Edit},
};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::{PORT, WITHOUT_PROXY, web, web_node};

fn connect_from(from: SocketAddr, to: SocketAddr) -> TcpStream {
    let mut connected = None;
    // The port's last connection may still wait for our last ACK.
    eventually("the source port is free", Ok(()), || {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let result = socket.bind(&from.into()).and_then(|()| socket.connect(&to.into()));
        connected = Some(socket.into());
        result.map_err(|error| error.kind())
    });
    connected.unwrap()
}

fn from_reused_ports(node: &Node, count: u16, request: &[u8]) {
    node.lb.run(|| {
        for n in 0..count {
            let mut stream = connect_from(node.lb_v4(20000 + n % 8), node.v4(PORT));
            let reply =
                client::exchange(&mut stream, &[request]).unwrap_or_else(|error| panic!("request {n}: {error}"));
            assert_eq!(reply.summary(), (200, 2));
            assert_eq!(reply.json()["verdict"].is_string(), request == VERBOSE);
        }
    });
}

fn three_thousand_of_each(node: &Node, hook: Hook) {
    from_reused_ports(node, 3000, VERBOSE);
    node.lb.run(|| {
        let mut random = fastrand::Rng::with_seed(3);
        for n in 0..3000 {
            let one = random.usize(1..20);
            let two = random.usize(20..GET.len());
            let reply = client::send(node.v4(PORT), &[&GET[..one], &GET[one..two], &GET[two..]]);
            assert_eq!(reply.unwrap_or_else(|error| panic!("request {n}: {error}")).summary(), (200, 2));
        }
    });
    assert!(node.count(hook, Outcome::HandoffVerbose) >= 3000);
    // The client's own stack joins pieces now and then.
    assert!(node.count(hook, Outcome::HandoffSplit) >= 2000);
}

#[test]
fn split_and_verbose_requests_are_all_answered() {
    for (hook, flags) in [(Hook::Xdp, "--mode standalone --datapath xdp"), (Hook::Tc, WITHOUT_PROXY)] {
        let (_lab, node) = web_node();
        let agent = node.agent(flags);
        three_thousand_of_each(&node, hook);
        assert_eq!(agent.metric("refusals_total", &[]), 0.0);
        assert_eq!(node.host.counter("Tcp", "EstabResets"), 0);
    }
}

#[test]
fn split_and_verbose_requests_are_all_answered_beside_kube_proxy() {
    let (_lab, node, cluster, _proxy) = crate::proxy::beside_kube_proxy("iptables");
    // These leave kube-proxy's sockets in TIME_WAIT, on the ports that come next.
    from_reused_ports(&node, 8, GET);

    let _agent = node.agent_in(&cluster, "");
    three_thousand_of_each(&node, Hook::Tc);
    assert_eq!(node.host.health_check(node.v4(PORT)), Ok((200, 2)), "kube-proxy still has its listener");
}

#[test]
fn a_request_whose_first_piece_died_with_the_agent_is_reset_at_once() {
    let (lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    let mut stream = lab.lb.run(|| client::connect(node.v4(PORT))).unwrap();
    stream.write_all(&GET[..9]).unwrap();
    // This comes behind the piece in the ring.
    lab.lb.send(node.v4(PORT), &[VERBOSE]).unwrap();
    drop(agent);
    let agent = node.agent(WITHOUT_PROXY);
    assert_eq!(client::exchange(&mut stream, &[&GET[9..]]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    assert_eq!(agent.metric("refusals_total", &["handoff_orphaned"]), 1.0);
}

#[test]
fn a_live_socket_whose_peer_has_vanished_gives_way_to_a_handoff() {
    let (lab, node) = web_node();
    let listener = node.host.run(|| std::net::TcpListener::bind(node.v4(PORT))).unwrap();
    let old = lab.lb.run(|| connect_from(node.lb_v4(20000), node.v4(PORT)));
    let _kept_alive = listener.accept().unwrap();
    lab.lb.nft("table ip mute { chain out { type filter hook output priority 0; tcp flags rst drop; }; }");
    socket2::SockRef::from(&old).set_linger(Some(Duration::ZERO)).unwrap();
    drop(old);
    let _agent = node.agent(WITHOUT_PROXY);
    from_reused_ports(&node, 1, VERBOSE);
}

/// Where the kernel cannot end the earlier socket's TIME_WAIT, the responder gives the plain answer.
#[test]
fn a_handoff_from_the_port_of_an_earlier_one_is_answered() {
    let (lab, node) = web_node();
    let _agent = node.agent("--mode standalone --node-health-port 10256");
    let ask = |port, request| {
        let mut stream = lab.lb.run(|| connect_from(node.lb_v4(20000), node.v4(port)));
        client::exchange(&mut stream, &[request]).unwrap()
    };
    for request in [VERBOSE, POST, b"HEAD /?verbose HTTP/1.0\r\n\r\n", VERBOSE] {
        assert_eq!(ask(PORT, request).summary(), (200, 2));
    }

    node.set_manifests(&[web(2).as_slice(), &[objects::node(&node).annotated("drain", "true")]].concat());
    eventually("the drain", Ok((503, 0)), || lab.lb.health_check(node.v4(PORT)));
    let livez = b"GET /livez?verbose HTTP/1.0\r\n\r\n";
    assert_eq!([VERBOSE, livez, VERBOSE].map(|request| ask(10256, request).status), [503, 200, 503]);
}

#[test]
fn verbose_adds_checks_and_counts_and_no_address() {
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    let expected = json!({
        "service": { "namespace": "default", "name": "web" }, "localEndpoints": 2, "serviceProxyHealthy": true,
        "verdict": "bound", "weight": 2, "ipFamily": "IPv6", "remoteEndpoints": 0,
        "checks": { "upToDate": true, "proxyHealthy": true, "drained": false },
    });
    assert_eq!(lab.lb.send(node.v6(PORT), &[VERBOSE]).unwrap().json(), expected);
    assert_eq!(lab.lb.get(node.v4(PORT), "/verbose").unwrap().body, lab.lb.get(node.v4(PORT), "/").unwrap().body);
}

#[test]
fn bodies_and_long_heads_are_taken_whole_without_a_reset() {
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    let body = vec![b'x'; 1 << 20];
    let upload = format!("PUT / HTTP/1.1\r\nHost: node\r\nContent-Length: {}\r\n\r\n", body.len());
    let long = format!("GET /?verbose HTTP/1.1\r\nHost: node\r\nCookie: {}\r\n\r\n", "x".repeat(6000));
    for to in [node.v4(PORT), node.v6(PORT)] {
        for pieces in [&[POST][..], &[upload.as_bytes(), &body], &[long.as_bytes()], &[GET, GET]] {
            assert_eq!(lab.lb.send(to, pieces).unwrap().summary(), (200, 2));
        }
    }
    assert_eq!(lab.lb.counter("Tcp", "EstabResets"), 0);
}

#[test]
fn a_body_that_goes_on_after_the_response_gets_no_reset_for_ten_seconds() {
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    let mut stream = lab.lb.run(|| client::connect(node.v4(PORT))).unwrap();
    let started = Instant::now();
    let head = b"PUT / HTTP/1.1\r\nHost: node\r\nContent-Length: 1000000\r\n\r\n";
    assert_eq!(client::exchange(&mut stream, &[head]).unwrap().status, 200);
    eventually("the agent gives up", true, || stream.write_all(b"x").is_err());
    assert!(started.elapsed() >= Duration::from_secs(10), "{:?}", started.elapsed());
}

/// Hyper takes a 200 to `CONNECT` for the start of a tunnel, and leaves the connection open.
#[test]
fn the_response_to_connect_does_not_wait_until_the_agent_gives_up_on_its_client() {
    const LINGER: Duration = Duration::from_secs(2);
    let (lab, node) = web_node();
    let _agent = node.agent(WITHOUT_PROXY);
    eventually("a response ends before that", true, || {
        let started = Instant::now();
        let mut stream = lab.lb.run(|| client::connect(node.v4(PORT))).unwrap();
        stream.write_all(b"CONNECT node:80 HTTP/1.1\r\nHost: node\r\n\r\n").unwrap();
        assert!(io::read_to_string(&stream).unwrap().starts_with("HTTP/1.1 200"));
        started.elapsed() < LINGER
    });
}

#[test]
fn bad_requests_are_refused_and_counted() {
    for flags in [WITHOUT_PROXY, "--datapath userspace"] {
        let (lab, node) = web_node();
        let agent = node.agent(flags);
        let mut stalled = lab.lb.run(|| client::connect(node.v4(PORT))).unwrap();
        stalled.write_all(b"GET / HT").unwrap();

        let huge = format!("GET / HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(20_000));
        let pieces: Vec<_> = huge.as_bytes().chunks(1000).collect();
        let mut stream = lab.lb.run(|| client::connect(node.v4(PORT))).unwrap();
        // The last piece is held back: the refusal must not wait for it.
        assert_eq!(client::exchange(&mut stream, &pieces[..pieces.len() - 1]).unwrap().status, 431);
        assert_eq!(lab.lb.send(node.v4(PORT), &[b"\x16\x03\x01 not HTTP\r\n\r\n"]).unwrap().status, 400);

        assert!(client::exchange(&mut stalled, &[]).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock));
        for reason in ["head_too_large", "malformed", "stalled"] {
            eventually(reason, 1.0, || agent.metric("refusals_total", &[reason]));
        }
    }
}

#[test]
fn handoffs_pass_a_host_that_masquerades_or_has_a_stateful_firewall() {
    const MASQUERADE: &str = "table inet nat { chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade fully-random; }; }";
    let rules = format!(
        "meta l4proto != tcp accept; iif lo accept; oif lo accept; ct state established accept; \
         tcp dport {PORT} tcp flags syn accept; drop"
    );
    let chain = |hook| format!("chain {hook} {{ type filter hook {hook} priority 0; {rules}; }};");
    let firewall = format!("table inet wall {{ {} {} }}", chain("input"), chain("output"));
    for (script, loose, flags) in [
        (MASQUERADE, "1", WITHOUT_PROXY),
        (MASQUERADE, "1", "--mode standalone --datapath xdp"),
        (&firewall, "1", WITHOUT_PROXY),
        (&firewall, "0", WITHOUT_PROXY),
    ] {
        let (lab, node) = web_node();
        node.host.nft(script);
        node.host.sysctl("netfilter/nf_conntrack_tcp_loose", loose);
        let before = node.host.sh("nft list ruleset");
        let _agent = node.agent(flags);
        for to in [node.v4(PORT), node.v6(PORT)] {
            for pieces in [&[VERBOSE][..], &[&GET[..9], &GET[9..]], &[POST]] {
                assert_eq!(lab.lb.send(to, pieces).unwrap().summary(), (200, 2), "{script}");
            }
        }
        // Each of these finds the entry of an earlier connection.
        from_reused_ports(&node, 40, VERBOSE);
        let open = || node.host.sh(&format!("conntrack -L -p tcp --dport {PORT} --state ESTABLISHED"));
        eventually("conntrack has seen every connection end", String::new(), open);
        assert_eq!(node.host.sh("nft list ruleset"), before);
    }
}

#[test]
fn a_request_line_without_a_version_gets_a_400_and_no_reset() {
    let (lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    for pieces in [&[&b"GET /\r\n"[..]][..], &[client::PROXY_V1, b"GET /\r\n"], &[b"GET ", b"/\n"]] {
        assert_eq!(lab.lb.send(node.v4(PORT), pieces).unwrap().status, 400);
    }
    assert_eq!(agent.metric("refusals_total", &["stalled"]), 0.0);
}

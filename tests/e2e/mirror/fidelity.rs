//! A shadow gets whole requests as they were sent, and never a part of one.

use std::{
    collections::HashSet,
    io::{Read, Write},
    net::Shutdown,
};

use etherparse::{SlicedPacket, TcpHeader, TransportSlice};
use nodepulse::kernel::Tap;
use nodepulse_lab::{
    Record,
    client::{Connection, PROXY_V1, proxy_v2, uninterrupted},
    gateway, nginx,
    rig::record_verifier,
    tls_directives,
};
use serde_json::json;
use socket2::{Domain, Protocol, Socket, Type};

use super::*;

/// Checks that the shadow has had what production has, once each, but for the headers that differ by design.
#[track_caller]
pub(super) fn assert_same(production: &Process, shadow: &Process) {
    let end_to_end = |process: &Process| {
        let mut records = process.records();
        for Record { headers, .. } in &mut records {
            headers.retain(|header| {
                !["connection:", "expect:", "x-nodepulse-mirror"].iter().any(|name| header.starts_with(name))
            });
        }
        records.sort();
        records
    };
    let sent = end_to_end(production);
    let copied = end_to_end(shadow);
    assert!(!sent.is_empty(), "production has recorded nothing");
    assert_eq!(sent.len(), copied.len());
    for (sent, copied) in sent.iter().zip(&copied) {
        assert!(sent == copied, "{} {:?}", copied.line, copied.headers);
    }
    assert!(shadow.records().iter().all(|record| record.headers.contains(&"x-nodepulse-mirror: default/web".into())));
    let id = |record: Record| record.headers.into_iter().find(|header| header.starts_with("x-nodepulse-mirror-id: "));
    assert_eq!(shadow.records().into_iter().filter_map(id).collect::<HashSet<_>>().len(), sent.len());
}

/// Sends a request of a kind that depends on its number.
fn send_mixed(connection: &mut Connection, n: usize, body: &[u8]) {
    let target = format!("/{n}?a=%20&b");
    let headers = "Cookie: a=1\r\nX-Empty:\r\nCookie: b=2\r\n";
    let reply = match n % 5 {
        0 if body.len() < 1000 => return assert_eq!(connection.ask(&[&get(&target, headers)]).body, "0"),
        1 => {
            let head = format!("PUT {target} HTTP/1.1\r\nHost: shop.test:81\r\nTransfer-Encoding: chunked\r\n\r\n");
            let chunks = body
                .chunks(body.len() / 3 + 1)
                .map(|chunk| [format!("{:x};n=1\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            let pieces: Vec<_> =
                [head.into_bytes()].into_iter().chain(chunks).chain([b"0\r\nX-Sum: 1\r\n\r\n".into()]).collect();
            connection.ask(&pieces.iter().map(Vec::as_slice).collect::<Vec<_>>())
        }
        2 => {
            let request = post(&target, "Expect: 100-continue\r\n", body);
            assert_eq!(connection.ask(&[&request[..request.len() - body.len()]]).status, 100);
            connection.ask(&[body])
        }
        3 => connection.ask(&post(&target, headers, body).chunks(body.len() / 2 + 20).collect::<Vec<_>>()),
        // A client that asks for a 100, and sends the body without waiting for it.
        _ => match connection.ask(&[&post(&target, "Expect: 100-continue\r\n", body)]) {
            interim if interim.status == 100 => connection.ask(&[]),
            reply => reply,
        },
    };
    assert_eq!(reply.body, body.len().to_string());
}

#[test]
fn ten_thousand_mixed_requests_arrive_byte_for_byte_and_once_each() {
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let agent = setup.agent(mirrored("100"), "");
    let mut random = fastrand::Rng::with_seed(6);
    let noise: Vec<_> = (0..(5 << 20) + 1000).map(|_| random.u8(..)).collect();
    let mut connection = Connection::open(setup.v4());
    for n in 0..10_000 {
        if random.u8(..8) == 0 {
            connection = Connection::open(if random.bool() { setup.v4() } else { setup.v6() });
            connection.stream.write_all([&[][..], PROXY_V1, &proxy_v2()][random.usize(..3)]).unwrap();
        }
        let len = if n % 1001 == 0 {
            5 << 20
        } else if n % 37 == 0 {
            random.usize(1..200_000)
        } else {
            random.usize(1..2000)
        };
        send_mixed(&mut connection, n, &noise[random.usize(..1000)..][..len]);
        if len > 1 << 20 || n % 250 == 0 {
            final_outcomes(&agent);
        }
    }
    assert_outcomes(&agent, &[("sent_2xx", 10_000)]);
    assert_same(&production, &setup.shadow);
    assert!(setup.shadow_pod.host.counter("Tcp", "PassiveOpens") < 2000, "connections are used again");
    eventually("and closed when idle", String::new(), || setup.shadow_pod.host.sh("ss -Htn state established"));
    assert_eq!(agent.metric("mirror_lost_segments_total", &[]), 0.0);
}

#[test]
fn requests_are_whole_though_segments_are_lost_repeated_and_out_of_order() {
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let agent = setup.agent(mirrored("100"), "");
    setup.lab.lb.sh(&format!("ethtool -K {} tso off gso off", setup.node.far_end()));
    // A lost acknowledgement brings a segment twice.
    setup.node.host.nft("table inet loss { chain path { type filter hook forward priority 0; tcp flags & syn == 0 numgen random mod 25 == 0 drop; }; }");
    let body: Vec<_> = (0..40_000_u32).map(|n| (n % 251) as u8).collect();
    let mut connection = Connection::open(setup.v4());
    for n in 0..60 {
        send_mixed(&mut connection, n, &body);
    }
    assert_outcomes(&agent, &[("sent_2xx", 60)]);
    assert_same(&production, &setup.shadow);
    assert!(setup.web_pod.host.counter("TcpExt", "TCPOFOQueue") > 0 && setup.lab.lb.counter("Tcp", "RetransSegs") > 0);
}

#[test]
fn the_tap_loads_and_sees_a_connection_that_is_older_than_the_rule() {
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let mut connections = [setup.v4(), setup.v6()].map(Connection::open);
    let agent = setup.agent(mirrored("100"), "");
    for (n, connection) in connections.iter_mut().enumerate() {
        for n in 5 * n..5 * n + 5 {
            send_mixed(connection, n, &[7; 100_000]);
        }
    }
    assert_outcomes(&agent, &[("sent_2xx", 10)]);
    assert_same(&production, &setup.shadow);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let _inside = runtime.enter();
    record_verifier(&Tap::load(setup.node.cgroup()).unwrap().0.verified_instructions());
}

/// Sends an old byte after the next response that `raw` has seen, as the TCP keep-alive of some systems does.
fn send_keep_alive_byte(mut raw: &Socket, connection: &Connection) {
    let (Ok(SocketAddr::V4(from)), Ok(SocketAddr::V4(to))) =
        (connection.stream.local_addr(), connection.stream.peer_addr())
    else {
        panic!("not IPv4")
    };
    let mut packet = [0; 2000];
    let mut header = loop {
        let len = uninterrupted(|| raw.read(&mut packet)).unwrap();
        if let Some(TransportSlice::Tcp(seen)) = SlicedPacket::from_ip(&packet[..len]).unwrap().transport
            && !seen.payload().is_empty()
        {
            let mut header = TcpHeader::new(from.port(), to.port(), seen.acknowledgment_number().wrapping_sub(1), 500);
            header.ack = true;
            header.acknowledgment_number = seen.sequence_number().wrapping_add(seen.payload().len() as u32);
            break header;
        }
    };
    header.checksum = header.calc_checksum_ipv4_raw(from.ip().octets(), to.ip().octets(), &[0]).unwrap();
    raw.send_to(&[&header.to_bytes()[..], &[0]].concat(), &to.into()).unwrap();
}

#[test]
fn a_hint_in_the_responses_segment_and_a_keep_alives_byte_confuse_nothing() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("hint");
    let agent = setup.agent(mirrored("100"), "");
    let mut connection = Connection::open(setup.v4());
    let raw = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP)).unwrap();
    raw.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    for target in ["/a", "/b"] {
        assert_eq!([connection.ask(&[&get(target, "")]).status, connection.ask(&[]).status], [103, 204]);
        send_keep_alive_byte(&raw, &connection);
    }
    assert_outcomes(&agent, &[("sent_2xx", 2)]);
    assert_eq!(setup.mirrored(), ["GET /a", "GET /b"]);
}

#[test]
fn a_body_is_never_taken_for_a_request() {
    let setup = MirrorLab::new();
    let smuggled = get("/smuggled", "");
    let production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("50"), "");
    let mut connection = Connection::open(setup.v4());
    for n in 0..400 {
        send_mixed(&mut connection, 5 * n + 2, &smuggled);
    }
    assert_eq!(final_outcomes(&agent).into_keys().collect::<Vec<_>>(), ["sent_2xx"]);
    let records = setup.shadow.records();
    assert!(records.iter().all(|record| record.line.starts_with("POST") && record.body == smuggled));
    assert_share(records.len(), 400, 0.5);

    // nginx answers at once, and throws the body away when it comes. This body would swallow the next request.
    drop((agent, production));
    let _production = nginx(&setup.web_pod.host, "server { listen 8080; return 200; }");
    let agent = setup.agent(mirrored("100"), "");
    let next = get("/next", "");
    let body = format!("POST /smuggled HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", next.len());
    let request = post("/early", "", body.as_bytes());
    let mut connection = Connection::open(setup.v4());
    connection.ask(&[&request[..request.len() - body.len()]]);
    connection.ask(&[body.as_bytes(), &next]);
    connection.ask(&[&get("/last", "")]);
    assert_outcomes(&agent, &[("sent_2xx", 3)]);
    assert_eq!(
        setup.mirrored().iter().filter(|line| !line.contains('?')).collect::<Vec<_>>(),
        ["GET /last", "GET /next", "POST /early"]
    );
}

#[test]
fn what_cannot_or_must_not_be_mirrored_is_counted_by_its_reason() {
    let setup = MirrorLab::new();
    let tls = format!("server {{ listen 8443 ssl; {} return 200; }}", tls_directives(&setup.lab.lb));
    let _production = (setup.web_pod.workload(""), nginx(&setup.web_pod.host, &tls));
    let ports = json!([{ "name": "a", "port": 8080 }, { "name": "b", "port": 8443 }, { "name": "c", "port": 9090 }]);
    let own_agent = json!([{ "name": "User-Agent", "value": "checker" }]);
    let app = container("app")
        .with("livenessProbe", json!({ "httpGet": { "port": 8080, "path": "/live", "httpHeaders": own_agent } }));
    let web = cluster_ip("web").annotated("mirror-methods", "get, POST").with("spec.ports", ports.clone());
    let own = [
        slice("web", "web", &[endpoint(setup.web_pod.v4)]).with("ports", ports),
        pod_object("web", &setup.web_pod, &[app]),
        gateway::route("all", json!([{ "filters": [gateway::mirror("shadow")] }])),
    ];
    setup.node.set_manifests(&[setup.objects(web), own.into()].concat());
    let agent = setup.node.agent(&format!("{MIRRORING} --mirror-max-body 1Ki"));
    await_tap(&agent, true);

    for request in [
        get("/", "X-Nodepulse-Mirror: a/b\r\n"),
        get("/", "User-Agent: kube-probe/1.34\r\n"),
        get("/live", "User-Agent: checker\r\n"),
        b"CONNECT shop.test:443 HTTP/1.1\r\n\r\n".into(),
        [get("/one", ""), get("/two", "")].concat(),
        post("/", "Transfer-Encoding: chunked\r\n", b"0\r\n\r\n"),
        b"DELETE / HTTP/1.1\r\nHost: a\r\n\r\n".into(),
        post("/", "", &[0; 1025]),
        post("/", "", &[0; 500_000]),
        post("/status/404", "", &[0; 1024]),
        get("/status/503", ""),
    ] {
        Connection::open(setup.v4()).ask(&[&request]);
    }
    let mut half_closed = Connection::open(setup.v4());
    half_closed
        .stream
        .write_all(&get("/status/302", ""))
        .and_then(|()| half_closed.stream.shutdown(Shutdown::Write))
        .unwrap();
    half_closed.ask(&[]);
    let expected = [
        ("already_mirrored", 1),
        ("probe", 2),
        ("upgrade", 1),
        ("pipelined", 1),
        ("malformed", 1),
        ("no_match", 1),
        ("too_large", 2),
        ("sent_3xx", 1),
        ("sent_4xx", 1),
        ("sent_5xx", 1),
    ];
    assert_outcomes(&agent, &expected);

    let pod = setup.web_pod.v4;
    setup.lab.lb.sh(&format!("curl --silent --noproxy * --insecure https://{pod}:8443/"));
    let outcomes = final_outcomes(&agent);
    assert_eq!(["tls", "malformed"].map(|outcome| outcomes[outcome]), [1; 2], "{outcomes:?}");
    assert_eq!(setup.mirrored(), ["GET /status/302", "GET /status/503", "POST /status/404"]);

    let status = setup.node.cli_text("status");
    assert!(
        status.contains("100% of requests to default/shadow:80, only GET and POST") && status.contains("1 upgrade"),
        "{status}"
    );
    assert!(setup.node.cli_text("explain default/web").contains("1 sent_4xx, for default/shadow:80"));
    assert_eq!(agent.metric("mirror_outcomes_total", &[]), agent.metric("mirror_sampled_total", &["service=\"web\""]));
    assert_eq!(agent.metric("ready_backends", &["mirror", "IPv4"]), 1.0);
    crate::admin::assert_promtool_accepts_metrics(&setup.lab, &agent);
}

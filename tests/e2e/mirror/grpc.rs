//! gRPC and HTTP/2, with tonic, gRPC's C core and nghttp2 as clients.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use futures_util::{StreamExt, stream};
use nodepulse_lab::{
    Record,
    client::Connection,
    grpc::{self, Call, Channel},
};
use tonic::Code;

use super::{fidelity::assert_same, *};

pub(super) const UNARY: &str = "/lab.Echo/Unary";

#[track_caller]
pub(super) fn call_unary(channel: &Channel, numbers: std::ops::Range<usize>) {
    let count = numbers.len();
    assert_eq!(channel.call(numbers.map(|number| Call::small(UNARY, number))), vec![Code::Ok; count]);
}

/// Has each client make its number of calls on one channel. Gives the copies and the calls of each, and of all.
fn copies_by_client(rate: &str, [tonic, c_core, h2load]: [usize; 3]) -> [(usize, usize); 4] {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored(rate), "");
    call_unary(&Channel::open(setup.v4()), 0..tonic);
    assert_eq!(grpc::call_from_python(&setup.lab.lb, setup.v6(), UNARY, c_core), vec!["OK"; c_core]);
    assert_eq!(grpc::run_h2load(grpc::h2load(&setup.lab.lb, setup.v4()).arg(format!("-n{h2load}"))), h2load);
    assert_eq!(setup.web_pod.host.counter("Tcp", "PassiveOpens"), 3);

    assert_eq!(final_outcomes(&agent).into_keys().collect::<Vec<_>>(), ["sent_2xx"]);
    let records = setup.shadow.records();
    let of = |client: &str| records.iter().filter(|record| record.headers.concat().contains(client)).count();
    [
        (records.len() - of("grpc-python") - of("h2load"), tonic),
        (of("grpc-python"), c_core),
        (of("h2load"), h2load),
        (records.len(), tonic + c_core + h2load),
    ]
}

#[test]
fn a_fifth_of_one_channels_streams_is_copied() {
    assert_rate(0.2, |_| copies_by_client("20", [2000; 3]));
}

#[test]
fn one_in_a_thousand_of_one_channels_streams_is_copied() {
    assert_rate(0.001, |_| copies_by_client("1/1000", [30_000; 3]));
}

/// Unary and streaming calls, most of them small. One in 500 has 4 MiB.
fn mixed_call(number: usize) -> Call {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let mut message = |len: usize| {
        let mut bytes = vec![0; len];
        random.fill(&mut bytes);
        bytes
    };
    let (path, messages) = match number % 500 {
        250 => (UNARY, vec![message(4 << 20)]),
        nth if nth % 50 == 1 => (UNARY, vec![message(70_000)]),
        nth if nth % 4 == 0 => ("/lab.Echo/Watch", vec![message(nth)]),
        nth if nth % 4 == 1 => ("/lab.Echo/Upload", (0..nth % 7).map(|_| message(3000)).collect()),
        nth => (UNARY, vec![message(nth)]),
    };
    Call { path, name: format!("{number} {}", "~".repeat(if number % 500 == 7 { 9000 } else { 1 })), messages }
}

#[test]
fn ten_thousand_mixed_calls_arrive_once_each_and_byte_for_byte() {
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 1m");
    let channel = Channel::open(setup.v4());
    for end in (500..=10_000).step_by(500) {
        assert_eq!(channel.call((end - 500..end).map(mixed_call)), [Code::Ok; 500]);
        assert_outcomes(&agent, &[("sent_2xx", end as u64)]);
    }
    assert_same(&production, &setup.shadow);
    let headers = &setup.shadow.records()[0].headers;
    assert!(
        ["grpc-timeout: 600000m", "te: trailers"].iter().all(|header| headers.contains(&header.to_string())),
        "{headers:?}"
    );
    assert!(setup.shadow_pod.host.counter("Tcp", "PassiveOpens") <= 3, "the copies share connections");
    await_reason(&setup, &agent, "1 connection(s) are read");
}

#[test]
fn calls_are_whole_though_segments_are_lost_repeated_and_out_of_order() {
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 1m");
    setup.lab.lb.sh(&format!("ethtool -K {} tso off gso off", setup.node.far_end()));
    let channel = Channel::open(setup.v4());
    call_unary(&channel, 0..1);
    setup.node.host.nft(
        "table inet loss { chain path { type filter hook forward priority 0; numgen random mod 25 == 0 drop; }; }",
    );
    assert_eq!(channel.call((1..200).map(mixed_call)), [Code::Ok; 199]);
    assert_outcomes(&agent, &[("sent_2xx", 200)]);
    assert_same(&production, &setup.shadow);
    assert!(setup.web_pod.host.counter("TcpExt", "TCPOFOQueue") > 0 && setup.lab.lb.counter("Tcp", "RetransSegs") > 0);
}

#[test]
fn after_a_restart_in_the_middle_of_a_channel_no_copy_is_wrong_and_explain_has_the_remedy() {
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let agent = setup.agent(mirrored("100"), "");
    let channel = Channel::open(setup.v4());
    call_unary(&channel, 0..200);
    assert_outcomes(&agent, &[("sent_2xx", 200)]);
    drop(agent);
    call_unary(&channel, 200..400);

    let agent = setup.agent(mirrored("100"), "");
    // The tap knows the connection by the pod's first response.
    call_unary(&channel, 400..410);
    let before = final_outcomes(&agent);
    call_unary(&channel, 410..2410);
    let count = |outcomes: &Outcomes| outcomes.values().sum::<u64>();
    eventually("each stream has an outcome", 2000, || count(&final_outcomes(&agent)) - count(&before));
    assert!(final_outcomes(&agent)["unknown_headers"] > 0);
    assert_copies_are_of(&production.records(), &setup.shadow.records());

    // A client whose headers never change has nothing to insert again.
    let mut calls = setup.lab.lb.spawn("h2load", grpc::h2load(&setup.lab.lb, setup.v4()).args(["--rps=20", "-n2000"]));
    await_reason(&setup, &agent, "2 connection(s)");
    drop((agent, channel));
    let agent = setup.agent(mirrored("100"), "");
    await_reason(&setup, &agent, "1 of 1 connection(s) cannot be read: they are older than the rule or the agent");
    assert_eq!(agent.metric("mirror_http2_connections", &["unreadable"]), 1.0);
    assert_eq!(final_outcomes(&agent).get("sent_2xx"), None);

    calls.kill();
    let channel = Channel::open(setup.v4());
    call_unary(&channel, 0..10);
    await_reason(&setup, &agent, "1 connection(s) are read");
    assert_eq!(final_outcomes(&agent)["sent_2xx"], 10);
}

/// Checks that each copy is of a request of its own, with all of that's headers.
#[track_caller]
fn assert_copies_are_of(requests: &[Record], copies: &[Record]) {
    let mut requests: std::collections::BTreeSet<_> = requests.iter().collect();
    for mut copy in copies.iter().cloned() {
        copy.headers.retain(|header| !header.starts_with("x-nodepulse-mirror"));
        assert!(requests.remove(&copy), "{copy:?}");
    }
}

#[test]
fn outcomes_go_by_grpc_status_and_streams_and_health_checks_are_counted_as_such() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("100").annotated("mirror-strip-headers", "X-Call"), "--mirror-timeout 5s");
    let channel = Channel::open(setup.v4());
    let calls = ["/lab.Echo/Missing", "/grpc.health.v1.Health/Check"].map(|path| Call::small(path, 0));
    assert_eq!(channel.call(calls), [Code::NotFound, Code::Ok]);
    let unended = || stream::iter([vec![1]]).chain(stream::pending());
    let mut open = Box::pin(channel.start("/lab.Echo/Chat", "open", unended()));
    channel.runtime.block_on(async {
        let _watch = channel.start("/lab.Echo/Forever", "watch", stream::iter([vec![1]])).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut open).await.is_err());
    });
    let dropped = Channel::open(setup.v4());
    let unfinished =
        async { tokio::time::timeout(Duration::from_secs(1), dropped.start("/lab.Echo/Chat", "", unended())).await };
    assert!(dropped.runtime.block_on(unfinished).is_err());
    drop(dropped);

    let expected = [("sent_4xx", 1), ("probe", 1), ("sent_open", 1), ("cancelled", 1), ("open_stream", 1)];
    assert_outcomes(&agent, &expected);
    let copies = setup.shadow.records();
    assert!(copies.len() == 2 && !copies.iter().any(|copy| copy.headers.concat().contains("x-call")), "{copies:?}");
}

/// Passes one connection on behind a PROXY header, which goes in the same segment as the client's first bytes or alone.
fn behind_proxy(to: SocketAddr, header: &'static [u8], is_alone: bool) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut client, mut pod) = (listener.accept().unwrap().0, TcpStream::connect(to).unwrap());
        pod.set_nodelay(true).unwrap();
        let mut preface = [0; 24];
        client.read_exact(&mut preface).unwrap();
        let first = [header, &preface].concat();
        first.chunks(if is_alone { header.len() } else { first.len() }).for_each(|part| pod.write_all(part).unwrap());
        let (mut from_pod, mut to_client) = (pod.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from_pod, &mut to_client));
        io::copy(&mut client, &mut pod)
    });
    address
}

#[test]
fn http2_is_copied_behind_a_proxy_header_and_beside_http1() {
    const V1: &[u8] = b"PROXY TCP4 192.0.2.1 192.0.2.2 50000 8080\r\n";
    const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\xc3\x50\x1f\x90";
    let setup = MirrorLab::new();
    let production = setup.web_pod.workload("record");
    let agent = setup.agent(mirrored("100"), "");
    let mut http1 = Connection::open(setup.v4());
    for (number, (header, is_alone)) in [(V1, false), (V1, true), (V2, false), (V2, true)].into_iter().enumerate() {
        call_unary(&Channel::open(behind_proxy(setup.v4(), header, is_alone)), 2 * number..2 * number + 2);
        assert_eq!(http1.status(&get(&format!("/{number}"), "")), 200);
    }
    // A body that looks like the start of HTTP/2 costs its own copy, and no later one.
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let request = post("/body", "", preface);
    assert_eq!(http1.ask(&[&request[..request.len() - preface.len()], preface]).status, 200);
    assert_eq!(http1.status(&get("/after", "")), 200);
    setup.lab.lb.sh(&format!("curl --silent --noproxy * --http2-prior-knowledge http://{}/status/404?a=b", setup.v6()));

    eventually("the copies", Some(1), || final_outcomes(&agent).get("sent_4xx").copied());
    assert_copies_are_of(&production.records(), &setup.shadow.records());
    assert_eq!(setup.shadow.records().iter().filter(|copy| copy.line != "POST /body").count(), 14);
    assert!(final_outcomes(&agent).into_keys().all(|outcome| outcome != "malformed"));
}

#[test]
fn an_accepted_upgrade_is_copied_and_compared_from_its_first_request_on() {
    let setup = MirrorLab::new();
    let backend_pod = setup.node.pod();
    let _backend = backend_pod.workload("");
    let backend = format!("--backend={},8080", backend_pod.v4);
    let mut nghttpx = setup.web_pod.host.command("nghttpx");
    nghttpx.args(["--conf=/dev/null", "--single-process", "--single-thread", "--frontend=*,8080;no-tls", &backend]);
    let production = setup.web_pod.host.spawn("nghttpx", &mut nghttpx);
    production.await_log("Listening on");
    let agent = setup.agent(mirrored("100").annotated("mirror-compare", "body"), "");

    let urls = ["/first", "/second", "/status/404"].map(|path| format!("http://{}{path}", setup.v4()));
    let frames = setup.lab.lb.sh(&format!("nghttp --upgrade --verbose --padding 20 --continuation {}", urls.join(" ")));
    assert!(frames.contains("HTTP Upgrade success") && frames.contains("padlen="), "{frames}");
    assert_outcomes(&agent, &[("sent_2xx", 2), ("sent_4xx", 1)]);
    assert_eq!(setup.mirrored(), ["GET /first".into(), format!("GET {}", urls[1]), format!("GET {}", urls[2])]);
    eventually("the pairs", Some(3.0), || agent.find_metric("shadow_pairs", &["compared"]));
    let report = String::from_utf8(setup.node.cli("diff default/web").stdout).unwrap();
    assert!(report.contains("200 → 200") && report.contains("404 → 404"), "{report}");
}

#[test]
fn a_planted_wrong_status_and_a_wrong_field_are_told_from_noise() {
    let lab = Lab::new();
    let node = lab.node();
    let pods = [("web", ""), ("shadow", "price status"), ("control", "")].map(|(name, regressions)| {
        let pod = node.pod();
        (grpc::shop(&pod, regressions), name, pod)
    });
    let web = mirrored("100").annotated("mirror-compare", "body").annotated("mirror-control", "control:80");
    let backings = pods.iter().flat_map(|(_, name, pod)| backing(name, pod));
    node.set_manifests(
        &[web, cluster_ip("shadow"), cluster_ip("control")].into_iter().chain(backings).collect::<Vec<_>>(),
    );
    let agent = node.agent(&format!("{MIRRORING} --mirror-timeout 1m"));
    await_tap(&agent, true);

    for (method, status) in [("Order", "OK"), ("Refund", "PERMISSION_DENIED"), ("Track", "OK")] {
        let production = (pods[0].2.v4, 8080).into();
        assert_eq!(grpc::call_from_python(&lab.lb, production, &format!("/shop.Shop/{method}"), 100), [status; 100]);
    }
    eventually("the pairs", Some(300.0), || agent.find_metric("shadow_pairs", &["compared"]));
    println!("{}", String::from_utf8_lossy(&node.cli("diff default/web").stdout));
    let report = serde_json::from_slice(&node.cli("diff default/web -o json").stdout).unwrap();
    let planted = ["gRPC /shop.Shop/Order value $.4.2", "gRPC /shop.Shop/Refund status PERMISSION_DENIED → NOT_FOUND"];
    assert_eq!(compare::findings(&report, "differs"), planted);
    let noise = ["order $.4.1", "value $.2", "value $.3"].map(|what| format!("gRPC /shop.Shop/Order {what}"));
    assert_eq!(compare::findings(&report, "noise"), noise);
}

/// The other kernels' guests run this.
#[test]
fn the_tap_reads_both_directions_of_http2() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("100").annotated("mirror-compare", "body"), "--mirror-timeout 1m");
    let proxied = behind_proxy(setup.v4(), b"PROXY UNKNOWN\r\n", false);
    assert_eq!(Channel::open(proxied).call([mixed_call(1), mixed_call(4)]), [Code::Ok; 2]);
    assert_outcomes(&agent, &[("sent_2xx", 2)]);
    eventually("the pairs", Some(2.0), || agent.find_metric("shadow_pairs", &["compared"]));
}

#[test]
fn a_shadow_that_closes_its_connections_after_a_few_streams_gets_each_copy_once() {
    let MirrorLab { shadow, web_pod, shadow_pod, node, lab } = MirrorLab::new();
    drop(shadow);
    let shadow = nodepulse_lab::nginx(
        &shadow_pod.host,
        "log_format paths $uri; keepalive_requests 7; http2_max_concurrent_streams 3;\n\
         server { listen 8080 http2; access_log /dev/stdout paths; return 204; }",
    );
    let setup = MirrorLab { shadow, web_pod, shadow_pod, node, lab };
    let _production = setup.web_pod.workload("");
    let agent = setup.agent(mirrored("100"), "--mirror-timeout 1m");
    let mut paths: Vec<_> = (0..100).map(|number| format!("/{number}")).collect();
    setup.lab.lb.sh(&format!("h2load -n100 -m10 -B http://{} {}", setup.v4(), paths.join(" ")));
    assert_outcomes(&agent, &[("sent_2xx", 100)]);
    paths.sort();
    // nginx logs a request after it has responded.
    eventually("the copies", paths, || {
        let mut copies: Vec<_> =
            setup.shadow.log().lines().filter(|line| line.starts_with('/')).map(String::from).collect();
        copies.sort();
        copies
    });
}

//! Loss, floods and limits. Every load is bounded, and stays between the lab's own hosts.

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
    net::Shutdown,
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use nodepulse_common::{
    layout::MAX_PORTS,
    outcome::{Hook, Outcome},
};
use nodepulse_lab::{
    HealthChecker, Reply,
    client::{self, GET, PROXY_V1, VERBOSE},
    eventually,
    objects::*,
    rig::{Effect, Rig, Segment},
};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{PORT, REFUSED, WITHOUT_PROXY, web, web_node};

#[test]
fn with_packets_lost_and_answers_changing_every_response_is_whole_and_valid() {
    const AGENT_PATIENCE: Duration = Duration::from_secs(10);

    let (lab, node) = web_node();
    let remote = lab.remote();
    let to = node.v4(PORT);
    let _agent = node.agent(WITHOUT_PROXY);
    let valid = [0, 2, 100].map(|count| {
        node.set_manifests(&web(count));
        eventually("the answer", Ok(count), || lab.lb.health_check(to).map(|(_, weight)| weight));
        lab.lb.send(to, &[GET]).unwrap().comparable()
    });
    lab.lb
        .nft("table ip lossy { chain through { type filter hook forward priority 0; numgen random mod 10 0 drop; }; }");

    let kinds: [(&[&[u8]], bool); 6] = [
        (&[GET], false),
        (&[GET], true),
        (&[PROXY_V1, GET], false),
        (&[PROXY_V1, GET], true),
        (&[&GET[..9], &GET[9..]], false),
        (&[&GET[..9], &GET[9..]], true),
    ];
    let check = |(pieces, half_close): (&[&[u8]], bool)| {
        let mut stream = client::connect(to)?;
        pieces.iter().try_for_each(|piece| stream.write_all(piece))?;
        if half_close {
            stream.shutdown(Shutdown::Write)?;
        }
        client::exchange(&mut stream, &[])
    };
    let outcome_of = |kind @ (pieces, half_close): (&[&[u8]], bool)| {
        let started = Instant::now();
        let error = match check(kind).map(Reply::comparable) {
            Ok(reply) => {
                let index = valid.iter().position(|valid| *valid == reply);
                return index.unwrap_or_else(|| panic!("{reply:?}")).to_string();
            }
            Err(error) => error,
        };
        let is_reset =
            matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::NotConnected | ErrorKind::BrokenPipe);
        // After several losses in a row, TCP's back-off outlasts the client's patience, or the agent's with half a request.
        let is_timeout = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
        if is_timeout || is_reset && started.elapsed() >= AGENT_PATIENCE {
            return "timeout".into();
        }
        // A segment that overtakes the first is known by its cookie, which another SYN may just have replaced. That
        // happens once in about a hundred runs.
        assert!(is_reset && (pieces.len() > 1 || half_close), "{error}");
        "cookie replaced".into()
    };
    let mut outcomes = BTreeMap::<_, u32>::new();
    thread::scope(|scope| {
        let client = |kind| {
            remote.enter();
            (0..10).map(|_| outcome_of(kind)).collect::<Vec<_>>()
        };
        let clients: Vec<_> = kinds.iter().cycle().take(90).map(|kind| scope.spawn(move || client(*kind))).collect();
        for count in [0, 2, 100].into_iter().cycle().take(1000) {
            if clients.iter().all(|client| client.is_finished()) {
                break;
            }
            node.set_manifests(&web(count));
            thread::sleep(Duration::from_millis(500));
        }
        for outcome in clients.into_iter().flat_map(|client| client.join().unwrap()) {
            *outcomes.entry(outcome).or_default() += 1;
        }
    });
    assert!(outcomes.remove("cookie replaced").unwrap_or(0) <= 2, "{outcomes:?}");
    assert!(outcomes.remove("timeout").unwrap_or(0) <= 18 && outcomes.len() >= 2, "{outcomes:?}");
    assert!(remote.counter("Tcp", "RetransSegs") > 100 && node.count(Hook::Tc, Outcome::Early) > 0);
}

#[test]
fn an_answer_that_is_replaced_all_the_time_is_never_torn() {
    /// No two have the same name, count or length, so that a mixture of two is none of them.
    const ANSWERS: [(&str, u32); 3] = [("a/b", 0), ("long-namespace/long-name", 1), ("default/other", 20)];
    const MIN_WRITES: usize = 20_000;
    /// How often a response must differ from the one before it, to show that reads and writes have overlapped.
    const MIN_CHANGES: u32 = 100;
    const TIME_LIMIT: Duration = Duration::from_secs(90);

    Rig::each(|rig| {
        let request = rig.connect().then("PA", GET);
        // The rig checks the checksum, and the parser the length.
        let parse = |reply: Segment| Reply::parse(&reply.payload, false).unwrap().comparable();
        let valid = ANSWERS.map(|(service, count)| {
            rig.answer_with(service, count);
            let reply = parse(rig.reply(&request));
            assert_eq!(reply.summary(), (if count == 0 { 503 } else { 200 }, count));
            assert_eq!(reply.json()["localEndpoints"], count);
            reply
        });

        let mut write = rig.writer();
        let changes = AtomicU32::new(0);
        let has_seen_enough = || changes.load(Ordering::Relaxed) >= MIN_CHANGES;
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let started = Instant::now();
                for (writes, (service, count)) in ANSWERS.into_iter().cycle().enumerate() {
                    if writes >= MIN_WRITES && (has_seen_enough() || started.elapsed() > TIME_LIMIT) {
                        break;
                    }
                    write(service, count);
                }
            });
            let mut previous = None;
            while !writer.is_finished() {
                // A request is dropped if its answer changes while the response is written.
                let Effect::Replied(reply) = rig.send(&request) else { continue };
                let reply = parse(reply);
                assert!(valid.contains(&reply), "{reply:?}");
                if previous.is_some_and(|previous| previous != reply) {
                    changes.fetch_add(1, Ordering::Relaxed);
                }
                previous = Some(reply);
            }
        });
        assert!(has_seen_enough(), "the responses changed only {changes:?} times");
    });
}

#[test]
fn a_syn_flood_fails_no_health_check_and_no_memory() {
    const SYNS: u32 = 300_000;
    let (lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    let checkers =
        [&[GET][..], &[PROXY_V1, GET], &[VERBOSE]].map(|pieces| HealthChecker::start(&lab.lb, node.v4(PORT), pieces));
    checkers[2].await_checks(100);
    let resident = agent.resident();

    let raw = lab.lb.run(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP))).unwrap();
    // The flood comes from ports that the health checks do not use, so that each flow in the map is known by its port.
    let syn = Segment {
        from: node.lb_v4(0),
        to: node.v4(PORT),
        seq: 0,
        ack: 0,
        flags: "S".into(),
        options: Vec::new(),
        payload: Vec::new(),
    };
    // The raw socket adds the Ethernet and IP headers.
    let mut tcp = syn.frame().split_off(34);
    for n in 0..SYNS {
        tcp[..2].copy_from_slice(&(1024 + (n % 30_000) as u16).to_be_bytes());
        tcp[4..8].copy_from_slice(&n.to_be_bytes());
        raw.send_to(&tcp, &node.v4(0).into()).unwrap();
    }
    assert_eq!(checkers.map(HealthChecker::finish), [["200 weight 2"]; 3]);
    assert!(node.count(Hook::Tc, Outcome::SynAck) > u64::from(SYNS) * 9 / 10);
    assert!(agent.resident() < resident + (4 << 20));

    let flows = aya::maps::MapData::from_pin(node.pin_dir.join("shared/np_flows"))
        .and_then(aya::maps::Map::from_map_data)
        .unwrap();
    let flows = aya::maps::HashMap::<_, [u32; 10], [u32; 7]>::try_from(flows).unwrap();
    let peer_ports: Vec<_> = flows.keys().map(|tuple| tuple.unwrap()[9]).collect();
    assert!(!peer_ports.is_empty(), "health checks with a PROXY header make flows");
    assert!(peer_ports.iter().all(|port| *port >= 33000), "a SYN made a flow");
}

#[test]
fn ten_thousand_stalled_connections_fail_no_health_check_and_little_memory() {
    let cases = [
        (WITHOUT_PROXY, b"GET / HT".as_slice(), "handoff_limit"),
        (WITHOUT_PROXY, &[b'x'; 2048], "connection_limit"),
        ("--datapath userspace", b"GET", "connection_limit"),
    ];
    for (flags, start, reason) in cases {
        let (lab, node) = web_node();
        let agent = node.agent(flags);
        let checkers = [&[GET][..], &[VERBOSE]].map(|pieces| HealthChecker::start(&lab.lb, node.v4(PORT), pieces));
        let mut resident = Vec::new();
        let mut stalled = Vec::new();
        for round in 0..100 {
            if round % 5 == 0 {
                // A health check that is held up for 1,024 newer connections is itself a stalled one.
                checkers.iter().for_each(|checker| checker.await_checks(1));
            }
            for _ in 0..100 {
                let mut stream = lab.lb.run(|| client::connect(node.v6(PORT))).unwrap();
                stream.write_all(start).unwrap();
                stalled.push(stream);
            }
            // A handoff behind them in the ring shows that the agent has kept up.
            assert_eq!(lab.lb.send(node.v6(PORT), &[VERBOSE]).unwrap().status, 200);
            resident.push(agent.resident());
        }
        assert_eq!(checkers.map(HealthChecker::finish), [["200 weight 2"]; 2]);
        let refused = |reason| agent.metric("refusals_total", &[reason]);
        assert!(refused(reason) > 0.0 && refused(reason) + refused("stalled") >= 10_000.0 - 1024.0, "{reason}");
        assert!(resident[99] < resident[29] + (8 << 20), "{resident:?}");
    }
}

#[test]
fn ports_beyond_the_limit_are_refused_counted_and_taken_once_there_is_room() {
    let (lab, node) = web_node();
    let ports =
        |count: u32| (0..count as u16).map(|n| dual_stack(service(&format!("s{n}"), 20000 + n))).collect::<Vec<_>>();
    let last = 20000 + MAX_PORTS as u16;
    node.set_manifests(&ports(MAX_PORTS));
    let agent = node.agent(&format!("{WITHOUT_PROXY} --lease 5m"));
    assert_eq!([node.v4(20000), node.v6(last - 1)].map(|to| lab.lb.health_check(to)), [Ok((503, 0)); 2]);

    node.set_manifests(&[ports(MAX_PORTS + 1), vec![ready("s1", 1)]].concat());
    eventually("a full map still takes changes", Ok((200, 1)), || lab.lb.health_check(node.v4(20001)));
    assert_eq!((agent.metric("refusals_total", &["map_full"]), lab.lb.health_check(node.v4(last))), (2.0, REFUSED));

    node.set_manifests(&ports(MAX_PORTS + 1)[1..]);
    eventually("it gets the room", Ok((503, 0)), || lab.lb.health_check(node.v4(last)));
}

//! Standalone mode, and what happens where BPF cannot be loaded.

use std::net::TcpListener;

use nodepulse_lab::{
    Artefact,
    client::{GET, PROXY_V1},
    eventually, eventually_within, nginx,
    objects::*,
};
use serde_json::json;

use crate::{HALF_THE_DEFAULT_GRACE, PORT, REFUSED, WITHOUT_PROXY, web, web_node};

#[test]
fn without_bpf_only_auto_in_standalone_mode_carries_on() {
    let (lab, node) = web_node();
    let start = |capabilities, flags: &str| {
        node.start_build(&Artefact::Agent.path(), capabilities, &format!("{} {flags}", node.manifests_flag()))
    };
    for (capabilities, flags, cause, remedy) in [
        (Some("-all"), "", "lacks CAP_BPF", "run it as root"),
        (None, "--pin-dir /run/pins", "not in a BPF file system", "mount -t bpf"),
    ] {
        for combination in [WITHOUT_PROXY, "--datapath tc", "--datapath xdp"] {
            let refusal = start(capabilities, &format!("{flags} {combination}")).await_failure();
            assert!(refusal.contains(cause) && refusal.contains(remedy), "{refusal}");
        }
        let agent = start(capabilities, flags).ready();
        assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)));
        assert!(agent.log().contains("so the agent answers every health check itself") && agent.log().contains(cause));
    }
    assert!(
        start(None, &format!("{WITHOUT_PROXY} --datapath userspace")).await_failure().contains("add --mode standalone")
    );
    let blind = start(None, &format!("{WITHOUT_PROXY} --node-health-port 10256"));
    assert!(blind.await_failure().contains("it needs a --proxy-health-url"));
}

#[test]
fn only_standalone_mode_listens_and_it_waits_quietly_for_a_port() {
    let (_lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    assert_eq!(node.host.health_check(node.v4(PORT)), REFUSED);
    drop(agent);

    let squatter = node.host.run(|| TcpListener::bind(("0.0.0.0", PORT))).unwrap();
    let agent = node.agent("");
    nodepulse_lab::throughout(std::time::Duration::from_secs(3), "the kernel answers meanwhile", Ok((200, 2)), || {
        node.lb.health_check(node.v4(PORT))
    });
    drop(squatter);
    eventually("it gets the port", Ok((200, 2)), || node.host.health_check(node.v4(PORT)));
    assert_eq!(agent.log().matches("cannot listen").count(), 1);
}

#[test]
fn the_userspace_datapath_retires_an_earlier_agents_programs() {
    let (lab, node) = web_node();
    drop(node.agent(""));
    node.set_manifests(&web(5));
    let _agent = node.agent("--datapath userspace");
    eventually("hyper answers", (Ok((200, 5)), false), || (lab.lb.health_check(node.v4(PORT)), node.pin_dir.exists()));
}

#[test]
fn the_node_health_port_fails_healthz_alone_for_a_node_that_is_leaving() {
    let (lab, node) = web_node();
    let proxy = nginx(&node.host, "server { listen 9000; return 200; }");
    let _agent = node.agent("--node-health-port 10256 --proxy-health-url http://127.0.0.1:9000/ --proxy-grace 1s");
    let statuses = || ["/healthz", "/livez"].map(|path| lab.lb.get(node.v4(10256), path).unwrap().status);
    let healthz = lab.lb.send(node.v6(10256), &[PROXY_V1, GET]).unwrap().json();
    assert_eq!(
        (&healthz["healthy"], &healthz["nodeEligible"], healthz["currentTime"].is_string()),
        (&json!(true), &json!(true), true)
    );

    let taint = json!([{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }]);
    for leaving in [
        self::node(&node).with("spec.taints", taint),
        self::node(&node).with("metadata.deletionTimestamp", "2026-01-01T00:00:00Z"),
    ] {
        node.set_manifests(&[web(2).as_slice(), &[leaving]].concat());
        eventually("it is leaving", [503, 200], statuses);
        assert_eq!(lab.lb.health_check(node.v4(PORT)), Ok((200, 2)), "health ports do not care");
        node.set_manifests(&web(2));
        eventually("it stays after all", [200, 200], statuses);
    }

    // Standalone there is nobody to pass a health check to, so a proxy that is gone fails it.
    drop(proxy);
    eventually_within(HALF_THE_DEFAULT_GRACE, "the proxy is gone", ([503, 503], Ok((503, 2))), || {
        (statuses(), lab.lb.health_check(node.v4(PORT)))
    });
}

#[test]
fn node_port_addresses_mean_what_they_mean_to_kube_proxy() {
    let (lab, node) = web_node();
    node.host.sh("ip address add 198.18.1.3/24 dev eth0");
    let v4_only = json!([{ "type": "InternalIP", "address": node.v4(0).ip() }]);
    node.set_manifests(&[web(2).as_slice(), &[self::node(&node).with("status.addresses", v4_only)]].concat());
    let places = [
        (&lab.lb, node.v4(PORT)),
        (&lab.lb, ([198, 18, 1, 3], PORT).into()),
        (&lab.lb, node.v6(PORT)),
        (&node.host, ([127, 0, 0, 1], PORT).into()),
    ];
    for datapath in ["tc", "userspace"] {
        for (rule, expected) in [
            ("198.18.1.2/32", [true, false, true, false]),
            ("fd99::/64", [true, true, false, true]),
            ("primary", [true, false, true, false]),
            ("primary,localhost", [true, false, false, true]),
            ("primary,all", [true; 4]),
        ] {
            let _agent = node.agent(&format!("--datapath {datapath} --node-port-addresses {rule}"));
            eventually(&format!("{datapath}, {rule}"), expected, || {
                places.map(|(from, to)| from.health_check(to).is_ok())
            });
        }
    }
}

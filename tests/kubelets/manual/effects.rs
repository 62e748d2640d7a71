//! What each command of the manual must bring about.

use std::{
    fs,
    io::{Read, Write},
    thread::sleep,
    time::Duration,
};

use nodepulse::kernel::Maps;
use nodepulse_lab::{
    HealthChecker,
    client::{self, GET},
    kubernetes::{HEALTH_PORT, MONITOR_PORT, NODE_PORT, Worker, eventually_slowly},
    nginx,
};
use serde_json::json;

use super::{
    cluster::{
        AnsweredBy::{Agent, Proxy},
        ManualCluster, NEXT_TAG, PINS, PLAIN, image,
    },
    fleet,
};

/// Runs a command, and checks what it did.
type RunAndCheck = fn(&mut ManualCluster, &str);

/// A command gets the first row whose words it has. One with no row gets [`leaves_the_answers_right`].
pub const EFFECTS: &[(&str, RunAndCheck)] = &[
    ("observe=true", observes),
    ("logs daemonset/nodepulse", |cluster, command| assert!(cluster.run(command).contains("starting"))),
    ("label --overwrite node", |cluster, command| {
        cluster.run(command);
        cluster.await_answered_by([Proxy; 3]);
    }),
    ("--set canary=true", answers_on_the_canary_alone),
    ("observe=false", answers_on_all_nodes),
    ("service web nodepulse.io/ignore=true", |cluster, command| {
        cluster.run(command);
        cluster.await_answered_by([Proxy; 3]);
        cluster.kubernetes.kubectl("annotate service web nodepulse.io/ignore-");
        cluster.await_answered_by([Agent; 3]);
    }),
    ("node --all nodepulse.io/ignore=true", |cluster, command| {
        cluster.run(command);
        cluster.await_answered_by([Proxy; 3]);
    }),
    ("node --all nodepulse.io/ignore-", answers_on_all_nodes),
    ("image.tag=", |cluster, command| replaces_the_image_and_loses_no_check(cluster, command, NEXT_TAG)),
    ("helm rollback", |cluster, command| {
        replaces_the_image_and_loses_no_check(cluster, command, env!("CARGO_PKG_VERSION"));
    }),
    ("monitoring.podMonitor=true", sets_up_monitoring),
    ("helm uninstall", leaves_the_answers_to_the_proxy),
    ("cleanup=true", removes_the_pins),
    ("helm install", answers_on_all_nodes),
    ("deploy/nodepulse.yaml | kubectl apply", answers_on_all_nodes),
    ("kubectl delete -f deploy/nodepulse.yaml", leaves_the_answers_to_the_proxy),
    ("kubectl nodepulse status", |cluster, command| {
        fleet::prints(cluster, command, &["worker-3 ready 0.1.0 beside-proxy", "default/web 32080 2 1 2"]);
    }),
    ("kubectl nodepulse explain web --node", fleet::explains_one_nodes_changes),
    ("kubectl nodepulse explain", |cluster, command| {
        fleet::prints(
            cluster,
            command,
            &["2 in, 1 out", "worker-1 1 50.0%", "[empty] no ready endpoint", "worker-3 0 0.0%"],
        );
    }),
    ("kubectl nodepulse drain", fleet::drains_until_released),
    ("kubectl nodepulse undrain", fleet::undrains),
    ("examples/plugin-reader.yaml", fleet::lets_a_user_look),
    ("holdNodeRemoval.enabled=true", fleet::holds_a_node_until_released),
    ("nodepulse status", |cluster, command| assert!(cluster.run(command).contains("default/web"))),
    ("nodepulse explain", |cluster, command| assert!(cluster.run(command).starts_with("[ok] default/web"))),
    ("nodePortAddresses={primary}", answers_at_the_primary_address_alone),
    ("mode=standalone", answers_without_kube_proxy),
    ("assume-endpoints=1", |cluster, command| {
        cluster.run(command);
        cluster.await_answers([(200, 1); 3]);
    }),
    ("adaptive-weight=true", lowers_a_failing_pods_weight),
    ("kubectl nodepulse top", |cluster, command| {
        // Each agent reads its meter once a second, at a moment of its own.
        eventually_slowly("both pods are in the table", 2, || cluster.run(command).matches("\nweb-").count());
        fleet::prints(cluster, command, &["LATENCY FACTOR web-", "% - 0.", "worker-2"]);
    }),
    ("weight-per-endpoint=10", |cluster, command| {
        cluster.run(command);
        cluster.await_answers([(200, 10), (200, 10), (503, 0)]);
    }),
    ("weight-factor=1.5", |cluster, command| {
        cluster.run(command);
        cluster.await_answers([(200, 15), (200, 10), (503, 0)]);
    }),
    ("nodepulse.io/drain=true", |cluster, command| {
        cluster.run(command);
        cluster.await_answers([(503, 0), (200, 10), (503, 0)]);
    }),
    ("drainOnTaints={ToBeDeletedByClusterAutoscaler}", |cluster, command| {
        drains_while_marked(cluster, command, "taint", "ToBeDeletedByClusterAutoscaler", "=1:NoSchedule");
    }),
    ("drainOnTaints={karpenter.sh/disrupted", |cluster, command| {
        drains_while_marked(cluster, command, "taint", "karpenter.sh/disrupted", ":NoSchedule");
    }),
    ("drainOnLabels=", |cluster, command| {
        drains_while_marked(cluster, command, "label", "node.kubernetes.io/exclude-from-external-load-balancers", "=");
    }),
    ("--set nodeHealthPort=10256", |cluster, command| {
        cluster.run(command);
        eventually_slowly("each node's own health", [Some(200); 3], || cluster.on_each_node(node_level_status));
    }),
    ("lease=5m", lengthens_the_lease),
    ("agentCheckPort=10292", answers_the_agent_check),
    ("probe-period=", probes_the_pods),
    ("nodepulse.io/mirror-compare=body", |cluster, command| drop(cluster.run(command))),
    ("nodepulse diff web", compares_the_shadow),
    ("nodepulse.io/mirror-to=shadow:80", mirrors_by_annotation),
    ("apply -f examples/mirror-route.yaml", mirrors_by_route),
    ("get httproute", shows_the_route_accepted),
    ("apply -f examples/mirror-grpc-route.yaml", |cluster, command| drop(cluster.run(command))),
    ("get grpcroute", shows_the_route_accepted),
    ("privileged=false", keeps_three_capabilities),
    ("probeSources={192.0.2.0/24}", answers_those_sources_alone),
];

fn shows_the_route_accepted(cluster: &mut ManualCluster, command: &str) {
    let is_accepted = || cluster.run(command).contains(r#""status":"True","type":"Accepted""#);
    eventually_slowly("the route is accepted", true, is_accepted);
}

/// The least that any command must do: every node's status stays true.
pub fn leaves_the_answers_right(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    eventually_slowly("each node's status", PLAIN.map(|(status, _)| Ok(status)), || {
        cluster.on_each_node(|worker| worker.lb.health_check(worker.v4(HEALTH_PORT)).map(|(status, _)| status))
    });
}

fn has_pins(worker: &Worker) -> bool {
    worker.file(PINS).exists()
}

fn observes(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    cluster.kubernetes.await_agents();
    cluster.await_answered_by([Proxy; 3]);
    assert_eq!(cluster.on_each_node(has_pins), [false; 3]);
    assert_eq!(cluster.on_each_node(|worker| worker.metrics("nodepulse_observed_differences_total 0").len()), [1; 3]);
}

fn answers_on_the_canary_alone(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    cluster.await_answered_by([Agent, Proxy, Proxy]);
    cluster.await_answers(PLAIN);
    // The observers stay on the other nodes.
    cluster.kubernetes.await_agents();
    assert_eq!(cluster.on_each_node(has_pins), [true, false, false]);
}

fn answers_on_all_nodes(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    cluster.kubernetes.await_chart_rollout();
    cluster.await_answered_by([Agent; 3]);
    cluster.await_answers(PLAIN);
    assert_eq!(cluster.kubernetes.chart_pods().len(), 3);
}

fn replaces_the_image_and_loses_no_check(cluster: &mut ManualCluster, command: &str, tag: &str) {
    let checkers = cluster.on_each_node(|worker| HealthChecker::start(&worker.lb, worker.v4(HEALTH_PORT), &[GET]));
    cluster.run(command);
    let running = |worker: &Worker| cluster.kubernetes.agent_pod(worker)["spec"]["containers"][0]["image"].clone();
    assert_eq!(cluster.on_each_node(running), [image(tag).as_str(); 3]);
    cluster.await_answered_by([Agent; 3]);
    assert_eq!(
        checkers.map(HealthChecker::finish),
        PLAIN.map(|(status, weight)| [format!("{status} weight {weight}")])
    );
}

fn sets_up_monitoring(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    let stored =
        |root: &str, kind: &str| cluster.kubernetes.get(&format!("{root}/namespaces/kube-system/{kind}/nodepulse"));
    assert!(stored("/apis/monitoring.coreos.com/v1", "prometheusrules")["spec"]["groups"][0]["rules"].is_array());
    assert!(stored("/api/v1", "configmaps")["data"]["nodepulse.json"].is_string());
    // As Prometheus would: the pods that the selector finds, at the port that is named.
    let monitor = &stored("/apis/monitoring.coreos.com/v1", "podmonitors")["spec"];
    let selector = &monitor["selector"];
    let pods = cluster.kubernetes.chart_pods();
    assert_eq!(pods.len(), 3);
    for pod in pods {
        let label = |key: &str| &pod["metadata"]["labels"][key];
        assert!(selector["matchLabels"].as_object().unwrap().iter().all(|(key, value)| label(key) == value));
        for term in selector["matchExpressions"].as_array().into_iter().flatten() {
            assert!(term["values"].as_array().unwrap().contains(label(term["key"].as_str().unwrap())));
        }
        let port = &pod["spec"]["containers"][0]["ports"][0];
        assert_eq!(
            (&port["name"], &port["containerPort"]),
            (&monitor["podMetricsEndpoints"][0]["port"], &json!(MONITOR_PORT))
        );
    }
    assert_eq!(cluster.on_each_node(|worker| worker.metric("nodepulse_build_info")), [1.0; 3]);
}

fn leaves_the_answers_to_the_proxy(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    eventually_slowly("the chart's pods", 0, || cluster.kubernetes.chart_pods().len());
    cluster.await_answered_by([Proxy; 3]);
    cluster.await_answers(PLAIN);
}

fn removes_the_pins(cluster: &mut ManualCluster, command: &str) {
    assert_eq!(cluster.on_each_node(has_pins), [true; 3]);
    cluster.run(command);
    assert_eq!(cluster.on_each_node(has_pins), [false; 3]);
}

fn answers_at_the_primary_address_alone(cluster: &mut ManualCluster, command: &str) {
    let worker = cluster.first();
    worker.host.sh("ip address add 198.18.1.3/24 dev eth0");
    // Only the agent understands a PROXY header.
    let status = || {
        let reply = worker.lb.send(([198, 18, 1, 3], HEALTH_PORT).into(), &[&[client::PROXY_V1, GET].concat()]);
        reply.ok().map(|reply| reply.status)
    };
    eventually_slowly("the status at a second address", Some(200), status);
    cluster.run(command);
    eventually_slowly("the status at a second address", Some(400), status);
    cluster.await_answered_by([Agent; 3]);
    worker.host.sh("ip address delete 198.18.1.3/24 dev eth0");
}

/// The lab has no Cilium. kube-proxy stops, its rules stay, and nginx stands in for Cilium's own health.
fn answers_without_kube_proxy(cluster: &mut ManualCluster, command: &str) {
    for worker in &mut cluster.kubernetes.workers {
        worker.proxy = None;
        cluster
            .fake_servers
            .push(nginx(&worker.host, "server { listen 127.0.0.1:9879; location = /healthz { return 200; } }"));
    }
    cluster.run(command);
    cluster.await_answers(PLAIN);
    eventually_slowly("each node's own health", [Some(200); 3], || {
        cluster.on_each_node(|worker| worker.lb.get(worker.v4(10256), "/healthz").ok().map(|reply| reply.status))
    });
    let connections = cluster.first().host.sh("ss -Htnp state established dst 198.18.0.1:6443");
    assert!(connections.contains("nodepulse"), "the agent does not go through the Service: {connections}");
}

/// The status of a node's `/healthz` behind a PROXY header, which only the agent understands.
fn node_level_status(worker: &Worker) -> Option<u16> {
    worker.lb.send(worker.v4(10256), &[client::PROXY_V1, GET]).ok().map(|reply| reply.status)
}

/// `verb` is the command of kubectl that sets the `key`, which `rest` follows.
fn drains_while_marked(cluster: &mut ManualCluster, command: &str, verb: &str, key: &str, rest: &str) {
    cluster.run(command);
    let worker = cluster.first();
    let statuses = || {
        let of_service = worker.lb.health_check(worker.v4(HEALTH_PORT)).ok().map(|(status, _)| status);
        [of_service, node_level_status(worker)]
    };
    eventually_slowly("the statuses without the mark", [Some(200); 2], statuses);
    cluster.kubernetes.kubectl(&format!("{verb} node worker-1 {key}{rest}"));
    eventually_slowly("the statuses with the mark", [Some(503); 2], statuses);
    cluster.kubernetes.kubectl(&format!("{verb} node worker-1 {key}-"));
    eventually_slowly("the statuses without the mark", [Some(200); 2], statuses);
}

fn lengthens_the_lease(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    eventually_slowly("over four minutes of the lease are left", [true; 3], || {
        cluster.on_each_node(|worker| Maps::open(&worker.file(PINS)).unwrap().lease_left().as_secs() > 240)
    });
    let reply = cluster.lab.lb.send(cluster.first().v4(HEALTH_PORT), &[&client::proxy_v2(), GET]).unwrap();
    assert_eq!(reply.summary(), (200, 1));
}

fn answers_the_agent_check(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    eventually_slowly("the agent check has a weight", true, || {
        let mut stream = cluster.lab.lb.run(|| client::connect(cluster.first().v4(10292))).unwrap();
        let mut reply = String::new();
        stream.write_all(b"default/web\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply.trim_end().ends_with('%')
    });
}

fn probes_the_pods(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    let worker = cluster.first();
    let path = format!("/probes/default/{}/app/readyz", cluster.web.pods_on(&cluster.kubernetes, worker)[0].name);
    for (ready, status) in [(true, 200), (false, 503), (true, 200)] {
        cluster.web.set_ready(&cluster.kubernetes, worker, ready);
        eventually_slowly(&path, status, || worker.lb.get(worker.v4(MONITOR_PORT), &path).unwrap().status);
    }
    cluster.web.await_rollout(&cluster.kubernetes);
}

fn lowers_a_failing_pods_weight(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    eventually_slowly("the first node's answer", Ok((200, 5)), || {
        let worker = cluster.first();
        (0..20).for_each(|_| drop(worker.lb.get(worker.v4(NODE_PORT), "/status/500")));
        worker.lb.health_check(worker.v4(HEALTH_PORT))
    });
    let other = &cluster.kubernetes.workers[1];
    eventually_slowly("the second node's answer", Ok((200, 100)), || other.lb.health_check(other.v4(HEALTH_PORT)));
}

fn mirrors_by_annotation(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    let copies = await_copy(cluster, "/annotated");
    assert!(!copies.contains("secret"), "{copies}");
}

fn mirrors_by_route(cluster: &mut ManualCluster, command: &str) {
    // Or else the annotations would copy what the route does not.
    cluster.kubernetes.kubectl("annotate service web nodepulse.io/mirror-to- nodepulse.io/mirror-fraction-");
    cluster.run(command);
    await_copy(cluster, "/api/routed");
}

/// The shadow runs production's program.
fn compares_the_shadow(cluster: &mut ManualCluster, command: &str) {
    eventually_slowly("the verdict", Some("default/web: same".into()), || {
        await_copy(cluster, "/compared");
        cluster.run(&format!("{command} || true")).lines().next().map(String::from)
    });
}

/// Sends requests through a node port until the shadow has had one, and gives its log.
fn await_copy(cluster: &ManualCluster, path: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nHost: web\r\nAuthorization: secret\r\n\r\n");
    let mut log = String::new();
    eventually_slowly("the shadow has had a copy", true, || {
        let mut connection = cluster.lab.lb.run(|| client::Connection::open(cluster.first().v4(NODE_PORT)));
        for _ in 0..500 {
            assert_eq!(connection.status(request.as_bytes()), 200);
            // The shadow logs each request, and under a burst would be slower than production.
            sleep(Duration::from_millis(2));
        }
        log = cluster.kubernetes.kubectl("logs deployment/shadow");
        log.contains(path)
    });
    log
}

fn keeps_three_capabilities(cluster: &mut ManualCluster, command: &str) {
    answers_on_all_nodes(cluster, command);
    let status = fs::read_to_string(format!("/proc/{}/status", cluster.first().agent().unwrap())).unwrap();
    let net_admin = 1_u64 << 12;
    let perfmon = 1 << 38;
    let bpf = 1 << 39;
    assert!(status.contains(&format!("CapEff:\t{:016x}", net_admin | perfmon | bpf)), "{status}");
}

fn answers_those_sources_alone(cluster: &mut ManualCluster, command: &str) {
    cluster.run(command);
    cluster.await_answered_by([Proxy; 3]);
    // The load balancer takes an address in the range, for its checks of the first node.
    let lb = &cluster.lab.lb;
    let route = "198.18.1.2 dev node1 src 192.0.2.1";
    lb.sh("ip address add 192.0.2.1/32 dev lo");
    lb.sh(&format!("ip route add {route}"));
    cluster.await_answered_by([Agent, Proxy, Proxy]);
    lb.sh(&format!("ip route delete {route}"));
}

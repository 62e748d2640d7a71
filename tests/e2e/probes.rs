//! Pod probes, against real servers in pods.

use std::{
    fs,
    io::{ErrorKind, Read},
    net::TcpListener,
    time::Duration,
};

use nodepulse_lab::{
    Agent, Cluster, FakeApi, KubeProxy, Lab, Pod, Process, eventually, nginx, objects::*, throughout, tls_directives,
};
use serde_json::{Value, json};

use crate::{PORT, WITHOUT_PROXY};

/// The agent's flags for running pod probes, on a node with no service proxy.
pub const PROBING: &str = "--enable-probes --mode beside-proxy --proxy-health-url none";
const SECOND: Duration = Duration::from_secs(1);

fn web() -> Value {
    service("web", PORT).annotated("probe-period", "100ms")
}

/// A pod probe that asks port 8080 for a path.
pub fn get(path: &str) -> Value {
    json!({ "httpGet": { "port": 8080, "path": path } })
}

/// A container with this readiness probe, at a period so long that whatever happens is not kubelet's doing.
pub fn with_readiness_probe(name: &str, probe: Value) -> Value {
    container(name).with("readinessProbe", probe.with("periodSeconds", 3600))
}

/// The status and the reason that `/probes` gives for `POD/CONTAINER/PROBE`.
fn result(agent: &Agent, path: &str) -> (u16, String) {
    let reply = agent.admin(&format!("/probes/default/{path}"));
    let (_verdict, reason) = reply.body.trim().split_once(": ").unwrap();
    (reply.status, reason.into())
}

#[track_caller]
pub fn await_result(agent: &Agent, path: &str, status: u16, reason: &str) {
    eventually(path, (status, reason.into()), || result(agent, path));
}

#[test]
fn a_killed_pod_leaves_the_kernels_answer_and_comes_back_also_with_the_api_server_down() {
    let lab = Lab::new();
    let node = lab.node();
    let mut cluster = Cluster::start(&lab, &node);
    let tls = format!("server {{ listen 8443 ssl; {} return 204; }}", tls_directives(&lab.lb));
    let start = |name: &str, pod: &Pod| if name == "tls" { nginx(&pod.host, &tls) } else { pod.workload("") };
    let kinds = [
        ("http", get("/")),
        ("tls", json!({ "httpGet": { "port": 8443, "scheme": "HTTPS" } })),
        ("tcp", json!({ "tcpSocket": { "port": 8080 } })),
        ("grpc", json!({ "grpc": { "port": 9090 } })),
    ];
    let mut pods = kinds.map(|(name, probe)| {
        let pod = node.pod();
        cluster.apply(&[pod_object(name, &pod, &[with_readiness_probe("app", probe)])]);
        (name, start(name, &pod), pod)
    });
    cluster.apply(&[web(), slice("web", "web", &pods.each_ref().map(|(_, _, pod)| endpoint(pod.v4)))]);
    let _proxy = KubeProxy::start(&node, &cluster, "iptables", KubeProxy::EAGER);
    let agent = node.agent_in(&cluster, "--enable-probes");
    let answer = || lab.lb.health_check(node.v4(PORT));

    for api_is_up in [true, false] {
        for (name, ..) in &pods {
            eventually(name, 200, || result(&agent, &format!("{name}/app/readyz")).0);
        }
        eventually("all count", Ok((200, 4)), answer);
        if !api_is_up {
            cluster.kill_api();
            eventually("the agent notices", true, || agent.metric("watch_stale_seconds", &[]) > 0.0);
        }
        for (left, (name, server, _)) in (0..4).rev().zip(&mut pods) {
            server.kill();
            eventually(&format!("{name} leaves"), Ok((if left > 0 { 200 } else { 503 }, left)), answer);
            await_result(&agent, &format!("{name}/app/readyz"), 503, "failing: connection refused");
        }
        assert_eq!(node.host.health_check(node.v4(PORT)), Ok((200, 4)), "kube-proxy still counts them");
        let tree = String::from_utf8(node.cli("explain default/web").stdout).unwrap();
        assert_eq!(tree.matches("ready by its slice, but its readiness probe fails").count(), 4, "{tree}");

        for (name, server, pod) in &mut pods {
            *server = start(name, pod);
        }
        eventually("they come back", Ok((200, 4)), answer);
    }
}

#[test]
fn each_probe_gets_the_result_that_kubelet_would() {
    let lab = Lab::new();
    let node = lab.node();
    let pod = node.pod();
    let neighbour = node.pod();
    let bystander = neighbour.workload("record");
    let large = lab.file("large", vec![b'x'; 1 << 20]);
    let hops: String = (1..=10).map(|n| format!("location = /hop{n} {{ return 302 /hop{}; }}\n", n - 1)).collect();
    let config = format!(
        r#"server {{ listen 8443 ssl; {tls} return 204; }}
        server {{
            listen 8080; absolute_redirect off; {hops}
            location = /hop0 {{ return 200; }}
            location = /399 {{ return 399; }}
            location = /400 {{ return 400 "a secret body"; }}
            location = /away {{ return 302 http://{neighbour}:8080/; }}
            location = /secure {{ return 308 https://{own}:8443/; }}
            location = /large {{ limit_rate_after 32k; limit_rate 1k; alias {large}; }}
            location = /slow {{ limit_rate 1k; alias {large}; }}
            location = /to-host {{ return 302 /host; }}
            location = /host {{ set $seen $http_host$http_x_token; if ($seen = "shop.testsecret") {{ return 200; }} return 421; }}
            location = /plain {{ set $seen "$http_user_agent $http_accept $args"; if ($seen ~ "^kube-probe/\S+ \*/\* a=b%20c$") {{ return 200; }} return 422; }}
            location = /app-health/app/readyz {{ return 202; }}
        }}"#,
        tls = tls_directives(&lab.lb),
        own = pod.v4,
        neighbour = neighbour.v4,
        large = large.display(),
    );
    let _server = nginx(&pod.host, &config);
    let headers = json!([{ "name": "Host", "value": "shop.test" }, { "name": "X-Token", "value": "secret" }]);
    let unknown =
        "not run: it is of an unknown kind, or has a setting such as `protocol` or `mode` that the agent lacks";
    let rows = [
        (get("/399"), 200, "passing: HTTP 399"),
        (get("400"), 503, "failing: HTTP 400"),
        (get("/hop9"), 200, "passing: HTTP 200"),
        (get("/hop10"), 503, "failing: still redirected after 10 requests"),
        (get("/away"), 200, "passing: HTTP 302 to another host, not followed"),
        (get("/secure"), 200, "passing: HTTP 204"),
        (get("/large"), 200, "passing: HTTP 200"),
        (get("/slow").with("failureThreshold", 1), 503, "failing: no answer in time"),
        (get("/to-host").with("httpGet.httpHeaders", headers), 200, "passing: HTTP 200"),
        (get("/host"), 503, "failing: HTTP 421"),
        (get("/plain?a=b c"), 200, "passing: HTTP 200"),
        (get("/app-health/app/readyz"), 200, "passing: HTTP 202"),
        (get("/399").with("httpGet.port", "own"), 200, "passing: HTTP 399"),
        (get("/").with("httpGet.port", "other"), 404, "not run: the container has no port named \"other\""),
        (get("/").with("httpGet.scheme", "HTTPS"), 503, "failing: the TLS handshake failed"),
        (json!({ "tcpSocket": { "port": 8081 } }), 503, "failing: connection refused"),
        (get("/399").with("httpGet.protocol", "HTTP1"), 200, "passing: HTTP 399"),
        (get("/399").with("httpGet.protocol", "HTTP2"), 404, unknown),
        (json!({ "grpc": { "port": 9090, "mode": "TLS" } }), 404, unknown),
        (json!({ "exec": { "command": ["true"] } }), 404, "not run: it is an exec probe, which only kubelet can run"),
        (
            get("/").with("httpGet.host", neighbour.v4.to_string()),
            404,
            "not run: it sets `host`, and only the pod's own IP is ever dialled",
        ),
    ];
    let port = |name: &str| json!([{ "name": name, "containerPort": 8080 }]);
    let mut containers: Vec<_> = (0..)
        .zip(&rows)
        .map(|(n, (probe, ..))| with_readiness_probe(&format!("c{n}"), probe.clone()).with("ports", port("own")))
        .collect();
    containers.push(container("plain").with("ports", port("other")));
    let grpc = |service: &str| with_readiness_probe(service, json!({ "grpc": { "port": 9090, "service": service } }));
    node.set_manifests(&[
        web().annotated("probe-period", "500ms"),
        slice("web", "web", &[endpoint(pod.v4), endpoint(neighbour.v4)]),
        pod_object("a", &pod, &containers),
        pod_object("b", &neighbour, &[grpc("down"), grpc("unknown")]),
    ]);
    let agent = node.agent(PROBING);

    for (n, (_, status, reason)) in rows.iter().enumerate() {
        await_result(&agent, &format!("a/c{n}/readyz"), *status, reason);
    }
    await_result(&agent, "b/down/readyz", 503, "failing: NOT_SERVING");
    await_result(&agent, "b/unknown/readyz", 503, "failing: gRPC status NotFound");
    for absent in ["a/plain/readyz", "a/c0/livez", "a/nobody/readyz", "c/c0/readyz", "a/c0/healthz"] {
        assert_eq!(result(&agent, absent).0, 404, "{absent}");
    }
    assert_eq!(bystander.records(), []);
    let tree = agent.admin("/v1/services/default/web").body;
    assert!(tree.contains("not run: it is an exec probe") && tree.contains("it has never passed from here"), "{tree}");
    assert!(!(tree + &agent.log()).contains("secret"));
}

/// A node with one pod, `a`, that runs a recording workload.
fn one_pod() -> (Lab, nodepulse_lab::Node, Pod, Process) {
    let lab = Lab::new();
    let node = lab.node();
    let pod = node.pod();
    let server = pod.workload("record");
    (lab, node, pod, server)
}

/// The probed Service `web` with one endpoint, and that endpoint's Pod object.
fn objects(pod: &Pod, object: Value) -> [Value; 3] {
    [web(), slice("web", "web", &[endpoint(pod.v4)]), object]
}

#[test]
fn readiness_and_liveness_wait_for_the_startup_probe_and_the_initial_delay() {
    let (lab, node, pod, _) = one_pod();
    let started = lab.folder("flags").join("started");
    let asked = lab.file("asked", "");
    let config = format!(
        "log_format path $uri; server {{ listen 8080; access_log {} path; \
         location = /started {{ if (-f {}) {{ return 200; }} return 500; }} location / {{ return 200; }} }}",
        asked.display(),
        started.display()
    );
    let _server = nginx(&pod.host, &config);
    let each_second = |path: &str| get(path).with("periodSeconds", 1);
    let app = with_readiness_probe("app", get("/ready"))
        .with("livenessProbe", each_second("/live"))
        .with("startupProbe", each_second("/started"));
    let late = with_readiness_probe("late", get("/late").with("initialDelaySeconds", 3600));
    let sidecar = with_readiness_probe("sidecar", get("/sidecar")).with("restartPolicy", "Always");
    let object = pod_object("a", &pod, &[app, late])
        .with("spec.initContainers", json!([sidecar, with_readiness_probe("init", get("/init"))]));
    node.set_manifests(&objects(&pod, object));
    let agent = node.agent(PROBING);
    let count = |path: &str| fs::read_to_string(&asked).unwrap().lines().filter(|line| *line == path).count();

    await_result(&agent, "a/app/startupz", 503, "failing: HTTP 500");
    await_result(&agent, "a/sidecar/readyz", 200, "passing: HTTP 200");
    assert_eq!(result(&agent, "a/app/livez"), (503, "waiting for the container to start".into()));
    assert_eq!(["/ready", "/live", "/late", "/init"].map(count), [0; 4]);

    fs::write(&started, "").unwrap();
    await_result(&agent, "a/app/startupz", 200, "the container has started");
    eventually("nginx has logged all that came before liveness", true, || count("/live") > 0);
    let startups = count("/started");
    eventually("liveness runs", true, || count("/live") >= 3);
    assert!(count("/ready") > 2 * count("/live"), "readiness alone runs at the Service's period");
    assert_eq!((count("/started"), count("/late")), (startups, 0));
    assert_eq!(result(&agent, "a/late/readyz"), (503, "no result yet".into()));
}

#[test]
fn a_probe_that_never_passed_removes_nothing_and_a_veto_lapses_if_kubelet_disagrees() {
    let (lab, node, pod, _server) = one_pod();
    let block = |rule: &str| {
        pod.host.nft(&format!(
            "flush ruleset; table inet wall {{ chain in {{ type filter hook input priority 0; {rule} }}; }}"
        ));
    };
    let app = container("app").with("readinessProbe", get("/").with("periodSeconds", 1));
    let api = FakeApi::start(&lab, &node);
    api.apply(&objects(&pod, pod_object("a", &pod, &[app])));
    block("tcp dport 8080 reject with tcp reset;");
    let agent = node.agent_on_fake(&api, PROBING);
    let answer = || lab.lb.health_check(node.v4(PORT));
    await_result(&agent, "a/app/readyz", 503, "failing: connection refused");
    throughout(SECOND, "a blocked probe", Ok((200, 1)), answer);

    block("");
    await_result(&agent, "a/app/readyz", 200, "passing: HTTP 200");
    block("tcp dport 8080 reject with tcp reset;");
    eventually("the veto", Ok((503, 0)), answer);
    eventually("it lapses", Ok((200, 1)), answer);
    assert!(node.cli_text("explain default/web").contains("kubelet has had time to agree"));
}

/// The unit's own command line is run, with the unit's capabilities, which are those of every agent in the lab.
#[test]
fn in_the_example_for_bare_metal_a_dead_backend_stays_out() {
    let (lab, node, pod, mut server) = one_pod();
    let folder = lab.folder("etc");
    let backend = include_str!("../../examples/bare-metal/backend.yaml").replace("172.17.0.2", &pod.v4.to_string());
    fs::write(folder.join("backend.yaml"), backend).unwrap();
    let unit = include_str!("../../examples/bare-metal/nodepulse.service");
    let flags = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/nodepulse run ")).unwrap();
    let start =
        || node.start_agent(&flags.replace("%H", "host-1").replace("/etc/nodepulse", folder.to_str().unwrap())).ready();
    let agent = start();
    await_result(&agent, "backend/server/readyz", 200, "passing: HTTP 200");
    assert!(!agent.log().contains("WARN"), "{}", agent.log());

    let answer = || lab.lb.health_check(node.v4(30080));
    server.kill();
    eventually("the veto", Ok((503, 0)), answer);
    // A kubelet would have had 8 s.
    throughout(10 * SECOND, "it holds", Ok((503, 0)), answer);
    drop(agent);
    let agent = start();
    await_result(&agent, "backend/server/readyz", 503, "failing: connection refused");
    eventually("the next agent's veto", Ok((503, 0)), answer);
    let _server = pod.workload("");
    eventually("the backend is back", Ok((200, 1)), answer);
}

#[test]
fn the_agents_own_lack_of_descriptors_is_not_the_pods_failure() {
    let (lab, node, pod, _server) = one_pod();
    node.set_manifests(&objects(
        &pod,
        pod_object("a", &pod, &[with_readiness_probe("app", get("/").with("failureThreshold", 1))]),
    ));
    let agent = node.agent(PROBING);
    await_result(&agent, "a/app/readyz", 200, "passing: HTTP 200");
    let limit = |descriptors: u32| node.host.sh(&format!("prlimit --pid {} --nofile={descriptors}:", agent.pid()));
    limit(3);
    throughout(3 * SECOND, "no attempt can be made", Ok((200, 1)), || lab.lb.health_check(node.v4(PORT)));
    limit(1024);
    assert!(agent.metric("pod_probes_total", &["skipped"]) > 0.0);
    assert_eq!(agent.metric("pod_probes_total", &["failed"]), 0.0);
}

#[test]
fn only_a_local_pods_own_address_is_dialled_and_only_on_request() {
    let (_lab, node, pod, server) = one_pod();
    let object = || pod_object("a", &pod, &[with_readiness_probe("app", get("/"))]);
    // Checks that an agent on these objects dials nothing, and gives what it says of the Service and of the pod probe.
    let never_dials = |flags: &str, objects: &[Value]| {
        node.set_manifests(objects);
        let agent = node.agent(flags);
        throughout(SECOND / 2, "asking starts no pod probe", 404, || result(&agent, "a/app/readyz").0);
        let tree = agent.admin("/v1/services/default/web").body;
        assert_eq!(server.records(), [], "{tree}");
        let (_, reason) = result(&agent, "a/app/readyz");
        (tree, reason)
    };
    const UNOWNED: &str = "not run: no Pod of the Service's namespace owns the address on this node";
    for (flags, object, why) in [
        (WITHOUT_PROXY, object(), "not run: the agent runs without --enable-probes"),
        (PROBING, object().with("metadata.namespace", "other"), UNOWNED),
        (PROBING, object().with("spec.nodeName", "worker-2"), UNOWNED),
        (PROBING, object().with("spec.hostNetwork", true), UNOWNED),
    ] {
        let (tree, _) = never_dials(flags, &objects(&pod, object));
        assert!(tree.contains(why), "{why}: {tree}");
    }

    let without_period = [service("web", PORT), slice("web", "web", &[endpoint(pod.v4)]), object()];
    let (tree, reason) = never_dials(PROBING, &without_period);
    assert_eq!(reason, "not run: the Pod is an endpoint of no Service with nodepulse.io/probe-period");
    assert!(tree.contains("1 ready endpoint on this node") && !tree.contains("readiness probe"), "{tree}");

    node.set_manifests(&objects(&pod, object()));
    let agent = node.agent(PROBING);
    eventually("with nothing in the way, the pod is dialled", false, || server.records().is_empty());
    assert!(agent.admin("/v1/services/default/web").body.contains("readiness probe"));
}

#[test]
fn probes_keep_to_the_nodes_rate_and_to_one_attempt_in_flight() {
    let (_lab, node, pod, server) = one_pod();
    let containers: Vec<_> = (0..20).map(|n| with_readiness_probe(&format!("c{n}"), get("/"))).collect();
    node.set_manifests(&objects(&pod, pod_object("a", &pod, &containers)));
    let started = std::time::Instant::now();
    let agent = node.agent(&format!("{PROBING} --probe-rate 20"));
    eventually("probes arrive", true, || server.records().len() >= 60);
    assert!(server.records().len() as f64 <= 20.0 * started.elapsed().as_secs_f64() + 4.0);

    drop((agent, server));
    let _server = pod.workload("hang");
    node.set_manifests(&objects(
        &pod,
        pod_object("a", &pod, &[with_readiness_probe("app", get("/").with("timeoutSeconds", 600))]),
    ));
    let _agent = node.agent(PROBING);
    let open = || pod.host.sh("ss -Htn state established").lines().count();
    eventually("an attempt hangs", 1, open);
    throughout(SECOND, "no other starts", 1, open);
}

#[test]
fn an_attempt_ends_with_a_reset() {
    let (_lab, node, pod, _server) = one_pod();
    let listener = pod.host.run(|| TcpListener::bind((pod.v4, 7000))).unwrap();
    let probe = with_readiness_probe("app", json!({ "tcpSocket": { "port": 7000 } }));
    node.set_manifests(&objects(&pod, pod_object("a", &pod, &[probe])));
    let agent = node.agent(PROBING);
    eventually("the probe passes", 200, || agent.admin("/probes/default/a/app/readyz").status);
    let (mut connection, _) = listener.accept().unwrap();
    assert_eq!(connection.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_passing_probe_is_503_while_the_proxy_is_unhealthy_and_monitors_get_no_reason() {
    let (lab, node, pod, _server) = one_pod();
    let sick = lab.folder("flags").join("sick");
    let _proxy = nginx(
        &node.host,
        &format!("server {{ listen 10256; if (-f {}) {{ return 503; }} return 200; }}", sick.display()),
    );
    node.set_manifests(&objects(&pod, pod_object("a", &pod, &[with_readiness_probe("app", get("/"))])));
    let agent = node.agent("--enable-probes --proxy-health-url http://127.0.0.1:10256/livez --monitor-addr :10291");
    await_result(&agent, "a/app/readyz", 200, "passing: HTTP 200");
    fs::write(sick, "").unwrap();
    await_result(&agent, "a/app/readyz", 503, "the service proxy is unhealthy or unreachable");
    let reply = lab.lb.get(node.v4(10291), "/probes/default/a/app/readyz").unwrap();
    assert_eq!((reply.status, reply.body.as_str()), (503, "fail\n"));
}

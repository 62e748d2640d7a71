//! Watches that resume, notice silence, wait when they are told to, and survive any one object.

use std::{
    fs,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use nodepulse_lab::{
    Agent, ApiRequest, Cluster, FakeApi, HealthChecker, Lab, Node, client::GET, eventually, eventually_within, haproxy,
    objects::*, throughout,
};
use serde_json::json;

use crate::{PORT, SLICE_LISTS};

const STANDALONE: &str = "--mode standalone";
/// A wait that is far more than it takes to notice silence, and far less than a watch lasts.
const SOON: Duration = Duration::from_secs(25);
/// The latest time that the API server stores.
const LAST_SECOND: &str = "9999-12-31T23:59:59Z";

fn is_stale(agent: &Agent) -> bool {
    agent.metric("watch_stale_seconds", &[]) > 0.0
}

#[track_caller]
fn await_count(node: &Node, count: u32) {
    let status = if count > 0 { 200 } else { 503 };
    eventually_within(SOON, "the answer", Ok((status, count)), || node.lb.health_check(node.v4(PORT)));
}

/// Drops every packet of the node's open connections to a port of the load balancer's host. New ones work.
fn silence_connections(node: &Node, port: u16) {
    let sockets = node.host.sh(&format!("ss -Htn state established dport = :{port}"));
    let local_ports: Vec<_> =
        sockets.lines().filter_map(|line| line.split_whitespace().nth(2)?.rsplit(':').next()).collect();
    node.lb.nft(&format!(
        "table ip hole {{ chain in {{ type filter hook input priority 0; ip saddr {0} tcp sport {{ {1} }} drop; }}; \
         chain out {{ type filter hook output priority 0; ip daddr {0} tcp dport {{ {1} }} drop; }}; }}",
        node.v4(0).ip(),
        local_ports.join(", ")
    ));
}

/// A fake API server that has the Service `web` with two endpoints.
fn web_on_fake_api() -> (Lab, Node, FakeApi) {
    let lab = Lab::new();
    let node = lab.node();
    let fake_api = FakeApi::start(&lab, &node);
    fake_api.apply(&[service("web", PORT), ready("web", 2)]);
    (lab, node, fake_api)
}

/// The requests so far for a page of a list of all objects of a kind.
fn pages(fake_api: &FakeApi, plural: &str) -> Vec<ApiRequest> {
    fake_api.requests().into_iter().filter(|request| request.lists_all(plural)).collect()
}

#[test]
fn silent_frozen_and_reset_connections_are_resumed_with_no_list_and_no_polling() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    let relay = "defaults\n timeout connect 5s\n timeout client 1h\n timeout server 1h\n\
                 listen api\n bind 198.18.0.1:7443\n server api 198.18.0.1:6443\n";
    let proxy = haproxy(&lab.lb, relay);
    let config = fs::read_to_string(cluster.agent_flag().trim_start_matches("--kubeconfig ")).unwrap();
    let config = lab.file("kubeconfig", config.replace(":6443", ":7443"));
    let agent = node.start_agent(&format!("--kubeconfig {} {STANDALONE}", config.display())).ready();
    let lists = || cluster.served(SLICE_LISTS);
    eventually("the agent's first list is counted", true, || lists() > 0);
    let costly = || (lists(), cluster.served(&["/version"]));
    let before = costly();

    silence_connections(&node, 7443);
    cluster.apply(&[ready("web", 0)]);
    await_count(&node, 0);
    eventually("the all-clear", false, || is_stale(&agent));

    // Its kernel still acknowledges everything, as a frozen API server's does.
    proxy.freeze();
    eventually_within(SOON, "the silence is noticed", true, || is_stale(&agent));
    cluster.apply(&[ready("web", 3)]);
    proxy.signal(Signal::SIGCONT);
    await_count(&node, 3);
    eventually("the all-clear", false, || is_stale(&agent));

    drop(proxy);
    cluster.apply(&[ready("web", 1)]);
    let _proxy = haproxy(&lab.lb, relay);
    await_count(&node, 1);
    eventually("the all-clear", false, || is_stale(&agent));
    assert_eq!(costly(), before, "lists of slices, and requests for /version");
}

#[test]
fn without_http2_silence_is_noticed_too_and_an_idle_agent_asks_nothing() {
    let (_lab, node, fake_api) = web_on_fake_api();
    let agent = node.agent_on_fake(&fake_api, STANDALONE);
    let requests = || fake_api.requests().len();
    throughout(Duration::from_secs(6), "the number of requests", requests(), requests);

    silence_connections(&node, fake_api.address.port());
    fake_api.apply(&[ready("web", 0)]);
    await_count(&node, 0);
    eventually("the all-clear", false, || is_stale(&agent));
    let lists = pages(&fake_api, "endpointslices");
    assert_eq!(lists.iter().map(|list| list.parameter("resourceVersion")).collect::<Vec<_>>(), [Some("0")]);
}

#[test]
fn a_backlog_is_never_answered_from_and_a_stopped_agent_doubts_what_it_reads() {
    let (lab, node, fake_api) = web_on_fake_api();
    let agent = node.agent_on_fake(&fake_api, &format!("{STANDALONE} --lease 2m"));
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);

    agent.freeze();
    fake_api.apply(&(3..=20).map(|count| ready("web", count)).collect::<Vec<_>>());
    throughout(Duration::from_secs(6), "the kernel's answer", Ok((200, 2)), || lab.lb.health_check(node.v4(PORT)));
    // The backlog then outlasts a short watch.
    fake_api.delay_events(Duration::from_millis(150));
    agent.signal(Signal::SIGCONT);
    await_count(&node, 20);
    checker.await_checks(2);
    assert_eq!(checker.finish(), ["200 weight 2", "200 weight 20"]);
    assert_eq!(pages(&fake_api, "endpointslices").len(), 1);
}

#[test]
fn only_an_expired_kind_is_listed_again_and_never_from_an_older_cache() {
    let (lab, node, fake_api) = web_on_fake_api();
    fake_api.freeze_cache();
    let agent = node.agent_on_fake(&fake_api, STANDALONE);
    fake_api.apply(&[ready("web", 3)]);
    await_count(&node, 3);
    let checker = HealthChecker::start(&lab.lb, node.v4(PORT), &[GET]);
    checker.await_checks(1);

    // The Services move on, so that their version does not expire with the slices'.
    fake_api.apply(&[service("other", PORT + 1)]);
    eventually("the other Service", Ok((503, 0)), || lab.lb.health_check(node.v4(PORT + 1)));
    throughout(Duration::from_secs(1), "the watches are current", false, || is_stale(&agent));
    fake_api.compact_after(&[]);
    eventually("the slices are listed again", true, || pages(&fake_api, "endpointslices").len() > 1);
    fake_api.apply(&[ready("web", 4)]);
    await_count(&node, 4);
    checker.await_checks(2);
    assert_eq!(checker.finish(), ["200 weight 3", "200 weight 4"]);
    let lists = pages(&fake_api, "endpointslices");
    let versions: Vec<_> = lists.iter().map(|list| list.parameter("resourceVersion")).collect();
    assert_eq!(versions, [Some("0"), Some("0"), None], "the cache is tried, and found to be behind");
    assert_eq!((pages(&fake_api, "services").len(), agent.metric("watch_errors_total", &[])), (1, 0.0));
}

#[test]
fn a_renewal_is_no_loss_and_a_restored_cluster_is_listed_again() {
    let (_lab, node, fake_api) = web_on_fake_api();
    fake_api.apply(&vec![ready("web", 2); 20]);
    let agent = node.agent_on_fake(&fake_api, STANDALONE);
    let all_clears = || agent.log().matches("in step with the API server").count();
    let watches = || fake_api.requests().iter().filter(|request| request.is_watch()).count();
    throughout(Duration::from_secs(1), "the watches are current", false, || is_stale(&agent));
    let before = watches();
    fake_api.end_watches();
    eventually("the watches are renewed", before + 3, watches);
    fake_api.apply(&[ready("web", 3)]);
    await_count(&node, 3);
    assert_eq!(all_clears(), 1, "{}", agent.log());

    // A restore takes the API server away for a while.
    fake_api.throttle(|_| Some(1));
    fake_api.restore(&[self::node(&node), service("web", PORT), ready("web", 1)]);
    eventually("the loss is noticed", true, || is_stale(&agent));
    fake_api.throttle(|_| None);
    await_count(&node, 1);
}

#[test]
fn a_throttled_list_waits_and_goes_on_from_its_page() {
    const RETRY_AFTER: u32 = 2;
    let (_lab, node, fake_api) = web_on_fake_api();
    fake_api.apply(&(0..3000).map(|n| cluster_ip(&format!("s{n}"))).collect::<Vec<_>>());
    fake_api.disable_cache();
    let mut count = 0;
    fake_api.throttle(move |request| {
        count += u32::from(request.lists_all("services"));
        (request.lists_all("services") && count % 3 == 0).then_some(RETRY_AFTER)
    });
    let _agent = node.agent_on_fake(&fake_api, STANDALONE);
    await_count(&node, 2);

    let pages = pages(&fake_api, "services");
    let retries: Vec<_> = pages.iter().zip(&pages[1..]).filter(|(page, _)| page.status == 429).collect();
    assert!(retries.len() > 1, "{pages:?}");
    for (refused, retry) in retries {
        assert_eq!(retry.parameters, refused.parameters);
        assert!(retry.at - refused.at >= Duration::from_secs(RETRY_AFTER.into()));
    }
}

#[test]
fn a_throttled_event_is_offered_again_when_the_api_server_says() {
    let (_lab, node, fake_api) = web_on_fake_api();
    fake_api.apply(&[service("web", PORT).annotated("weight-per-endpoint", "heavy")]);
    fake_api.throttle(|request| (request.plural == "events").then_some(2));
    let _agent = node.agent_on_fake(&fake_api, STANDALONE);
    let offers = || -> Vec<Instant> {
        fake_api.requests().iter().filter(|request| request.plural == "events").map(|request| request.at).collect()
    };
    eventually_within(SOON, "the Event is offered again", true, || offers().len() > 1);
    assert!(offers()[1] - offers()[0] >= Duration::from_secs(2));
}

#[test]
fn times_that_any_user_can_store_fail_nothing() {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let pod = node.pod();
    let _workload = pod.workload("");
    let app = container("app").with("readinessProbe", json!({ "tcpSocket": { "port": 8080 } }));
    let condition = json!([{ "type": "Odd", "status": "True", "lastTransitionTime": LAST_SECOND }]);
    let taint = json!([{ "key": "odd", "effect": "NoExecute", "timeAdded": LAST_SECOND }]);
    let objects = [
        service("web", PORT).annotated("probe-period", "1s"),
        slice("web", "web", &[endpoint(pod.v4)]),
        pod_object("web", &pod, &[app]).with("status.conditions", condition.clone()),
        self::node(&node).with("status.conditions", condition).with("spec.taints", taint),
    ];
    let flags = format!("{} {STANDALONE} --enable-probes", cluster.agent_flag());
    let watching = node.start_agent(&flags).ready();
    cluster.apply(&objects);
    let entry = json!([{
        "manager": "odd", "operation": "Update", "time": LAST_SECOND, "apiVersion": "v1",
        "fieldsType": "FieldsV1", "fieldsV1": { "f:metadata": { "f:labels": { "f:odd": {} } } },
    }]);
    let path = "/api/v1/namespaces/default/services/web";
    let stored = cluster.must("PUT", path, &cluster.fetch(&objects[0]).with("metadata.managedFields", entry));
    assert_eq!(stored["metadata"]["managedFields"][0]["time"], LAST_SECOND);

    let follows = |agent: &Agent, count| {
        let others = (1..count).map(|n| endpoint(format!("198.19.100.{n}")));
        cluster.apply(&[slice("web", "web", &others.chain([endpoint(pod.v4)]).collect::<Vec<_>>())]);
        await_count(&node, count);
        eventually("the Pod is probed", 200, || agent.admin("/probes/default/web/app/readyz").status);
        assert!(!agent.log().contains("WARN"), "{}", agent.log());
    };
    follows(&watching, 2);
    drop(watching);
    follows(&node.start_agent(&flags).ready(), 3);
}

#[test]
fn an_unreadable_object_is_named_and_affects_only_itself() {
    let (lab, node, fake_api) = web_on_fake_api();
    let skipped = [endpoint("198.19.100.1"), endpoint("fd19::1"), json!({ "addresses": [] }), endpoint("198.19.100.2")];
    fake_api.apply(&[
        slice("web", "web", &skipped).with("ports.0.appProtocol", 7),
        service("listed", PORT + 1).with("spec.ports", "many"),
        ready("odd", 1).with("endpoints.0.conditions.ready", "perhaps"),
    ]);
    let agent = node.agent_on_fake(&fake_api, &format!("{STANDALONE} --node-health-port 10256"));
    await_count(&node, 2);
    fake_api.apply(&[service("watched", PORT + 2).with("spec.type", 7), ready("web", 3)]);
    await_count(&node, 3);
    for name in ["listed", "odd", "watched"] {
        agent.await_log(&format!("name=\"{name}\""));
    }
    assert!(!is_stale(&agent));

    // A Node that cannot be read is not taken for one that has been deleted.
    let healthz = || lab.lb.get(node.v4(10256), "/healthz").unwrap().status;
    fake_api.apply(&[self::node(&node).with("status.addresses", 7)]);
    eventually("the Node is not known", true, || is_stale(&agent));
    assert_eq!((lab.lb.health_check(node.v4(PORT)), healthz()), (Ok((200, 3)), 200));
    fake_api.apply(&[self::node(&node)]);
    eventually("the all-clear", false, || is_stale(&agent));
    fake_api.delete(&self::node(&node));
    eventually("a deleted Node fails /healthz", 503, healthz);
}

#[test]
fn more_watches_than_one_connection_takes_keep_no_request_waiting() {
    let lab = Lab::new();
    let cluster = Cluster::start_with(&lab, &lab.node(), "--http2-max-streams-per-connection=100");
    lab.lb.enter();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = nodepulse::source::api::connect(Some(&cluster.kubeconfig)).await.unwrap();
        let mut watches = Vec::new();
        for count in 0..150 {
            let request = hyper::Request::get("/api/v1/namespaces/none/pods?watch=true&resourceVersion=0")
                .body(Vec::new())
                .unwrap();
            let opened = tokio::time::timeout(SOON, client.request_stream(request)).await;
            watches.push(opened.unwrap_or_else(|_| panic!("watch {count} is kept waiting")).unwrap());
        }
    });
}

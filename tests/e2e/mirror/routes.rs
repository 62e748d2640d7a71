//! HTTPRoutes, and their status.

use nodepulse_lab::{Artefact, Cluster, client::Connection, gateway::*};
use serde_json::json;

use super::*;

/// Starts `nodepulse route-status`, without any capability.
pub(super) fn route_status(setup: &MirrorLab, cluster: &Cluster) -> Process {
    let arguments = format!("route-status --kubeconfig {}", cluster.kubeconfig.display());
    setup
        .node
        .host
        .spawn("route-status", &mut setup.node.nodepulse_with(&Artefact::Agent.path(), Some("-all"), &arguments))
}

/// The reasons of our conditions on a route, once they are about its present form.
fn conditions(cluster: &Cluster, route: &Value) -> Vec<String> {
    let stored = cluster.fetch(route);
    let entries = stored["status"]["parents"].as_array().into_iter().flatten();
    let ours = entries.filter(|entry| entry["controllerName"] == "nodepulse.io/mirror");
    let current = ours
        .flat_map(|entry| entry["conditions"].as_array().unwrap())
        .filter(|condition| condition["observedGeneration"] == stored["metadata"]["generation"]);
    current
        .map(|condition| format!("{} {}", condition["status"].as_str().unwrap(), condition["reason"].as_str().unwrap()))
        .collect()
}

#[track_caller]
pub(super) fn await_conditions(cluster: &Cluster, route: &Value, expected: &[&str]) {
    eventually("the conditions", expected.iter().map(ToString::to_string).collect(), || conditions(cluster, route));
}

/// The conditions of a route that works.
pub(super) const ACCEPTED: &[&str] = &["True Accepted", "True ResolvedRefs"];
/// The conditions of a route that has lost its rate to an old CRD.
pub(super) const RATE_LOST: &[&str] = &["False UnsupportedValue", "True ResolvedRefs", "True StoredUnderOldCRD"];
/// The message by which version 0.1.0 marks a route that has lost its rate, and knows the mark.
const RELEASED_MARK: &str = "the HTTPRoute CRD drops `percent` and `fraction`, or did when this route was stored, which \
                             would mirror everything: install Gateway API v1.3 or later, and apply the route again with its rate";

#[test]
fn routes_work_once_their_crds_are_installed_and_their_status_tells_the_truth() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let far_pod = setup.node.pod();
    let far = far_pod.workload("record");
    let cluster = Cluster::start(&setup.lab, &setup.node);
    cluster.apply(&setup.objects(cluster_ip("web")));
    let elsewhere = [vec![cluster_ip("far")], backing("far", &far_pod)].concat();
    cluster.apply(
        &elsewhere.into_iter().map(|object| object.with("metadata.namespace", "kube-public")).collect::<Vec<_>>(),
    );
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let _status = route_status(&setup, &cluster);
    agent.await_log("the routes that need it are read once it is there");
    cluster.install(&crds());

    let to_far = mirror("far").with("requestMirror.backendRef.namespace", "kube-public");
    let under = |prefix: &str| json!([{ "path": { "type": "PathPrefix", "value": prefix } }]);
    let by_all = json!([{ "method": "POST", "headers": [{ "name": "X-Test", "value": "1" }], "queryParams": [{ "name": "q", "value": "a b" }] }]);
    let rules = json!([
        { "matches": under("/api"), "filters": [mirror("shadow"), to_far.with("requestMirror.fraction", json!({ "numerator": 25, "denominator": 50 }))] },
        { "matches": under("/api/private") },
        { "matches": under("/rare"), "filters": [mirror("shadow").with("requestMirror.percent", 20)] },
        { "matches": by_all, "filters": [mirror("shadow")], "backendRefs": [{ "name": "web", "port": 80 }] },
    ]);
    let main = route("main", rules);
    let theirs = json!({
        "parentRef": { "group": "", "kind": "Service", "name": "web" }, "controllerName": "example.com/mesh",
        "conditions": [{ "type": "Accepted", "status": "True", "reason": "Accepted", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" }],
    });
    cluster.apply(&[main.clone().with("status", json!({ "parents": [theirs] }))]);
    await_conditions(&cluster, &main, &["True Accepted", "False RefNotPermitted"]);
    await_reason(&setup, &agent, "no ReferenceGrant lets this namespace use kube-public/far");
    await_reason(&setup, &agent, "default/shadow:80: 1 endpoint(s)");
    await_tap(&agent, true);

    let mut connection = Connection::open(setup.v4());
    for target in ["/api", "/api/a", "/apiary", "/api/private/a", "/?q=a+b"] {
        connection.ask(&[&get(target, "X-Test: 1\r\n")]);
    }
    for (target, header) in [("/?q=a%20b", "x-test: 1\r\n"), ("/?q=a%20b", "X-Test: 2\r\n"), ("/?q=a", "X-Test: 1\r\n")]
    {
        connection.ask(&[&post(target, header, b"")]);
    }
    assert_outcomes(&agent, &[("sent_2xx", 3), ("no_match", 5)]);
    assert_eq!(
        (setup.mirrored(), far.records()),
        (["GET /api", "GET /api/a", "POST /?q=a%20b"].map(String::from).into(), vec![])
    );

    cluster.apply(&[grant("kube-public")]);
    await_conditions(&cluster, &main, ACCEPTED);
    await_reason(&setup, &agent, "25/50 of requests under \"/api\" to kube-public/far:80: 1 endpoint(s)");
    for _ in 0..500 {
        for target in ["/api/b", "/rare"] {
            connection.ask(&[&get(target, "")]);
        }
    }
    final_outcomes(&agent);
    let count = |line: &str| setup.mirrored().iter().filter(|own| *own == line).count();
    assert_eq!(count("GET /api/b"), 500);
    assert_share(count("GET /rare"), 500, 0.2);
    assert_share(far.records().len(), 500, 0.5);
    await_reason(&setup, &agent, "warning: a service mesh would apply this route too, and answer 500");
    assert!(cluster.fetch(&main)["status"].to_string().contains("warning: a service mesh"));
    let version = || cluster.fetch(&main)["metadata"]["resourceVersion"].take();
    throughout(Duration::from_secs(1), "a true status is not written again", version(), version);

    let all = || route("main", json!([{ "filters": [mirror("shadow")] }]));
    let redirect = json!({ "type": "RequestRedirect", "requestRedirect": { "scheme": "https" } });
    let unsupported = ["False UnsupportedValue", "True ResolvedRefs"];
    for (route, expected) in [
        (all().with("spec.rules.0.filters", json!([mirror("shadow"), redirect])), unsupported),
        (
            all().with("spec.rules.0.matches", json!([{ "path": { "type": "RegularExpression", "value": "/a.*" } }])),
            unsupported,
        ),
        (all().with("spec.rules.0.backendRefs", json!([{ "name": "shadow", "port": 80 }])), unsupported),
        (all().with("spec.rules.0.timeouts", json!({ "request": "1s" })), unsupported),
        (all().annotated("mirror-strip-header", "Cookie"), unsupported),
        (all().with("spec.parentRefs.0.port", 81), ["False NoMatchingParent", "True ResolvedRefs"]),
        (
            all().with("spec.parentRefs.0.namespace", "kube-public"),
            ["False NotAllowedByListeners", "True ResolvedRefs"],
        ),
    ] {
        cluster.apply(&[all()]);
        await_conditions(&cluster, &main, ACCEPTED);
        await_tap(&agent, true);
        cluster.apply(&[route]);
        await_conditions(&cluster, &main, &expected);
        await_tap(&agent, false);
    }
    cluster.apply(&[route("main", json!([{ "filters": [mirror("absent")] }]))]);
    await_conditions(&cluster, &main, &["True Accepted", "False BackendNotFound"]);
    cluster.apply(&[cluster_ip("absent")]);
    await_conditions(&cluster, &main, ACCEPTED);

    cluster.delete(&cluster_ip("absent"));
    let alias = json!({ "type": "ExternalName", "externalName": "example.com", "ports": [{ "port": 80 }] });
    cluster.apply(&[cluster_ip("absent").with("spec", alias)]);
    await_conditions(&cluster, &main, &["True Accepted", "False InvalidKind"]);
    await_reason(&setup, &agent, "default/absent is an ExternalName Service");

    let modifier = json!({ "type": "RequestHeaderModifier", "requestHeaderModifier": { "remove": ["X-Secret"] } });
    let rules = json!([{ "filters": [mirror("shadow")] }, { "matches": under("/edited"), "filters": [modifier, mirror("shadow")] }]);
    cluster.apply(&[route("main", rules)]);
    await_conditions(&cluster, &main, &["True Accepted", "True ResolvedRefs", "True UnsupportedValue"]);
    assert!(cluster.fetch(&main)["status"].to_string().contains("PartiallyInvalid"));
    await_reason(&setup, &agent, "spec.rules[1]: a passive tap cannot apply the filter");
    await_reason(&setup, &agent, "default/shadow:80: 1 endpoint(s)");
    eventually("the other rule works", true, || {
        for target in ["/edited", "/plain"] {
            connection.ask(&[&get(target, "")]);
        }
        count("GET /plain") > 0
    });
    assert_eq!(count("GET /edited"), 0);

    cluster.apply(&[all().with("metadata.labels", Value::Null)]);
    eventually("only the other controller's entry is left", json!([theirs]), || {
        cluster.fetch(&main)["status"]["parents"].take()
    });
    await_tap(&agent, false);
}

#[test]
fn a_crd_that_drops_the_rate_turns_the_rule_off() {
    let setup = MirrorLab::new();
    let cluster = Cluster::start(&setup.lab, &setup.node);
    let [_, grants] = crds();
    cluster.install(&[crd_without_rates(), grants]);
    // As the API server would have stored a route that asks for 1%.
    let pruned = route("main", json!([{ "filters": [mirror("shadow")] }]));
    cluster.apply(&[setup.objects(cluster_ip("web")), vec![pruned.clone()]].concat());
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let _status = route_status(&setup, &cluster);
    await_conditions(&cluster, &pruned, RATE_LOST);
    await_reason(&setup, &agent, "the HTTPRoute CRD drops `percent` and `fraction`");
    assert_tap_stays_off(&agent);

    // A newer CRD does not bring the rate back.
    cluster.install(&crds());
    let other = route("other", json!([{ "filters": [mirror("shadow").with("requestMirror.percent", 0)] }]));
    eventually("the CRD keeps rates", true, || {
        cluster.apply(std::slice::from_ref(&other));
        cluster.fetch(&other).to_string().contains("percent\":0")
    });
    await_conditions(&cluster, &other, ACCEPTED);
    drop((agent, _status));
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let _status = route_status(&setup, &cluster);
    await_reason(&setup, &agent, "the HTTPRoute CRD drops `percent` and `fraction`");
    assert_tap_stays_off(&agent);
    let restored = pruned.with("spec.rules.0.filters.0.requestMirror.percent", 1);
    cluster.apply(std::slice::from_ref(&restored));
    await_conditions(&cluster, &restored, ACCEPTED);
    await_tap(&agent, true);
}

#[test]
fn a_route_that_has_lost_its_rate_stays_off_until_it_is_given_one() {
    let setup = MirrorLab::new();
    let cluster = Cluster::start(&setup.lab, &setup.node);
    cluster.install(&crds());
    let pruned = route("main", json!([{ "filters": [mirror("shadow")] }]));
    let released = json!({
        "parentRef": pruned["spec"]["parentRefs"][0], "controllerName": "nodepulse.io/mirror",
        "conditions": [{
            "type": "Accepted", "status": "False", "reason": "UnsupportedValue", "message": RELEASED_MARK,
            "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z",
        }],
    });
    let web = setup.objects(cluster_ip("web"));
    cluster.apply(&web);
    cluster.apply(&[pruned.clone().with("status", json!({ "parents": [released] }))]);
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let _status = route_status(&setup, &cluster);
    let await_first = |expected: &str| {
        eventually("the first condition", Some(expected.into()), || conditions(&cluster, &pruned).into_iter().next());
    };
    let assert_off = || {
        await_conditions(&cluster, &pruned, RATE_LOST);
        await_reason(&setup, &agent, "the HTTPRoute CRD drops `percent` and `fraction`");
        assert_tap_stays_off(&agent);
    };

    cluster.delete(&web[0]);
    await_first("False NoMatchingParent");
    let stored = cluster.fetch(&pruned);
    let is_released_mark = |condition: &Value| {
        condition["message"] == RELEASED_MARK && condition["observedGeneration"] == stored["metadata"]["generation"]
    };
    assert!(stored["status"]["parents"][0]["conditions"].as_array().unwrap().iter().any(is_released_mark), "{stored}");
    cluster.apply(&web);
    assert_off();

    cluster.apply(&[pruned.clone().with("metadata.labels", Value::Null)]);
    await_first("True StoredUnderOldCRD");
    cluster.apply(std::slice::from_ref(&pruned));
    assert_off();

    cluster.apply(&[pruned.clone().with("spec.rules.0.matches", json!([{ "method": "GET" }]))]);
    assert_off();

    cluster.apply(&[pruned.clone().with("spec.rules.0.filters.0.requestMirror.percent", 100)]);
    await_conditions(&cluster, &pruned, ACCEPTED);
    await_tap(&agent, true);
}

#[test]
fn a_route_that_a_mesh_would_not_deliver_to_its_parent_gets_a_warning() {
    let setup = MirrorLab::new();
    let to = |port: u16| json!([{ "name": "web", "port": port }]);
    let plain = |name| route(name, json!([{ "filters": [mirror("shadow")], "backendRefs": to(80) }]));
    let routes = [
        (plain("no-backend").with("spec.rules.0.backendRefs", Value::Null), "answer 500"),
        (plain("no-default").with("spec.rules.0.matches", json!([{ "method": "GET" }])), "answer 404"),
        (
            plain("other-port").with("spec.parentRefs.0.port", 80).with("spec.rules.0.backendRefs", to(81)),
            "send requests",
        ),
    ];
    let mut objects = [setup.objects(cluster_ip("web")), vec![plain("plain")]].concat();
    objects.extend(routes.iter().map(|(route, _)| route.clone()));
    setup.node.set_manifests(&objects);
    let agent = setup.node.agent(MIRRORING);
    await_tap(&agent, true);
    agent.await_sleep();
    for text in [agent.log(), String::from_utf8(setup.node.cli("explain default/web").stdout).unwrap()] {
        let warnings: Vec<_> = text.lines().filter(|line| line.contains("a service mesh would")).collect();
        assert_eq!(warnings.len(), routes.len(), "{text}");
        for (route, harm) in &routes {
            let name = route["metadata"]["name"].as_str().unwrap();
            assert!(warnings.iter().any(|line| line.contains(name) && line.contains(harm)), "{name}: {text}");
        }
    }
}

/// Starts an agent on a folder of manifests that has this route, and waits for its tap.
pub(super) fn agent_with_route(setup: &MirrorLab, yaml: &str) -> Agent {
    let folder = setup.lab.folder("manifests");
    std::fs::write(folder.join("objects.json"), json!(setup.objects(cluster_ip("web"))).to_string()).unwrap();
    std::fs::write(folder.join("route.yaml"), yaml).unwrap();
    let agent = setup.node.start_agent(&format!("{MIRRORING} --manifests {}", folder.display())).ready();
    await_tap(&agent, true);
    agent
}

#[test]
fn the_example_route_works_from_manifests() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = agent_with_route(&setup, include_str!("../../../examples/mirror-route.yaml"));
    let mut connection = Connection::open(setup.v4());
    for _ in 0..2000 {
        for target in ["/api/a", "/api/login"] {
            connection.ask(&[&get(target, "Cookie: a\r\n")]);
        }
    }
    final_outcomes(&agent);
    let records = setup.shadow.records();
    assert!(records.iter().all(|record| record.line == "GET /api/a" && record.headers.len() == 3), "{records:?}");
    assert_share(records.len(), 2000, 0.05);
    assert!(!agent.log().contains("service mesh"), "{}", agent.log());
}

#[test]
fn a_status_is_written_where_only_v1beta1_is_served() {
    let setup = MirrorLab::new();
    let cluster = Cluster::start(&setup.lab, &setup.node);
    cluster.install(&["HTTPRoute", "ReferenceGrant"].map(|kind| any_crd("gateway.networking.k8s.io", "v1beta1", kind)));
    let route = route("old", json!([{ "filters": [mirror("shadow")] }]));
    let route = route.with("apiVersion", "gateway.networking.k8s.io/v1beta1");
    cluster.apply(&[cluster_ip("web"), cluster_ip("shadow"), route.clone()]);
    let _writer = route_status(&setup, &cluster);
    eventually("the route is accepted", json!("True"), || {
        cluster.fetch(&route)["status"]["parents"][0]["conditions"][0]["status"].clone()
    });
}

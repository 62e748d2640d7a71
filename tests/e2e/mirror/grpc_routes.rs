//! GRPCRoutes, and their status.

use nodepulse_lab::{
    Cluster,
    client::Connection,
    gateway::*,
    grpc::{Call, Channel},
};
use serde_json::json;

use super::{
    grpc::call_unary,
    routes::{ACCEPTED, RATE_LOST, agent_with_route, await_conditions, route_status},
    *,
};

fn grpc_route(name: &str, rules: Value) -> Value {
    route(name, rules).with("kind", "GRPCRoute")
}

#[test]
fn grpc_routes_work_once_their_crd_is_installed_and_come_before_http_routes() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let far_pod = setup.node.pod();
    let far = far_pod.workload("record");
    let cluster = Cluster::start(&setup.lab, &setup.node);
    cluster.install(&crds());
    let elsewhere = [vec![cluster_ip("far")], backing("far", &far_pod)].concat();
    cluster
        .apply(&Vec::from_iter(elsewhere.into_iter().map(|object| object.with("metadata.namespace", "kube-public"))));
    let http = route("main", json!([{ "filters": [mirror("shadow")] }]));
    cluster.apply(&[setup.objects(cluster_ip("web")), vec![http.clone(), grant("kube-public")]].concat());
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let _status = route_status(&setup, &cluster);
    await_conditions(&cluster, &http, ACCEPTED);
    await_reason(&setup, &agent, "default/shadow:80: 1 endpoint(s)");
    await_tap(&agent, true);
    let channel = Channel::open(setup.v4());
    // The mirror follows the plan a moment after `explain` shows it.
    eventually("a call is copied by the HTTPRoute", Some(1), || {
        call_unary(&channel, 0..1);
        final_outcomes(&agent).remove("sent_2xx")
    });

    cluster.install(&[grpc_crd()]);
    let to_far = mirror("far").with("requestMirror.backendRef.namespace", "kube-public");
    let half = json!({ "numerator": 1, "denominator": 2 });
    let by_header = json!([{ "method": { "service": "lab.Echo", "method": "Secret" }, "headers": [{ "name": "X-Call", "value": "7" }] }]);
    let rules = json!([
        { "matches": [{ "method": { "method": "Watch" } }], "filters": [mirror("shadow")] },
        { "matches": [{ "method": { "service": "lab.Echo" } }], "filters": [to_far.with("requestMirror.fraction", half)] },
        { "matches": [{ "method": { "service": "lab.Echo", "method": "Secret" } }] },
        { "matches": by_header, "filters": [mirror("shadow")] },
        { "matches": [{ "method": { "service": "lab.Rare" } }], "filters": [mirror("shadow").with("requestMirror.percent", 20)] },
    ]);
    let grpc = grpc_route("main", rules);
    cluster.apply(std::slice::from_ref(&grpc));
    await_conditions(&cluster, &grpc, &["True Accepted", "False RefNotPermitted"]);
    await_reason(&setup, &agent, "lets this namespace use kube-public/far in its GRPCRoutes");
    cluster.apply(&[grant("kube-public").with("spec.from.0.kind", "GRPCRoute")]);
    await_conditions(&cluster, &grpc, ACCEPTED);
    await_reason(&setup, &agent, "1/2 of gRPC calls to \"lab.Echo\" to kube-public/far:80: 1 endpoint(s)");
    eventually("the far shadow gets copies", false, || {
        call_unary(&channel, 0..1);
        far.records().is_empty()
    });

    let paths = ["/lab.Echo/Watch", "/lab.Echo/Secret", "/lab.Rare/Get", "/lab.Other/Watch", "/lab.Other/Get"];
    for path in paths {
        channel.call((0..400).map(|number| Call::small(path, number)));
        final_outcomes(&agent);
    }
    Connection::open(setup.v4()).status(&post("/lab.Echo/Secret", "", b""));
    eventually("the last copy", true, || setup.mirrored().contains(&"POST /lab.Echo/Secret".into()));
    let count = |shadow: &Process, path: &str| {
        shadow.records().iter().filter(|record| record.line == format!("POST http://{}{path}", setup.v4())).count()
    };
    let [by_service, exempt, rare, by_method, by_http_route] = paths.map(|path| count(&setup.shadow, path));
    assert_eq!([by_service, exempt, by_method, by_http_route], [0, 1, 400, 400]);
    assert_share(rare, 400, 0.2);
    assert_share(count(&far, paths[0]), 400, 0.5);
    assert!(final_outcomes(&agent)["thinned"] >= 400 - rare as u64, "the port is sampled in full, for other rules");

    let regex = json!([{ "method": { "type": "RegularExpression", "service": "lab.*" } }]);
    cluster.apply(&[grpc.clone().with("spec.rules.0.matches", regex)]);
    await_conditions(&cluster, &grpc, &["False UnsupportedValue", "True ResolvedRefs"]);
    await_conditions(&cluster, &http, ACCEPTED);
}

#[test]
fn the_example_route_copies_its_share_of_one_method() {
    let setup = MirrorLab::new();
    let _production = setup.web_pod.workload("");
    let agent = agent_with_route(&setup, include_str!("../../../examples/mirror-grpc-route.yaml"));
    let channel = Channel::open(setup.v4());
    for path in ["/shop.Shop/List", "/shop.Shop/Order"] {
        channel.call((0..1000).map(|number| Call::small(path, number)));
        final_outcomes(&agent);
    }
    let copies = setup.mirrored();
    assert!(copies.iter().all(|line| line.ends_with("/shop.Shop/Order")), "{copies:?}");
    assert_share(copies.len(), 1000, 0.05);
}

#[test]
fn a_grpc_crd_that_drops_the_rate_turns_off_only_grpc_routes() {
    let setup = MirrorLab::new();
    let cluster = Cluster::start(&setup.lab, &setup.node);
    let old = crd_without_rates().to_string().replace("httproute", "grpcroute").replace("HTTPRoute", "GRPCRoute");
    cluster.install(&[&crds()[..], &[serde_json::from_str(&old).unwrap()]].concat());
    let rules = json!([{ "filters": [mirror("shadow")] }]);
    let routes = [route("main", rules.clone()), grpc_route("main", rules)];
    cluster.apply(&[setup.objects(cluster_ip("web")), routes.to_vec()].concat());
    let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
    let _status = route_status(&setup, &cluster);
    await_conditions(&cluster, &routes[0], ACCEPTED);
    await_conditions(&cluster, &routes[1], RATE_LOST);
    await_reason(&setup, &agent, "the GRPCRoute CRD drops `percent` and `fraction`");
}

#[test]
fn a_role_from_before_grpc_routes_stops_no_mirroring() {
    let setup = MirrorLab::new();
    let cluster = Cluster::start(&setup.lab, &setup.node);
    cluster.install(&[&crds()[..], &[grpc_crd()]].concat());
    cluster.apply(&setup.objects(mirrored("100")));
    let without_list = Cluster::agent_role().with("rules.4.resources", json!(["httproutes", "referencegrants"]));
    let named = json!(["httproutes.gateway.networking.k8s.io", "referencegrants.gateway.networking.k8s.io"]);
    for role in [without_list.clone(), without_list.with("rules.5.resourceNames", named)] {
        cluster.apply(&[role]);
        cluster.await_agent_may_list("gateway.networking.k8s.io", "grpcroutes", false);
        let agent = setup.node.agent_in(&cluster, &format!("{MIRRORING} --mode standalone"));
        agent.await_log("forbidden");
        await_tap(&agent, true);
    }
}

//! From manifests to the plan.

use std::time::Instant;

use super::*;
use crate::{
    model::{Input, Network, gateway::PathMatch},
    source::manifests,
    state::{Settings, State},
};

const ALL: u64 = 1 << 32;

/// `web`, with these annotations, and a local pod behind its two ports.
fn state(annotations: &str, routes: &str) -> State {
    let text = format!(
        "kind: Service\nmetadata: {{name: web, annotations: {{{}}}}}\nspec: {{ports: [{{name: a, port: 80}}, {{name: b, port: 81}}]}}\n---\n\
         kind: EndpointSlice\nmetadata: {{name: web, labels: {{kubernetes.io/service-name: web}}}}\naddressType: IPv4\n\
         ports: [{{name: a, port: 8080}}, {{name: b, port: 8081}}]\nendpoints: [{{addresses: [10.0.0.1], nodeName: here}}]\n---\n\
         kind: Pod\nmetadata: {{name: web}}\nspec: {{nodeName: here}}\nstatus: {{podIP: 10.0.0.1}}\n{routes}",
        annotations.replace("mirror-", "nodepulse.io/mirror-")
    );
    let mut state = State::new(Settings { node_name: "here".into(), mirroring: true, ..Settings::default() });
    state.update([Input::Network(Network::default())], Instant::now());
    state.update([Input::Synced(manifests::parse(text.as_bytes(), "here").unwrap())], Instant::now());
    state
}

fn route(name: &str, rules: &str) -> String {
    format!(
        "---\nkind: HTTPRoute\nmetadata: {{name: {name}, labels: {{nodepulse.io/mirror: true}}}}\n\
         spec: {{parentRefs: [{{group: '', kind: Service, name: web, sectionName: a}}], rules: [{rules}]}}\n"
    )
}

fn filter(rate: &str) -> String {
    format!("filters: [{{type: RequestMirror, requestMirror: {{backendRef: {{name: shadow, port: 80}}, {rate}}}}}]")
}

fn taps(state: &State) -> Vec<(u16, u64)> {
    plan(state).taps.iter().map(|(address, tapped)| (address.port(), tapped.threshold())).collect()
}

#[test]
fn annotations_give_exact_thresholds_on_the_port_that_is_like_the_shadows() {
    for (annotations, expected) in [
        ("mirror-to: 's:80', mirror-percent: 100", vec![(8080, ALL)]),
        ("mirror-to: 's:b', mirror-percent: 25%", vec![(8081, ALL / 4)]),
        ("mirror-to: 's:81', mirror-fraction: 1/1000000", vec![(8081, 4295)]),
        ("mirror-to: 's:80', mirror-fraction: 1/2, mirror-percent: 100", vec![(8080, ALL / 2)]),
        ("mirror-to: 's:80', mirror-percent: 0", vec![]),
    ] {
        assert_eq!(taps(&state(annotations, "")), expected, "{annotations}");
    }
}

#[test]
fn a_rule_that_is_not_understood_mirrors_nothing_and_says_so() {
    let to = |rest: &str| format!("mirror-to: 's:80', {rest}");
    let rates = ["101", "-1", "NaN", "five", "''"].map(|rate| to(&format!("mirror-percent: {rate}")));
    let fractions = ["1/0", "0/0", "3/2", "5"].map(|rate| to(&format!("mirror-fraction: '{rate}', mirror-percent: 5")));
    let others = [
        "mirror-methods: ''",
        "mirror-method: GET",
        "mirror-strip-headers: Host",
        "mirror-strip-headers: a b",
        &format!("mirror-strip-headers: '{}'", "a,".repeat(600)),
    ]
    .map(|other| to(&format!("mirror-percent: 5, {other}")));
    let halves = [
        "mirror-to: 's:80'",
        "mirror-percent: 5",
        "mirror-to: 's:9', mirror-percent: 5",
        "mirror-to: s, mirror-percent: 5",
        "mirror-to: 'a/s:80', mirror-percent: 5",
    ];
    for annotations in rates.iter().chain(&fractions).chain(&others).map(String::as_str).chain(halves) {
        let state = state(annotations, "");
        let problems = &state.objects.service(&"default/web".parse().unwrap()).unwrap().options.problems;
        assert_eq!(taps(&state), [], "{annotations}");
        assert!(problems.iter().any(|problem| problem.message.starts_with("nothing is mirrored")), "{annotations}");
    }

    let misspelt =
        ["match: [{path: {value: /a}}]", "matches: [{pth: {value: /a}}]", "matches: [{headers: [{name: a}]}]"];
    let rules =
        ["precent: 1", "percent: 101", "percent: one", "fraction: {numerator: 1, denominater: 9999}"].map(filter);
    for rule in rules.into_iter().chain(misspelt.map(|matches| format!("{matches}, {}", filter("")))) {
        let state = state("", &route("r", &format!("{{{rule}}}")));
        let tree = explain(&state, state.objects.service(&"default/web".parse().unwrap()).unwrap()).unwrap();
        assert_eq!(taps(&state), [], "{rule}");
        assert!(tree.children[0].reason.starts_with("spec.rules[0]"), "{tree:?}");
    }
}

#[test]
fn a_routes_rate_has_the_gateway_apis_defaults() {
    for (rate, threshold) in
        [("", ALL), ("fraction: {numerator: 25}", ALL / 4), ("percent: 100, fraction: {numerator: 50}", ALL / 2)]
    {
        assert_eq!(taps(&state("", &route("r", &format!("{{{}}}", filter(rate))))), [(8080, threshold)], "{rate}");
    }
}

#[test]
fn rules_stand_in_the_gateway_apis_order_of_precedence() {
    let matches = [
        "{path: {type: Exact, value: /a}}",
        "{path: {value: /a/b/}}",
        "{path: {value: /a}, method: GET}",
        "{path: {value: /a}, headers: [{name: a, value: b}]}",
        "{path: {value: /a}, queryParams: [{name: a, value: b}]}",
        "{path: {value: /a}}",
    ];
    let rule = |(rank, matches)| format!("{{matches: [{matches}], {}}}", filter(&format!("percent: {}", rank + 1)));
    let rules: Vec<_> = matches.into_iter().enumerate().rev().map(rule).collect();
    let dated = |route: String, year| {
        route.replace("metadata: {", &format!("metadata: {{creationTimestamp: {year}-01-01T00:00:00Z, "))
    };
    let routes =
        dated(route("a-newer", &rule((6, matches[5]))), 2021) + &dated(route("b-older", &rules.join(", ")), 2020);
    let plan = plan(&state("mirror-to: 's:80', mirror-percent: 8", &routes));

    let ruleset = &plan.taps.values().next().unwrap().rulesets[0];
    let ranks: Vec<_> = ruleset.outlets().map(|outlet| outlet.threshold * 100 / ALL).collect();
    assert_eq!(ranks, [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(ruleset.rules[1].matcher.path, PathMatch::Prefix("/a/b".into()));
}

#[test]
fn nothing_is_tapped_while_any_objects_are_stale() {
    for lost in [Input::SourceLost, Input::PodsLost, Input::GatewayLost] {
        let mut state = state("mirror-to: 's:80', mirror-percent: 100", "");
        let touched = state.update([lost("gone".into())], Instant::now());
        assert_eq!((touched.plans, taps(&state)), (true, vec![]));
    }
}

#[test]
fn nothing_is_tapped_on_a_node_that_is_ignored() {
    let node = "---\nkind: Node\nmetadata: {name: here, annotations: {nodepulse.io/ignore: true}}\n";
    assert_eq!(
        [
            taps(&state("mirror-to: 's:80', mirror-percent: 100", "")).len(),
            taps(&state("mirror-to: 's:80', mirror-percent: 100", node)).len()
        ],
        [1, 0]
    );
}

#[test]
fn a_services_restraints_and_faults_reach_its_routes() {
    let all = route("r", &format!("{{{}}}", filter("")));
    let routes = all.replace("labels:", "annotations: {nodepulse.io/mirror-methods: 'GET, PUT'}, labels:");
    let plan = plan(&state("mirror-methods: 'GET, POST', mirror-strip-headers: Cookie", &routes));
    let restraint = &plan.taps.values().next().unwrap().rulesets[0].outlets().next().unwrap().restraint;
    assert_eq!(["GET", "PUT", "POST"].map(|method| restraint.allows(method)), [true, false, false]);
    assert_eq!(restraint.strip, ["cookie"]);
    assert_eq!(taps(&state("mirror-strip-header: Cookie", &all)), []);
}

#[test]
fn two_ports_that_lead_to_one_of_the_pods_share_their_rules() {
    let exempt = route("r", "{matches: [{path: {value: /login}}]}");
    let again = "---\nkind: EndpointSlice\nmetadata: {name: web, labels: {kubernetes.io/service-name: web}}\naddressType: IPv4\n\
                 ports: [{name: a, port: 8080}, {name: b, port: 8080}]\nendpoints: [{addresses: [10.0.0.1], nodeName: here}]";
    let plan = plan(&state("mirror-to: 's:b', mirror-percent: 100", &(exempt + again)));
    let rules = &plan.taps.values().next().unwrap().rulesets[0].rules;
    assert_eq!(rules.iter().map(|rule| rule.outlets.len()).collect::<Vec<_>>(), [0, 1]);
}

fn grpc_route(name: &str, matches: &str) -> String {
    route(name, &format!("{{matches: [{matches}], {}}}", filter(""))).replace("HTTPRoute", "GRPCRoute")
}

#[test]
fn grpc_matches_go_by_service_then_method_then_headers_and_before_any_http_routes() {
    let matches = "{}, {headers: [{name: h, value: v}]}, {method: {method: LongMethod}}, {method: {service: .a.B}}, \
                   {method: {service: a.B, method: M}}";
    let http = route("r", &format!("{{matches: [{{path: {{type: Exact, value: /a.B/M}}}}], {}}}", filter("")));
    let plan = plan(&state("", &(http + &grpc_route("r", matches))));
    let rules = plan.taps.values().flat_map(|tapped| &tapped.rulesets[0].rules);
    let expected = [
        r#"gRPC calls of "M" to "a.B""#,
        r#"gRPC calls to "a.B""#,
        r#"gRPC calls of "LongMethod""#,
        "gRPC calls, by the header h",
        "gRPC calls",
        r#"requests for "/a.B/M""#,
    ];
    assert_eq!(Vec::from_iter(rules.map(|rule| rule.matcher.to_string())), expected);
}

#[test]
fn a_grpc_match_that_is_not_understood_mirrors_nothing() {
    assert_eq!(taps(&state("", &grpc_route("r", "{method: {service: a}}"))), [(8080, ALL)]);
    for wrong in
        ["{path: {value: /a}}", "{method: GET}", "{method: {}}", "{method: {servce: a}}", "{method: {method: /a/B}}"]
    {
        assert_eq!(taps(&state("", &grpc_route("r", wrong))), [], "{wrong}");
    }
}

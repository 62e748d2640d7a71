//! Comparing shadows, with a shop written in Python.

use nodepulse_lab::{
    client::Connection,
    fake_fleet::{FakeFleet, FakeNode},
    gateway, run,
    shop::Shops,
};
use serde_json::json;

use super::*;

const MONITOR_PORT: u16 = 10291;

/// The thread that makes it moves to the load balancer's host.
struct ShopLab {
    agent: Agent,
    shops: Shops,
    node: Node,
    lab: Lab,
}

impl ShopLab {
    fn start(regressions: &str, objects: impl FnOnce(&Shops) -> Vec<Value>) -> Self {
        let lab = Lab::new();
        let node = lab.node();
        let shops = Shops::start(&node, regressions);
        node.set_manifests(&objects(&shops));
        // On a busy machine a shadow must not be taken for one that does not answer.
        let agent = node.agent(&format!("{MIRRORING} --mirror-timeout 1m --monitor-addr :{MONITOR_PORT}"));
        await_tap(&agent, true);
        lab.lb.enter();
        Self { agent, shops, node, lab }
    }

    fn of(regressions: &str, web: Value) -> Self {
        Self::start(regressions, |shops| shops.objects(web))
    }

    fn report(&self) -> Value {
        serde_json::from_slice(&self.node.cli("diff default/web -o json").stdout).unwrap()
    }

    /// Waits until the windows have this many pairs, compared or not.
    #[track_caller]
    fn await_pairs(&self, count: usize) {
        eventually("the pairs", count as f64, || self.agent.find_metric("shadow_pairs", &[]).unwrap_or(0.0));
    }

    /// Sends requests in batches that no queue is too small for, to windows that are empty.
    fn send(&self, requests: impl IntoIterator<Item = Vec<u8>>) {
        self.send_in_batches(250, requests);
    }

    /// Sends each batch once the one before it has its pairs.
    fn send_in_batches(&self, size: usize, requests: impl IntoIterator<Item = Vec<u8>>) {
        let mut connection = Connection::open(self.shops.production());
        let mut sent = 0;
        for batch in Vec::from_iter(requests).chunks(size) {
            for request in batch {
                connection.status(request);
            }
            sent += batch.len();
            self.await_pairs(sent);
        }
    }

    /// The exit code of `diff`, and the status of `/shadows` on the monitor port.
    fn codes(&self) -> (i32, u16) {
        let status = self.lab.lb.get(self.node.v4(MONITOR_PORT), "/shadows/default/web").unwrap().status;
        (self.node.cli("diff default/web").status.code().unwrap(), status)
    }

    fn text(&self) -> String {
        String::from_utf8(self.node.cli("diff default/web").stdout).unwrap()
    }
}

const SAME: (i32, u16) = (0, 200);
const UNKNOWN: (i32, u16) = (3, 503);
const DIFFERS: (i32, u16) = (4, 409);

fn with_control() -> Value {
    Shops::compared("body").annotated("mirror-control", "control:80")
}

fn orders(count: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|number| get(&format!("/orders/{number}"), ""))
}

/// The first shadow's findings of this standing, sorted. On a busy machine any shadow may be slower, so that is left out.
pub(super) fn findings(report: &Value, standing: &str) -> Vec<String> {
    let all = report["shadows"][0]["findings"].as_array().unwrap().iter();
    let chosen = all.filter(|finding| finding["standing"] == standing && !is_of_latency(finding));
    let words = |finding: &Value| ["route", "kind", "subject"].map(|key| finding[key].as_str().unwrap()).join(" ");
    let mut lines: Vec<_> = chosen.map(words).collect();
    lines.sort();
    lines
}

fn is_of_latency(finding: &Value) -> bool {
    finding["kind"] == "slower" || finding["kind"] == "stalled"
}

#[test]
fn five_planted_regressions_are_each_found_and_named() {
    let setup = ShopLab::of("price items slow status errors", with_control().annotated("mirror-examples", "true"));
    assert_eq!(setup.codes(), UNKNOWN);
    (0..100).for_each(|customer| setup.shops.visit(customer));
    setup.await_pairs(500);

    let (report, text) = (setup.report(), setup.text());
    println!("{text}");
    let expected = [
        "GET /admin status 403 → 404",
        "GET /catalogue missing $.products[]",
        "GET /orders/{n} value $.total",
        "POST /orders status 201 → 500",
    ];
    assert_eq!(findings(&report, "differs"), expected);
    let noise =
        ["order $.items[]", "value $.requestId", "value $.time"].map(|what| format!("GET /orders/{{n}} {what}"));
    assert_eq!(findings(&report, "noise"), noise);
    let slow = report["shadows"][0]["findings"].as_array().unwrap().iter().filter(|own| own["kind"] == "slower");
    assert_eq!(slow.map(|finding| &finding["route"]).collect::<Vec<_>>(), ["GET /search"]);
    assert_eq!(setup.codes(), DIFFERS);
    assert!(text.contains("403 → 404: 100") && text.contains("  shadow       4500\n"));

    assert!(!["total", "/orders"].iter().any(|word| setup.agent.log().contains(word)), "nothing of it is logged");

    let monitor = |path| setup.lab.lb.get(setup.node.v4(MONITOR_PORT), path).unwrap();
    assert_eq!(monitor("/shadows/default/web").body, "differs\n");
    assert_eq!(["/v1/shadows/default/web", "/shadows/default/shadow"].map(|path| monitor(path).status), [404; 2]);
    assert!(!monitor("/metrics").body.contains("orders"));
    assert_eq!(setup.agent.metric("shadow_verdict", &["differs"]), 1.0);
    assert_eq!(setup.agent.metric("shadow_differences", &["kind=\"status\""]), 2.0);
    crate::admin::assert_promtool_accepts_metrics(&setup.lab, &setup.agent);
}

#[test]
fn a_wrong_field_in_one_response_of_a_hundred_is_found_within_2000_pairs() {
    let setup = ShopLab::of("rare", with_control());
    setup.send(orders(2000));
    assert_eq!(findings(&setup.report(), "differs"), ["GET /orders/{n} value $.currency"]);
    assert!(!setup.agent.admin("/v1/shadows/default/web").body.contains("USD"), "no value is kept unasked");
}

/// Each run has a route and a shadow Service of its own, and so a window. The servers' noise follows from its number.
#[test]
fn identical_versions_with_a_control_are_the_same_in_100_seeded_runs() {
    const RUNS: usize = 100;
    let setup = ShopLab::start("", |shops| {
        let web = cluster_ip("web").annotated("mirror-compare", "body").annotated("mirror-control", "control:80");
        let objects_of_run = |run: usize| {
            let shadow = format!("run-{run}");
            let matches = json!([{ "queryParams": [{ "name": "run", "value": run.to_string() }] }]);
            let route = gateway::route(&shadow, json!([{ "matches": matches, "filters": [gateway::mirror(&shadow)] }]));
            [route, cluster_ip(&shadow), slice(&shadow, &shadow, &[endpoint(shops.pods[1].v4)])]
        };
        shops.objects(web).into_iter().chain((0..RUNS).flat_map(objects_of_run)).collect()
    });
    setup.send((0..100 * RUNS).map(|n| get(&format!("/orders/{}?run={}", n / RUNS, n % RUNS), "")));
    let report = setup.report();
    let same = report["shadows"].as_array().unwrap().iter().filter(|shadow| shadow["verdict"] == "same");
    assert_eq!(same.count(), RUNS, "{:.3000}", setup.text());
    assert_eq!(setup.codes(), SAME);
}

#[test]
fn without_a_control_noise_is_proposed_and_ignoring_it_starts_afresh() {
    let setup = ShopLab::of("", Shops::compared("body"));
    setup.send(orders(100));
    assert_eq!(setup.codes(), DIFFERS);
    let proposal = "$.items[]:order, $.requestId, $.time";
    assert!(setup.text().contains(&format!("put them in mirror-ignore: {proposal}\n")), "{}", setup.text());

    setup.node.set_manifests(&setup.shops.objects(Shops::compared("body").annotated("mirror-ignore", proposal)));
    setup.await_pairs(0);
    setup.send(orders(100));
    let report = setup.report();
    assert_eq!([findings(&report, "differs"), findings(&report, "noise")].concat(), [""; 0]);
}

#[test]
fn bodies_are_compared_as_servers_send_them_and_the_rest_is_counted_by_reason() {
    const ENCODINGS: [&str; 5] = ["identity", "gzip", "deflate", "br", "zstd"];
    for (regressions, expected) in [("", &[][..]), ("items", &["GET /catalogue missing $.products[]"])] {
        let fetch_all = move || {
            let setup = ShopLab::of(regressions, Shops::compared("body"));
            let curl = |encoding: &str, target: &str| {
                let (header, to) = (format!("Accept-Encoding:{encoding}"), setup.shops.production());
                setup.lab.lb.sh(&format!("curl --silent --noproxy * -o /dev/null -H {header} http://{to}{target}"));
            };
            ENCODINGS.iter().for_each(|encoding| curl(encoding, "/catalogue?count=3000"));
            // The second is small on the wire.
            ["identity", "zstd"].iter().for_each(|encoding| curl(encoding, "/catalogue?count=30000"));
            Connection::open(setup.shops.production()).ask(&[&get("/events", "")]);
            setup.await_pairs(8);

            let report = setup.report();
            let shadow = &report["shadows"][0];
            assert_eq!(findings(&report, "differs"), expected);
            assert!(expected.is_empty() || shadow["findings"][0]["shadow"] == 5, "{shadow}");
            assert_eq!((&shadow["pairs"], &shadow["uncompared"]), (&json!(5), &json!({ "stream": 1, "too_large": 2 })));
        };
        std::thread::spawn(fetch_all).join().unwrap();
    }
}

#[test]
fn status_reads_no_body_names_stripped_credentials_and_leaves_out_excluded_paths() {
    let web = Shops::compared("status").annotated("mirror-strip-headers", "Authorization");
    let setup = ShopLab::of("price", web.annotated("mirror-exclude-paths", "/admin/, /search"));
    for target in ["/admin", "/search?a"] {
        Connection::open(setup.shops.production()).status(&get(target, ""));
    }
    setup.send(orders(10).chain(vec![get("/account", "Authorization: secret\r\n"); 10]));
    assert_outcomes(&setup.agent, &[("no_match", 2), ("sent_2xx", 10), ("sent_4xx", 10)]);
    assert_eq!(findings(&setup.report(), "differs"), ["GET /account status 200 → 401"]);
    assert!(setup.text().contains("Stripped credentials explain 10 answers of 401 or 403"));
}

#[test]
fn a_shadow_that_does_not_answer_differs_until_it_has_a_new_pod() {
    let mut setup = ShopLab::of("", Shops::compared("status"));
    setup.shops.servers[1].kill();
    setup.send(orders(10));
    assert_eq!(findings(&setup.report(), "differs"), ["GET /orders/{n} no_answer "]);

    let with_shadow_at = |endpoints: &[Value], reason: &str| {
        let mut objects = setup.shops.objects(Shops::compared("status"));
        objects.retain(|object| object["kind"] != "EndpointSlice" || object["metadata"]["name"] != "shadow");
        setup.node.set_manifests(&[objects, vec![slice("shadow", "shadow", endpoints)]].concat());
        eventually(reason, true, || setup.agent.admin("/v1/services/default/web").body.contains(reason));
    };
    with_shadow_at(&[], "no ready endpoint\"");
    setup.shops.visit(0);
    setup.await_pairs(15);
    assert_eq!((setup.codes(), &setup.report()["shadows"][0]["pairs"]), (DIFFERS, &json!(15)));
    with_shadow_at(&[endpoint(setup.shops.pods[2].v4)], "shadow:80: 1 endpoint(s)");
    setup.await_pairs(0);
    assert_eq!(setup.codes(), UNKNOWN);
}

#[test]
fn the_plugin_adds_up_the_nodes_and_names_those_that_are_missing() {
    let setup = ShopLab::of("", with_control());
    // One at a time, or a moment's pause of the shadow would make most of so few pairs slower.
    setup.send_in_batches(1, orders(50));
    assert_eq!(setup.codes(), UNKNOWN);
    let agent = FakeNode::Agent(setup.node.host.clone());
    let fleet = FakeFleet::start(&setup.lab, vec![agent.clone(), agent, FakeNode::NoAgent]);
    let text = run(&mut fleet.plugin("diff svc/web"));
    assert!(text.starts_with("default/web: same\n") && text.contains("nothing but noise in 100 pairs"), "{text}");
    for format in ["text", "json", "html"] {
        assert!(run(&mut fleet.plugin(&format!("diff web -o {format}"))).contains("node-002"), "{format}");
    }
}

#[test]
fn in_chromium_the_page_has_its_charts_and_hostile_text_stays_text() {
    let setup = ShopLab::of("hostile price slow", with_control().annotated("mirror-examples", "true"));
    let hostile = "X-Key: \"><script>k()</script>\r\nX-Value: </dd><iframe src=v>\r\n";
    (0..20).for_each(|customer| setup.shops.visit(customer));
    for _ in 0..20 {
        Connection::open(setup.shops.production()).status(&get("/\"><img/src=p>?<style>", hostile));
    }
    setup.await_pairs(120);

    let page = setup.lab.file("page.html", setup.node.cli("diff default/web -o html").stdout);
    let profile = format!("--user-data-dir={}", setup.lab.folder("profile").display());
    let mut chromium = setup.lab.lb.command("chromium");
    let dom = run(chromium.args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom", &profile]).arg(&page));
    // Chromium writes the `<` of text as `&lt;`, so these counts are of elements.
    let body = &dom[dom.find("<body>").unwrap()..];
    let elements = ["<script", "<img", "<iframe", "<style", "<svg", "<path class=\"curve"];
    assert_eq!(elements.map(|start| body.matches(start).count()), [0, 0, 0, 0, 6, 18], "{body}");
    for text in ["GET /\"&gt;&lt;img/src=p&gt;", "$.\"&gt;&lt;script&gt;k()", "&lt;/dd&gt;&lt;iframe src=v&gt;!"] {
        assert!(body.contains(text), "{text}: {body}");
    }
}

//! How the agent copes with many mirror routes, and with a shadow whose every path and JSON key is new.

use std::{net::SocketAddr, time::Instant};

use nodepulse_lab::{Lab, client::Connection, gateway, nginx, objects::*, shop::Shops};
use serde_json::json;

use crate::{
    mirroring::await_copies,
    report::{Bound, Report, Samples},
};

const DISTINCT: usize = 1_000_000;
const BATCH: usize = 1000;

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let times = [1000, 4000].map(|count| scrape_times(&lab, count));
    report.target(
        "a scrape and a status with 4,000 routes, over 1,000",
        times[1].median() / times[0].median(),
        Bound::AtMost(6.0),
    );
    report.measure("a scrape and a status", "ms", ["1,000 routes", "4,000 routes"].into_iter().zip(times));

    let [early, late] = memory_while_comparing(&lab);
    report.target(
        "memory after a million distinct paths and keys, over that after a tenth",
        late / early,
        Bound::AtMost(1.1),
    );
    report.measure(
        "memory while comparing",
        "MiB",
        [("100,000 pairs", Samples::one(early)), ("a million", Samples::one(late))],
    );
}

fn scrape_times(lab: &Lab, routes: usize) -> Samples {
    let node = lab.node();
    let objects = (0..routes).map(|n| format!("web-{n}")).flat_map(|name| {
        let route = gateway::route(&name, json!([{ "filters": [gateway::mirror("shadow")] }]));
        [route.with("spec.parentRefs.0.name", name.clone()), cluster_ip(&name)]
    });
    node.set_manifests(&objects.chain([cluster_ip("shadow")]).collect::<Vec<_>>());
    let agent = node.agent("--enable-mirroring");
    let time = |_| {
        // A client that asks without a pause is made to wait.
        std::thread::sleep(std::time::Duration::from_millis(200));
        let started = Instant::now();
        assert_eq!(["/metrics", "/v1/status"].map(|path| agent.admin(path).status), [200; 2]);
        started.elapsed().as_secs_f64() * 1e3
    };
    (0..9).map(time).collect()
}

/// In MiB, after a tenth of the pairs and after all. The shadow makes a JSON key of each path.
fn memory_while_comparing(lab: &Lab) -> [f64; 2] {
    let node = lab.node();
    let (web, shadow) = (node.pod(), node.pod());
    let serving = |body: &str| format!("keepalive_requests 2000000; server {{ listen 8080; return 200 '{body}'; }}");
    let _servers = [nginx(&web.host, &serving("{}")), nginx(&shadow.host, &serving(r#"{"$uri":1}"#))];
    let services = vec![Shops::compared("body").annotated("mirror-examples", "true"), cluster_ip("shadow")];
    node.set_manifests(&[services, backing("web", &web), backing("shadow", &shadow)].concat());
    let agent = node.agent("--enable-mirroring --mirror-rate 1000000");
    let pairs = || agent.find_metric("shadow_pairs", &["compared"]).unwrap_or(0.0) as usize;

    lab.lb.enter();
    let mut connection = Connection::open(SocketAddr::new(web.v4, 8080));
    let mut sent = 0_usize;
    [DISTINCT / 10, DISTINCT].map(|goal| {
        while pairs() < goal {
            assert!(sent < 2 * DISTINCT, "most copies are lost");
            for number in sent..sent + BATCH {
                let word: String = number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect();
                connection.status(format!("GET /{word} HTTP/1.1\r\nHost: shop\r\n\r\n").as_bytes());
            }
            sent += BATCH;
            // A client is quicker than a comparison, and the shadow's queue holds one batch.
            await_copies(&agent);
        }
        agent.resident() as f64 / f64::from(1 << 20)
    })
}

//! Pod probes: what many cost, and how soon one takes a dead pod out of the kernel's answer.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use nodepulse_lab::{Lab, Pod, eventually, nginx, objects::*};
use serde_json::{Value, json};

use crate::report::{Bound, Report, Samples};

const PORT: u16 = 30000;
const PODS: u8 = 250;
const SERVER: &str = "server { listen 8080; return 200; }";

fn objects(period: &str, pods: &[Pod]) -> Vec<Value> {
    let app = [container("app").with("readinessProbe", json!({ "httpGet": { "port": 8080 } }))];
    let endpoints: Vec<_> = pods.iter().map(|pod| endpoint(pod.v4)).collect();
    let pods = pods.iter().enumerate().map(|(n, pod)| pod_object(&format!("p{n}"), pod, &app));
    pods.chain([service("web", PORT).annotated("probe-period", period), slice("web", "web", &endpoints)]).collect()
}

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let node = lab.node();
    let pods = [node.pod()];
    node.set_manifests(&objects("100ms", &pods));
    let agent = node.agent("--enable-probes");
    let mut delays = Samples::default();
    for _ in 0..20 {
        let mut server = nginx(&pods[0].host, SERVER);
        eventually("the probe passes", 200, || agent.admin("/probes/default/p0/app/readyz").status);
        sleep(Duration::from_millis(fastrand::u64(..100)));
        let killed = Instant::now();
        server.kill();
        while lab.lb.health_check(node.v4(PORT)) != Ok((503, 0)) {
            assert!(killed.elapsed() < Duration::from_secs(30), "the pod is still counted");
            sleep(Duration::from_millis(1));
        }
        delays.add(killed.elapsed().as_secs_f64() * 1e3);
    }
    report.target(
        "killed pod to first 503 at a 100 ms period, the slowest in ms",
        delays.quantile(1.0),
        Bound::AtMost(500.0),
    );
    report.measure("killed pod to first 503", "ms", [("nodepulse", delays)]);

    // One server at many addresses stands in for as many pods.
    let [one] = pods;
    one.host.sh("ip route add local 198.19.200.0/24 dev lo");
    node.host.sh(&format!("ip route add 198.19.200.0/24 via {} dev pod1", one.v4));
    let many: Vec<_> = (1..=PODS)
        .map(|n| Pod {
            host: one.host.clone(),
            v4: [198, 19, 200, n].into(),
            v6: [0xfd19, 0x200, 0, 0, 0, 0, 0, n.into()].into(),
        })
        .collect();
    let _server = nginx(&one.host, SERVER);
    node.set_manifests(&objects("250ms", &many));
    eventually("all are probed", 200, || agent.admin(&format!("/probes/default/p{}/app/readyz", PODS - 1)).status);
    let mut cpu = Samples::default();
    let mut rate = Samples::default();
    for _ in 0..5 {
        let passed = || agent.metric("pod_probes_total", &["passed"]);
        let count = passed();
        let before = agent.cpu();
        let span = Duration::from_secs(3);
        sleep(span);
        cpu.add(100.0 * (agent.cpu() - before).div_duration_f64(span));
        rate.add((passed() - count) / span.as_secs_f64());
    }
    assert!(rate.median() > 950.0, "only {} probes a second passed", rate.median());
    report.target("250 pods probed every 250 ms, % of a core", cpu.median(), Bound::AtMost(25.0));
    report.measure("250 pods probed every 250 ms", "% of a core", [("nodepulse", cpu)]);
}

//! From the removal of a last endpoint to the first 503, while other Services change ten times a second each way.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use nodepulse_lab::{Cluster, Host, KubeProxy, Lab, eventually, objects::*};

use crate::report::{Bound, Report, Samples};

const SERVICES: u16 = 60;
const REMOVALS: u16 = 300;
const STEP: Duration = Duration::from_millis(100);

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let node = lab.node();
    let cluster = Cluster::start(&lab, &node);
    let name = |n: u16| format!("s{}", n % SERVICES);
    let at = |n: u16| node.v4(30000 + n % SERVICES);
    cluster.create_all(
        &(0..SERVICES).flat_map(|n| [service(&name(n), at(n).port()), ready(&name(n), 1)]).collect::<Vec<_>>(),
    );
    let _proxy = KubeProxy::start(&node, &cluster, "iptables", "");
    let _agent = node.agent_in(&cluster, "");
    // The load balancer gets our answer, and a client on the node kube-proxy's.
    let askers = [&lab.lb, &node.host];

    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    thread::scope(|scope| {
        let mut watchers = Vec::new();
        for n in 0..REMOVALS {
            for from in askers {
                eventually("the Service is healthy", Ok((200, 1)), || from.health_check(at(n)));
            }
            let removed = Instant::now();
            let to = at(n);
            watchers.push(askers.map(|from| scope.spawn(move || first_503(from, to, removed))));
            cluster.apply(&[ready(&name(n), 0)]);
            thread::sleep(STEP / 2);
            cluster.apply(&[ready(&name(n + SERVICES / 2), 1)]);
            thread::sleep(STEP.saturating_sub(removed.elapsed()));
        }
        for [of_agent, of_proxy] in watchers {
            ours.add(of_agent.join().expect("a watcher"));
            theirs.add(of_proxy.join().expect("a watcher"));
        }
    });
    let at_quantile = |share| {
        [("nodepulse", Samples::one(ours.quantile(share))), ("kube-proxy", Samples::one(theirs.quantile(share)))]
    };
    report.target(
        "last endpoint to first 503, p99, over kube-proxy's",
        ours.quantile(0.99) / theirs.quantile(0.99),
        Bound::AtMost(0.1),
    );
    report.measure("last endpoint to first 503, p50", "ms", at_quantile(0.5));
    report.measure("last endpoint to first 503, p99", "ms", at_quantile(0.99));
}

/// The milliseconds from `since` until a health check gets 503. It asks often enough to be right within 5%.
fn first_503(from: &Host, to: SocketAddr, since: Instant) -> f64 {
    while from.health_check(to) != Ok((503, 0)) {
        assert!(since.elapsed() < Duration::from_secs(30), "no 503 at {to}");
        thread::sleep(since.elapsed() / 20);
    }
    since.elapsed().as_secs_f64() * 1e3
}

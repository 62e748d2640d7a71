//! Adaptive weights behind HAProxy, with a node that is slow and with nodes that fail.

mod arrivals;
mod site;

use std::{
    thread::{self, sleep},
    time::Duration,
};

use nodepulse_lab::Lab;
use site::{Balancing, CAPACITY, SERVICE_MS, Site};

use crate::report::{Bound, Report, Samples};

/// How long adaptive weights are given before they are measured, and how long the peers' queues are.
const SETTLING: Duration = Duration::from_secs(90);
const PEERS_SETTLING: Duration = Duration::from_secs(15);
const MEASURING: Duration = Duration::from_secs(60);

/// Does something to a site, and gives two figures.
type Script = fn(&Site) -> [f64; 2];

/// What has been added to three counts while `meanwhile` ran.
fn increase(read: impl Fn() -> [f64; 3], meanwhile: impl FnOnce()) -> [f64; 3] {
    let before = read();
    meanwhile();
    let after = read();
    [0, 1, 2].map(|node| after[node] - before[node])
}

/// Each as a percentage of their mean.
fn of_mean(values: [f64; 3]) -> [f64; 3] {
    values.map(|value| 300.0 * value / values.iter().sum::<f64>())
}

/// Each node's connections in the next seconds, as a percentage of an even share.
fn shares(site: &Site, seconds: u64) -> [f64; 3] {
    of_mean(increase(|| site.connections(), || sleep(Duration::from_secs(seconds))))
}

fn settling(site: &Site) -> Duration {
    if site.balancing == Balancing::Adaptive { SETTLING } else { PEERS_SETTLING }
}

/// Runs `script` while the site gets requests, and gives their latencies once it has settled.
fn under_load<T>(site: &Site, rate: f64, script: impl FnOnce() -> T) -> (Samples, T) {
    let (frontend, settling) = (site.frontend, settling(site));
    thread::scope(|scope| {
        let load = scope.spawn(|| arrivals::send(frontend, rate, settling + MEASURING));
        let result = script();
        (arrivals::latencies(&load.join().expect("the load"), settling), result)
    })
}

/// p99, and by what percentage the busiest node is above the mean.
fn with_a_slow_node(site: &Site) -> [f64; 2] {
    site.ask(0, &format!("time/{}", 2 * SERVICE_MS + 1));
    let (latencies, busy) = under_load(site, 0.8 * 2.5 * CAPACITY, || {
        sleep(settling(site));
        increase(|| site.busy(), || sleep(MEASURING))
    });
    assert!(busy.iter().all(|seconds| *seconds > 0.0), "the requests do not reach the workers");
    [latencies.quantile(0.99), of_mean(busy).into_iter().fold(0.0, f64::max) - 100.0]
}

/// The node's share after 10 s of failing, and 60 s after it has recovered.
fn with_a_failing_node(site: &Site) -> [f64; 2] {
    let script = || {
        shares(site, 20);
        site.ask(0, "failing/50");
        let [_, spared, _] = [8, 2, 30].map(|seconds| shares(site, seconds)[0]);
        site.ask(0, "failing/0");
        let [_, back] = [55, 5].map(|seconds| shares(site, seconds)[0]);
        [spared, back]
    };
    under_load(site, 0.5 * 3.0 * CAPACITY, script).1
}

/// The most that a share moves: in any one of the first ten seconds, and over the two minutes that follow.
fn with_all_failing(site: &Site) -> [f64; 2] {
    let most_moved = |seconds| shares(site, seconds).into_iter().map(|share| (share - 100.0).abs()).fold(0.0, f64::max);
    let script = || {
        shares(site, 15);
        (0..3).for_each(|node| drop(site.ask(node, "failing/50")));
        [(0..10).map(|_| most_moved(1)).fold(0.0, f64::max), most_moved(120)]
    };
    under_load(site, 0.5 * 3.0 * CAPACITY, script).1
}

/// Runs each script at the same time, on a site of its own.
fn play<const N: usize>(is_tls: bool, scripts: [(Balancing, Script); N]) -> [[f64; 2]; N] {
    let in_a_lab = || {
        let lab = Lab::new();
        lab.lb.enter();
        let mut sites: [_; N] = std::array::from_fn(|n| Site::start(&lab, 8000 + 2 * n as u16, scripts[n].0, is_tls));
        thread::scope(|scope| {
            let mut plays = sites.iter_mut().zip(scripts).map(|(site, (_, script))| scope.spawn(move || script(site)));
            let threads = [(); N].map(|()| plays.next().expect("a site"));
            threads.map(|thread| thread.join().expect("a script"))
        })
    };
    thread::scope(|scope| scope.spawn(in_a_lab).join().expect("a lab"))
}

fn report_slow_node(report: &mut Report, protocol: &str, outcomes: [[f64; 2]; 3]) {
    let [[static_p99, _], _, [p99, busiest]] = outcomes;
    let name = format!("a node at half speed, {protocol}");
    report.target(&format!("{name}: p99, over that of static weights"), p99 / static_p99, Bound::AtMost(1.0 / 3.0));
    report.target(&format!("{name}: the busiest node, % above the mean"), busiest, Bound::AtMost(15.0));
    let column = |index: usize| {
        ["static weights", "leastconn", "adaptive weights"]
            .into_iter()
            .zip(outcomes.map(|row| Samples::one(row[index])))
    };
    report.measure(&format!("{name}: p99"), "ms", column(0));
    report.measure(&format!("{name}: the busiest node"), "% above the mean", column(1));
}

pub fn run(report: &mut Report) {
    let peers = [Balancing::Static, Balancing::LeastConnections, Balancing::Adaptive];
    let scripts = peers.map(|balancing| (balancing, with_a_slow_node as Script));
    report_slow_node(report, "HTTP", play(false, scripts));
    // The handshakes of three sites at once would take more than two cores.
    report_slow_node(report, "TLS", scripts.map(|script| play(true, [script])[0]));
    let [[spared, back], [at_first, lastingly]] =
        play(false, [(Balancing::Adaptive, with_a_failing_node), (Balancing::Adaptive, with_all_failing)]);
    report.target("a node that fails half: % of its share lost after 10 s", 100.0 - spared, Bound::AtLeast(80.0));
    report.target("a node that fails half: % of its share 60 s after it recovers", back, Bound::AtLeast(90.0));
    report.target("all nodes fail half: % that a share moves over 2 minutes", lastingly, Bound::AtMost(10.0));
    let onset = [("adaptive weights", Samples::one(at_first))];
    report.measure("all nodes fail half: the most that a share moves at the onset", "% for a second", onset);
}

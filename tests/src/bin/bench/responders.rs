//! Health checks: how many a second, how long one takes, and what it costs the node.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use nodepulse_common::outcome::Hook;
use nodepulse_lab::{
    Artefact, Cluster, Host, KubeProxy, Lab, Node, Process,
    client::{GET, VERBOSE},
    eventually, nginx,
    objects::*,
};

use crate::{
    load::{self, Burst},
    program_time,
    report::{Bound, Report, Samples},
};

const PORT: u16 = 30000;
const ROUNDS: usize = 7;
/// How often the programs are loaded afresh to be timed. Two loads of one program can differ by a fifth.
const LOADS: usize = 3;
const SECOND: Duration = Duration::from_secs(1);

/// A server that is measured, and the request that it is sent.
struct Peer<'a> {
    name: &'static str,
    node: &'a Node,
    process: &'a Process,
    request: &'static [u8],
}

impl Peer<'_> {
    fn burst(&self, length: Duration, pause: Duration) -> Burst {
        load::burst(self.node.v4(PORT), self.request, length, pause)
    }
}

/// Measures each peer in turn, round after round, so that a slow moment hits them all alike.
fn interleaved<const N: usize, const M: usize>(
    peers: [&Peer; N],
    mut measure: impl FnMut(&Peer) -> [f64; M],
) -> [[(&'static str, Samples); N]; M] {
    let mut all = [(); M].map(|()| peers.map(|peer| (peer.name, Samples::default())));
    for _ in 0..ROUNDS {
        for (at, peer) in peers.iter().enumerate() {
            for (row, value) in all.iter_mut().zip(measure(peer)) {
                let (_name, samples) = &mut row[at];
                samples.add(value);
            }
        }
    }
    all
}

fn medians<const N: usize>(row: &[(&str, Samples); N]) -> [f64; N] {
    row.each_ref().map(|(_, samples)| samples.median())
}

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let nodes = [(); 4].map(|()| lab.node());
    let cluster = Cluster::start(&lab, &nodes[0]);
    cluster.apply(&[service("web", PORT), ready("web", 2)]);
    let proxy = KubeProxy::start(&nodes[0], &cluster, "iptables", "");
    let agents = [(1, "tc"), (2, "xdp")]
        .map(|(at, datapath)| nodes[at].agent_in(&cluster, &format!("--proxy-health-url none --datapath {datapath}")));
    let body = lab.lb.send(nodes[1].v4(PORT), &[GET]).expect("an answer").body;
    let fixed = nginx(
        &nodes[3].host,
        &format!("server {{ listen {PORT}; default_type application/json; return 200 '{body}'; }}"),
    );
    eventually("kube-proxy answers", Ok((200, 2)), || lab.lb.health_check(nodes[0].v4(PORT)));
    // Only XDP needs the far end of its veth to poll, which costs the client time.
    for at in [0, 1, 3] {
        lab.lb.sh(&format!("ethtool -K {} gro off", nodes[at].far_end()));
    }

    let peer = |name, at: usize, process, request| Peer { name, node: &nodes[at], process, request };
    let tc = peer("nodepulse, TC", 1, &agents[0], GET);
    let xdp = peer("nodepulse, XDP", 2, &agents[1], GET);
    let verbose = peer("nodepulse, ?verbose", 1, &agents[0], VERBOSE);
    let nginx = peer("nginx", 3, &fixed, GET);
    let proxy = peer("kube-proxy", 0, &proxy, GET);
    lab.lb.enter();

    let [rate, p50, p99, cpu] = interleaved([&tc, &xdp, &verbose, &nginx, &proxy], |peer| {
        let before = peer.process.cpu();
        let burst = peer.burst(SECOND, Duration::ZERO);
        let cpu = (peer.process.cpu() - before).as_secs_f64() * 1e6 / burst.count;
        [burst.rate(), burst.latencies.median(), burst.latencies.quantile(0.99), cpu]
    });
    let [tc_rate, _, verbose_rate, nginx_rate, proxy_rate] = medians(&rate);
    let [.., proxy_cpu] = medians(&cpu);
    report.target("checks/s at TC, over kube-proxy's", tc_rate / proxy_rate, Bound::AtLeast(5.0));
    report.target("checks/s at TC, over nginx's", tc_rate / nginx_rate, Bound::AtLeast(2.0));
    report.target("`?verbose` checks/s, over kube-proxy's plain ones", verbose_rate / proxy_rate, Bound::AtLeast(2.0));

    let [at_tc, _] =
        [Hook::Tc, Hook::Xdp].map(|hook| time_in_programs(report, &lab, &cluster, hook, nginx.node, proxy_cpu));
    // On a veth our programs run inside the client's own system calls, so the rest of the time is the client's.
    let ceiling = ("the client's own ceiling", Samples::one(1e6 / (1e6 / tc_rate - at_tc)));
    report.measure("health checks", "per second", [ceiling].into_iter().chain(rate));
    report.measure("p50", "µs", p50);
    report.measure("p99", "µs", p99);
    report.measure("process CPU for a check", "µs", cpu);

    let [busy] = interleaved([&tc, &xdp, &nginx, &proxy], |peer| [p99_under_load(peer)]);
    report.target(
        "p99 with eight busy loops, over kube-proxy's",
        medians(&busy)[0] / medians(&busy)[3],
        Bound::AtMost(0.05),
    );
    report.measure("p99 with eight busy loops", "µs", busy);

    node_cpu(report, &lab, [&tc, &verbose, &nginx, &proxy]);
}

/// Compares the time in the programs at one hook with kube-proxy's process CPU and with the last release's, and gives it
/// in microseconds. `plain_node` answers without programs.
fn time_in_programs(
    report: &mut Report,
    lab: &Lab,
    cluster: &Cluster,
    hook: Hook,
    plain_node: &Node,
    proxy_cpu: f64,
) -> f64 {
    let flags = format!("{} --proxy-health-url none --datapath {}", cluster.agent_flag(), hook.name());
    let start = |build: Artefact| {
        let node = lab.node();
        if hook == Hook::Tc {
            lab.lb.sh(&format!("ethtool -K {} gro off", node.far_end()));
        }
        (node.start_build(&build.path(), None, &flags).ready(), node)
    };

    let [mut ours, mut released, mut floor, mut share, mut ratio] = [(); 5].map(|()| Samples::default());
    for _ in 0..LOADS {
        let pair = [Artefact::Agent, Artefact::ReleasedAgent].map(start);
        for _ in 0..ROUNDS {
            let [own, earlier] = pair.each_ref().map(|(_agent, node)| program_time::of_health_check(node, PORT));
            ours.add(own);
            released.add(earlier);
            share.add(100.0 * own / proxy_cpu);
            ratio.add(own / earlier);
        }
    }
    for _ in 0..ROUNDS {
        floor.add(program_time::floor(plain_node, PORT, hook));
    }
    let name = format!("time in the programs at {}", hook.name().to_uppercase());
    report.target_with_interval(&format!("{name}, as % of kube-proxy's process CPU"), &share, Bound::AtMost(1.0));
    report.target_with_interval(&format!("{name}, over the first release's"), &ratio, Bound::AtMost(0.5));
    let median = ours.median();
    let values = [("nodepulse", ours), ("the first release", released), ("four runs of an empty program", floor)];
    report.measure(&format!("{name}, for a check"), "µs", values);
    median
}

/// The p99 latency beside eight busy loops. A load balancer is another machine, so the client pauses between health
/// checks and is not starved itself.
fn p99_under_load(peer: &Peer) -> f64 {
    let until = Instant::now() + SECOND;
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| while Instant::now() < until {});
        }
        peer.burst(SECOND, Duration::from_micros(500)).latencies.quantile(0.99)
    })
}

/// Gives the node a CPU of its own, with RPS for its softirq, and counts all the time that this CPU is not idle.
fn node_cpu(report: &mut Report, lab: &Lab, peers: [&Peer; 4]) {
    let steer = |host: &Host, link: &str, mask: &str| {
        let sysfs = lab.folder("sysfs");
        host.sh(&format!("mount -t sysfs sysfs {}", sysfs.display()));
        fs::write(sysfs.join(format!("class/net/{link}/queues/rx-0/rps_cpus")), mask).expect("RPS");
    };
    for peer in peers {
        steer(&peer.node.host, "eth0", "2");
        steer(&lab.lb, &peer.node.far_end(), "1");
        load::pin_process(peer.process.pid(), 1);
    }
    load::pin_thread(0);
    let busy = |work: &dyn Fn() -> f64| {
        let started = Instant::now();
        let idle = load::idle_seconds(1);
        let count = work();
        (started.elapsed().as_secs_f64() - (load::idle_seconds(1) - idle), count)
    };
    let [cpu, error] = interleaved(peers, |peer| {
        let (background, _) = busy(&|| {
            thread::sleep(SECOND / 2);
            0.0
        });
        let (seconds, count) = busy(&|| peer.burst(SECOND, Duration::ZERO).count);
        // What the lab's other processes would have used, and one tick of the idle counter.
        [seconds * 1e6 / count, (2.0 * background.abs() + 0.01) * 1e6 / count]
    });
    report.measure("node CPU for a check, softirq included", "µs", cpu);
    report.measure("that method's error, at most", "µs", error);
}

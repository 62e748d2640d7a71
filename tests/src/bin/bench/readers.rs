//! A very large cluster, and many clients that read the agent without a pause. Neither may delay an answer.

use std::{
    env,
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use nodepulse_lab::{Agent, FakeApi, Host, Lab, Node, Pod, eventually, eventually_within, nginx, objects::*};
use serde_json::{Value, json};

use crate::report::{Bound, Report, Samples};

/// The number of Services, unless `BENCH_SERVICES` sets another.
const SERVICES: u32 = 50_000;
const CLIENTS: usize = 200;
const LISTERS: usize = 4;
const PROBED: u16 = 20;
const REMOVALS: u32 = 50;
/// The health port of the Service that loses its endpoint. Those of the probed Services follow it.
const PORT: u16 = 10_000;
const FIRST_OTHER_PORT: u16 = 20_000;
const MONITOR_PORT: u16 = 9090;
const ADMIN: &str = "127.0.0.1:10290";
/// Ends the load, and any one request, if all else fails.
const LIMIT: Duration = Duration::from_secs(600);

/// The Service with this number, and its slice of five endpoints. One in ten has a health port, and one in forty has an
/// endpoint on this node.
pub fn background(n: u32) -> [Value; 2] {
    let name = format!("s{n}");
    let endpoint = |e: u32| {
        // These are names in objects; nothing is ever sent to them.
        let endpoint = endpoint(Ipv4Addr::from(0x0a40_0001 + n * 5 + e));
        let pod = json!({ "kind": "Pod", "namespace": "default", "name": format!("{name}-{e}") });
        let endpoint = endpoint.with("targetRef", pod);
        let is_local = n.is_multiple_of(40) && e == 0;
        if is_local { endpoint } else { endpoint.with("nodeName", format!("other-{}", (n + e) % 2000)) }
    };
    let service =
        if n.is_multiple_of(10) { service(&name, FIRST_OTHER_PORT + (n / 10) as u16) } else { cluster_ip(&name) };
    [service, slice(&name, &name, &(0..5).map(endpoint).collect::<Vec<_>>())]
}

/// A Service whose one pod is probed, so that a veto turns its answer to 503.
fn probed(n: u16, pod: &Pod) -> [Value; 3] {
    let name = format!("p{n}");
    let app = container("app").with("readinessProbe", json!({ "httpGet": { "port": 8080 } }));
    [
        service(&name, PORT + n).annotated("probe-period", "200ms"),
        slice(&name, &name, &[endpoint(pod.v4)]),
        pod_object(&name, pod, &[app]),
    ]
}

pub fn run(report: &mut Report) {
    let services =
        env::var("BENCH_SERVICES").map_or(SERVICES, |text| text.parse().expect("BENCH_SERVICES is a number"));
    let lab = Lab::new();
    let node = lab.node();
    let fake_api = FakeApi::start(&lab, &node);
    for n in 0..services {
        fake_api.apply(&background(n));
    }
    fake_api.apply(&[service("web", PORT), ready("web", 1)]);
    let mut servers = Vec::new();
    for n in 1..=PROBED {
        let pod = node.pod();
        fake_api.apply(&probed(n, &pod));
        servers.push(nginx(&pod.host, "server { listen 8080; return 200; }"));
    }

    // With no proxy to wait for, the kernel's answer rests on the watches and the pod probes alone.
    let monitor = node.v4(MONITOR_PORT);
    let started = Instant::now();
    let flags = format!("--mode beside-proxy --proxy-health-url none --enable-probes --monitor-addr {monitor}");
    let agent = node.start_agent(&format!("{} {flags}", fake_api.agent_flag()));
    eventually_within(LIMIT, "the first answer", Ok((200, 1)), || lab.lb.health_check(node.v4(PORT)));
    let ready_after = started.elapsed();
    for n in 1..=PROBED {
        eventually("the pod is probed", 200, || agent.admin(&format!("/probes/default/p{n}/app/readyz")).status);
    }

    let load = Load::default();
    let admin = ADMIN.parse().expect("an address");
    let balancer = &lab.lb;
    let host = &node.host;
    let probed_ports: Vec<_> = (1..=PROBED).map(|n| node.v4(PORT + n)).collect();
    let (removals, livez, vetoes) = thread::scope(|scope| {
        let load = &load;
        let _stop = StopOnDrop(load);
        for client in 0..CLIENTS {
            let path = match client % 10 {
                0 => "/readyz",
                1 => "/health/default/web",
                _ => "/metrics",
            };
            scope.spawn(move || load.read_in_a_loop(balancer, monitor, path));
        }
        for _ in 0..LISTERS {
            scope.spawn(move || load.read_in_a_loop(host, admin, "/v1/services"));
        }
        let livez = scope.spawn(move || load.time_livez(balancer, monitor));
        let vetoes = scope.spawn(|| load.count_vetoes(balancer, &probed_ports));
        let removals = time_removals(&fake_api, &node);
        load.stop.store(true, Relaxed);
        (removals, livez.join().expect("the timer of /livez"), vetoes.join().expect("the counter of vetoes"))
    });
    let [listings, others, refused] = [load.listings, load.others, load.refused].map(|count| count.into_inner() as f64);
    assert!(listings > 0.0 && others > 0.0, "only {listings} listings and {others} other reads have succeeded");

    let name = |what: &str| format!("{services} Services and {CLIENTS} readers: {what}");
    report.target(&name("last endpoint to first 503, the slowest in ms"), removals.quantile(1.0), Bound::AtMost(50.0));
    report.target(&name("/livez, the slowest in ms"), livez.quantile(1.0), Bound::AtMost(200.0));
    report.target(&name("false vetoes"), vetoes.into(), Bound::AtMost(0.0));
    report.target(&name("peak memory in MiB"), peak_mebibytes(&agent), Bound::AtMost(256.0));
    report.measure(&name("last endpoint to first 503"), "ms", [("nodepulse", removals)]);
    report.measure(&name("/livez"), "ms", [("nodepulse", livez)]);
    report.measure(&name("time to ready"), "s", [("nodepulse", Samples::one(ready_after.as_secs_f64()))]);
    let reads = [("/v1/services", listings), ("the monitor port", others), ("without a 200", refused)];
    report.measure(&name("reads"), "requests", reads.map(|(who, count)| (who, Samples::one(count))));
}

/// Milliseconds from the removal of the last endpoint to the first 503, again and again.
fn time_removals(fake_api: &FakeApi, node: &Node) -> Samples {
    let mut delays = Samples::default();
    for _ in 0..REMOVALS {
        sleep(Duration::from_millis(fastrand::u64(200..600)));
        let removed = Instant::now();
        fake_api.apply(&[ready("web", 0)]);
        while node.lb.health_check(node.v4(PORT)) != Ok((503, 0)) {
            assert!(removed.elapsed() < LIMIT, "the endpoint is still counted");
            sleep(Duration::from_millis(1));
        }
        delays.add(removed.elapsed().as_secs_f64() * 1e3);
        fake_api.apply(&[ready("web", 1)]);
        eventually("the endpoint counts again", Ok((200, 1)), || node.lb.health_check(node.v4(PORT)));
    }
    delays
}

fn peak_mebibytes(agent: &Agent) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.pid())).expect("the agent runs");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.and_then(|peak| peak.trim().parse::<f64>().ok()).expect("VmHWM") / 1024.0
}

/// The threads that run beside the removals, and the reads that they have finished.
#[derive(Default)]
struct Load {
    stop: AtomicBool,
    listings: AtomicU64,
    others: AtomicU64,
    refused: AtomicU64,
}

/// Ends the load when the measurement panics.
struct StopOnDrop<'a>(&'a Load);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}

impl Load {
    fn repeat(&self, from: &Host, mut step: impl FnMut()) {
        from.enter();
        let started = Instant::now();
        while !self.stop.load(Relaxed) && started.elapsed() < LIMIT {
            step();
        }
    }

    fn read_in_a_loop(&self, from: &Host, to: SocketAddr, path: &str) {
        self.repeat(from, || {
            let count = match read_whole(to, path) {
                Ok(200) if path == "/v1/services" => &self.listings,
                Ok(200) => &self.others,
                _ => &self.refused,
            };
            count.fetch_add(1, Relaxed);
        });
    }

    /// Milliseconds until a 200, as kubelet would see it: a refusal only adds to the time.
    fn time_livez(&self, from: &Host, to: SocketAddr) -> Samples {
        let mut delays = Samples::default();
        self.repeat(from, || {
            let asked = Instant::now();
            while read_whole(to, "/livez").ok() != Some(200) && !self.stop.load(Relaxed) {
                sleep(Duration::from_millis(200));
            }
            delays.add(asked.elapsed().as_secs_f64() * 1e3);
            sleep(Duration::from_millis(50));
        });
        delays
    }

    /// How many health checks of Services with a healthy pod have not had a 200.
    fn count_vetoes(&self, from: &Host, ports: &[SocketAddr]) -> u32 {
        let mut vetoes = 0;
        self.repeat(from, || {
            vetoes += ports.iter().filter(|port| from.health_check(**port) != Ok((200, 1))).count() as u32;
            sleep(Duration::from_millis(50));
        });
        vetoes
    }
}

/// Reads a response to its end and keeps only its status. The body may be large, and of unknown length.
fn read_whole(to: SocketAddr, path: &str) -> io::Result<u16> {
    let mut stream = TcpStream::connect(to)?;
    stream.set_read_timeout(Some(LIMIT))?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {to}\r\nConnection: close\r\n\r\n").as_bytes())?;
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start)?;
    io::copy(&mut stream, &mut io::sink())?;
    let status = String::from_utf8_lossy(&start["HTTP/1.1 ".len()..]).parse();
    status.map_err(io::Error::other)
}

//! The control law in a queueing simulation: nodes with a fixed number of workers, behind a load balancer that polls.

use std::{collections::VecDeque, time::Duration};

use nodepulse_common::meter::Counts;

use super::{Estimator, Factor};

const WORKERS: usize = 4;
/// The mean of a request's exponential service time, in seconds.
const SERVICE_TIME: f64 = 0.05;
const TARGET: Duration = Duration::from_millis(75);
const WEIGHT_PER_ENDPOINT: f64 = 100.0;
/// How many long-lived connections there are for each node.
const CONNECTIONS: usize = 200;
/// A request that has queued for this many seconds has lost its client, and is not served.
const PATIENCE: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
struct Scenario {
    nodes: usize,
    /// The share of all nodes' capacity that is asked for.
    load: f64,
    poll_seconds: usize,
    /// The mean life of a connection in seconds. With 0, each request has its own.
    connection_life: f64,
    /// The first node's speed.
    speed: f64,
    is_adaptive: bool,
    seed: u64,
}

const USUAL: Scenario =
    Scenario { nodes: 3, load: 0.8, poll_seconds: 2, connection_life: 0.0, speed: 1.0, is_adaptive: true, seed: 1 };

struct Node {
    speed: f64,
    failure_share: f64,
    /// When each worker is free.
    workers: [f64; WORKERS],
    /// Of this second, and of those to come.
    counts: VecDeque<Counts>,
    estimator: Estimator,
    /// What the load balancer has last been told, and in which second of its period it asks.
    weight: f64,
    poll_phase: usize,
    /// Its turn in the weighted round robin.
    next_turn: f64,
}

struct Cluster {
    scenario: Scenario,
    nodes: Vec<Node>,
    /// The node of each long-lived connection.
    connections: Vec<usize>,
    random: fastrand::Rng,
    second: usize,
}

/// What a span of time has been like.
struct Outcome {
    p99: f64,
    /// Each node's share of the requests.
    shares: Vec<f64>,
}

impl Cluster {
    fn new(scenario: Scenario) -> Self {
        let mut random = fastrand::Rng::with_seed(scenario.seed);
        let node = |index| Node {
            speed: if index == 0 { scenario.speed } else { 1.0 },
            failure_share: 0.0,
            workers: [0.0; WORKERS],
            counts: vec![Counts::default(); 8].into(),
            estimator: Estimator::new(None),
            weight: WEIGHT_PER_ENDPOINT,
            poll_phase: random.usize(..scenario.poll_seconds),
            next_turn: 0.0,
        };
        let nodes = (0..scenario.nodes).map(node).collect();
        let connections = (0..scenario.nodes).cycle().take(CONNECTIONS * scenario.nodes).collect();
        Self { scenario, nodes, connections, random, second: 0 }
    }

    fn run(&mut self, seconds: usize) -> Outcome {
        let capacity: f64 = self.nodes.iter().map(|node| node.speed * WORKERS as f64 / SERVICE_TIME).sum();
        let rate = self.scenario.load * capacity;
        let (mut latencies, mut requests) = (Vec::new(), vec![0.0; self.nodes.len()]);
        for _ in 0..seconds {
            let mut now = self.second as f64 + self.exponential(1.0 / rate);
            while now < (self.second + 1) as f64 {
                let node = self.route(rate);
                let (work, luck) = (self.exponential(SERVICE_TIME), self.random.f64());
                latencies.push(self.nodes[node].serve(now, work, luck));
                requests[node] += 1.0;
                now += self.exponential(1.0 / rate);
            }
            self.end_second();
        }
        let shares = requests.iter().map(|count| count / latencies.len() as f64).collect();
        let rank = latencies.len() * 99 / 100;
        Outcome { p99: *latencies.select_nth_unstable_by(rank, f64::total_cmp).1, shares }
    }

    /// The node of the next request. Only a new connection goes by the weights.
    fn route(&mut self, rate: f64) -> usize {
        let connection = self.random.usize(..self.connections.len());
        let requests_in_life = self.scenario.connection_life * rate / self.connections.len() as f64;
        if self.random.f64() * requests_in_life < 1.0 {
            let mut next = 0;
            for index in 1..self.nodes.len() {
                if self.nodes[index].next_turn < self.nodes[next].next_turn {
                    next = index;
                }
            }
            self.nodes[next].next_turn += 1.0 / self.nodes[next].weight;
            self.connections[connection] = next;
        }
        self.connections[connection]
    }

    fn end_second(&mut self) {
        self.second += 1;
        for node in &mut self.nodes {
            node.estimator.observe(&node.counts.pop_front().unwrap(), Duration::from_secs(1), Some(TARGET));
            node.counts.push_back(Counts::default());
            if self.scenario.is_adaptive && self.second % self.scenario.poll_seconds == node.poll_phase {
                node.weight = (WEIGHT_PER_ENDPOINT * node.factor()).round();
            }
        }
    }

    fn exponential(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.random.f64()).ln()
    }
}

impl Node {
    /// Gives the request's latency. A failure takes no time.
    fn serve(&mut self, now: f64, work: f64, luck: f64) -> f64 {
        if luck < self.failure_share {
            self.counts[0].add_response(b'5', 0);
            return 0.0;
        }
        let worker = self.workers.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
        let start = worker.max(now);
        let latency = if start - now < PATIENCE {
            *worker = start + work / self.speed;
            *worker - now
        } else {
            PATIENCE
        };
        self.counts[(now.fract() + latency) as usize].add_response(b'2', (latency * 1e6) as u32);
        latency
    }

    fn factor(&self) -> f64 {
        Factor::new(&self.estimator.estimate, Some(TARGET)).value()
    }
}

fn settled(scenario: Scenario) -> Cluster {
    let mut cluster = Cluster::new(scenario);
    cluster.run(90);
    cluster
}

/// Among equal nodes there is nothing to gain, and the law must do little harm.
fn assert_is_steady(nodes: usize, seconds: usize, loads: &[f64], connection_lives: &[f64], polls: &[usize]) {
    for (&load, &connection_life) in loads.iter().flat_map(|load| connection_lives.iter().map(move |life| (load, life)))
    {
        let scenario = Scenario { nodes, load, connection_life, ..USUAL };
        let fixed = settled(Scenario { is_adaptive: false, ..scenario }).run(seconds).p99;
        for scenario in polls.iter().map(|&poll_seconds| Scenario { poll_seconds, ..scenario }) {
            let adaptive = settled(scenario).run(seconds).p99;
            assert!(adaptive <= 1.25 * fixed, "p99 is {adaptive:.3} s, and not {fixed:.3} s, in {scenario:?}");
        }
    }
}

#[test]
fn three_equal_nodes_do_not_oscillate() {
    assert_is_steady(3, 2400, &[0.9], &[0.0, 10.0, 100.0], &[1, 5, 10]);
    assert_is_steady(3, 600, &[0.3, 0.8], &[0.0, 10.0], &[1, 10]);
}

#[test]
fn ten_equal_nodes_do_not_oscillate() {
    assert_is_steady(10, 900, &[0.9], &[0.0, 30.0], &[2, 10]);
}

#[test]
fn fifty_equal_nodes_do_not_oscillate() {
    assert_is_steady(50, 300, &[0.9], &[0.0, 30.0], &[10]);
}

#[test]
fn a_node_at_half_speed_gets_what_it_can_serve_and_all_again_once_it_is_quick() {
    for poll_seconds in [1, 10] {
        let scenario = Scenario { speed: 0.5, poll_seconds, ..USUAL };
        let mut cluster = settled(scenario);
        let (adaptive, fixed) = (cluster.run(300), settled(Scenario { is_adaptive: false, ..scenario }).run(300));
        assert!(adaptive.p99 <= fixed.p99 / 3.0, "{} s, and {} s with static weights", adaptive.p99, fixed.p99);
        // It has a fifth of the capacity.
        assert!(adaptive.shares[0] <= 1.15 * 0.2, "{:?}", adaptive.shares);

        (cluster.nodes[0].speed, cluster.scenario.load) = (1.0, 0.6);
        cluster.run(180);
        assert_eq!(cluster.nodes[0].weight, WEIGHT_PER_ENDPOINT);
    }
}

/// At 40 requests a second, chance can make the first seconds' failures look fewer than they are.
#[test]
fn a_node_that_fails_half_its_requests_is_soon_spared_and_soon_back() {
    let mut late = 0;
    for seed in 1..=100 {
        let mut cluster = settled(Scenario { load: 0.5, seed, ..USUAL });
        cluster.nodes[0].failure_share = 0.5;
        let [.., at_10_s] = [8, 2].map(|seconds| 3.0 * cluster.run(seconds).shares[0]);
        let [.., at_30_s] = [15, 5].map(|seconds| 3.0 * cluster.run(seconds).shares[0]);
        cluster.nodes[0].failure_share = 0.0;
        let [.., back] = [55, 5].map(|seconds| 3.0 * cluster.run(seconds).shares[0]);
        assert!(at_30_s <= 0.25 && back >= 0.9, "seed {seed}: {at_30_s:.2} of its share, and then {back:.2}");
        late += u32::from(at_10_s > 0.2);
    }
    assert!(late <= 10, "{late} of 100 have kept over a fifth of their share for 10 s");
}

#[test]
fn when_all_fail_alike_the_shares_stay() {
    for (seed, failure_share) in (1..=20).zip([0.05, 0.3, 0.5, 1.0].into_iter().cycle()) {
        let mut cluster = settled(Scenario { seed, ..USUAL });
        cluster.nodes.iter_mut().for_each(|node| node.failure_share = failure_share);
        let shares = cluster.run(120).shares;
        assert!(shares.iter().all(|share| (3.0 * share - 1.0).abs() <= 0.1), "{failure_share}: {shares:?}");
    }
}

#[test]
fn without_traffic_a_node_returns_to_its_full_weight() {
    let mut cluster = settled(Scenario { speed: 0.5, ..USUAL });
    cluster.nodes[0].failure_share = 1.0;
    cluster.run(10);
    assert_eq!(cluster.nodes[0].weight, 5.0);
    (0..120).for_each(|_| cluster.end_second());
    assert!(cluster.nodes[0].weight >= 95.0, "{}", cluster.nodes[0].weight);
}

#[test]
fn a_new_pod_soon_weighs_as_its_peers_do_when_all_are_slow() {
    let mut cluster = settled(Scenario { nodes: 10, load: 0.3, ..USUAL });
    cluster.nodes.iter_mut().for_each(|node| node.speed = 0.2);
    cluster.run(900);
    cluster.nodes[0].estimator = Estimator::new(None);
    let shares = [30, 30, 30].map(|seconds| 10.0 * cluster.run(seconds).shares[0]);
    assert!(shares[2] <= 1.35, "{shares:?}");
}

#[test]
fn a_pod_whose_waits_are_too_long_to_be_timed_has_not_recovered() {
    let mut estimator = Estimator::new(None);
    let mut factor_after = |wait_us| {
        let mut counts = Counts::default();
        (0..30).for_each(|_| counts.add_wait(wait_us));
        (0..300).for_each(|_| estimator.observe(&counts, Duration::from_secs(1), Some(TARGET)));
        Factor::new(&estimator.estimate, Some(TARGET)).value()
    };
    assert_eq!([9_000_000, 30_000_000].map(&mut factor_after), [0.05; 2]);
}

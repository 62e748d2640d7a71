//! The kubectl plugin against 500 agents, a tenth of which hang.

use std::time::Instant;

use nodepulse_lab::{Lab, fake_fleet::FakeFleet, objects::*};

use crate::report::{Bound, Report, Samples};

const NODES: usize = 500;
const SERVICES: u16 = 100;

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let node = lab.node();
    let objects = (0..SERVICES).flat_map(|n| [service(&format!("s{n}"), 30000 + n), ready(&format!("s{n}"), 1)]);
    node.set_manifests(&objects.collect::<Vec<_>>());
    let _agent = node.agent("");
    let fleet = FakeFleet::with_a_tenth_hanging(&lab, &node, NODES);

    let seconds = |arguments: &str| {
        let started = Instant::now();
        let text = nodepulse_lab::run(&mut fleet.plugin(arguments));
        assert!(text.contains(&format!("No answer from {} nodes", NODES / 10)), "{text}");
        started.elapsed().as_secs_f64()
    };
    let times = ["status", "explain s0"].map(|arguments| (0..3).map(|_| seconds(arguments)).collect::<Samples>());
    let slowest = times.iter().map(|samples| samples.quantile(1.0)).fold(0.0, f64::max);
    report.target("the plugin with 500 agents, 50 of them hanging, the slowest in s", slowest, Bound::AtMost(10.0));
    report.measure("the plugin with 500 agents, 50 of them hanging", "s", ["status", "explain"].into_iter().zip(times));
}

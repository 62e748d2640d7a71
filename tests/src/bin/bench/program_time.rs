//! The time that kernel programs take for real health checks, by the kernel's own statistics. Those add two readings of
//! the clock to each run.

use std::{fs, time::Duration};

use aya::{
    programs::{
        links::{FdLink, PinnedLink},
        loaded_programs,
    },
    sys::{Stats, enable_stats},
};
use nodepulse_common::outcome::Hook;
use nodepulse_lab::{ForeignPrograms, Node, client::GET};

use crate::load;

/// The segments that reach a node for one health check.
const SEGMENTS: f64 = 4.0;

/// The microseconds that the programs pinned on a node run for one whole health check.
pub fn of_health_check(node: &Node, port: u16) -> f64 {
    let links = fs::read_dir(node.pin_dir.join("links")).expect("the links").flatten();
    let program = |link: fs::DirEntry| {
        FdLink::from(PinnedLink::from_pin(link.path()).expect("a link: Linux 6.6 or later")).info()
    };
    let ids: Vec<_> = links.map(|link| program(link).expect("the link's program").program_id()).collect();
    let burst = Usage::during_burst(node, port, &ids);
    burst.microseconds / burst.health_checks
}

/// The microseconds that a program that does nothing would run for one health check. Something else must answer on
/// this node.
pub fn floor(node: &Node, port: u16, hook: Hook) -> f64 {
    let (_programs, id) = ForeignPrograms::attach_empty(&node.host, hook);
    let burst = Usage::during_burst(node, port, &[id]);
    SEGMENTS * burst.microseconds / burst.runs
}

struct Usage {
    microseconds: f64,
    runs: f64,
    health_checks: f64,
}

impl Usage {
    /// What the programs with these `ids` use during half a second of health checks.
    fn during_burst(node: &Node, port: u16, ids: &[u32]) -> Self {
        let totals = || {
            let programs = loaded_programs().flatten().filter(|info| ids.contains(&info.id()));
            programs.fold((Duration::ZERO, 0), |(time, runs), info| (time + info.run_time(), runs + info.run_count()))
        };
        let _statistics = enable_stats(Stats::RunTime).expect("BPF statistics");
        let (time_before, runs_before) = totals();
        let burst = node.lb.run(|| load::burst(node.v4(port), GET, Duration::from_millis(500), Duration::ZERO));
        let (time, runs) = totals();
        Self {
            microseconds: (time - time_before).as_secs_f64() * 1e6,
            runs: (runs - runs_before) as f64,
            health_checks: burst.count,
        }
    }
}

//! Requests that fail in rollouts and node drains, with `nodepulse wait` and with its alternatives.

use std::time::Duration;

use nodepulse_lab::rollouts::{Case, Hook, Outcome, Scenario, Timing};

use crate::report::{Bound, Report, Samples};

const ROLLOUTS: usize = 10;
const DRAINS: usize = 3;

const fn every(seconds: u64) -> Timing {
    Timing { interval: Duration::from_secs(seconds), threshold: 2 }
}

const BALANCERS: [(&str, &[Timing]); 4] = [
    ("Google's timing", &[every(3)]),
    ("Azure's timing", &[every(5)]),
    ("AWS's timing", &[every(10)]),
    ("Google's and AWS's at once", &[every(3), every(10)]),
];
const HOOKS: [(&str, Hook); 4] = [
    ("nodepulse wait", Hook::Wait),
    ("no hook", Hook::None),
    ("sleep 5", Hook::Sleep(5)),
    ("sleep 30", Hook::Sleep(30)),
];

pub fn run(report: &mut Report) {
    let cases = BALANCERS.map(|(_, balancers)| HOOKS.map(|(_, hook)| Case { balancers, hook }));
    let mut scenario = Scenario::start(cases.as_flattened(), |deployment| deployment);
    let rollouts: Vec<_> = (0..ROLLOUTS).map(|_| scenario.roll_out()).collect();
    let drains: Vec<_> = (0..DRAINS).map(|_| scenario.drain()).collect();

    let mut failed_with_wait = 0;
    for (row, (balancers, _)) in BALANCERS.iter().enumerate() {
        let of = |events: &[Vec<Outcome>], column: usize| -> Vec<Outcome> {
            events.iter().map(|outcomes| outcomes[row * HOOKS.len() + column]).collect()
        };
        let all = |column| [of(&rollouts, column), of(&drains, column)].concat();
        let failed = |column| all(column).iter().map(|outcome| outcome.failed).sum::<usize>();
        let sent: usize = all(0).iter().map(|outcome| outcome.sent).sum();
        let by_hook = |value: &dyn Fn(usize) -> Samples| {
            HOOKS.iter().enumerate().map(|(column, (hook, _))| (*hook, value(column))).collect::<Vec<_>>()
        };
        let took = |column| of(&rollouts, column).iter().map(|outcome| outcome.took.as_secs_f64()).collect();
        let failures = by_hook(&|column| Samples::one(failed(column) as f64));
        report.measure(&format!("{balancers}: failed, of {sent}"), "requests", failures);
        report.measure(&format!("{balancers}: one rollout"), "s", by_hook(&took));
        failed_with_wait += failed(0);
    }
    report.target(
        "failed requests in rollouts and drains, with `nodepulse wait`",
        failed_with_wait as f64,
        Bound::AtMost(0.0),
    );
}

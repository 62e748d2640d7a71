//! The first promise: with the agent, no more requests fail than with kube-proxy alone.

use nodepulse_lab::differential::{Event, Scenario};

/// A seed that takes a node's last pod away while the agent is killed, uninstalled and cut off.
/// An agent whose answers froze would fail it.
const SEED: u64 = 94;

#[test]
fn no_more_requests_fail_with_the_agent_than_with_kube_proxy_alone() {
    let report = Scenario::start().run(SEED, Event::OF_EVERY_KIND);
    println!("{report}");
    let total = report.total();
    assert!(0 < total.alone && total.alone < total.sent / 2, "the events must hurt, and the cluster must work");
    assert_eq!(total.excess, 0, "failures that kube-proxy alone does not have, and no bound allows");
}

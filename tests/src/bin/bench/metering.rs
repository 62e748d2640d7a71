//! Production's throughput while the meter counts every exchange.

use std::net::SocketAddr;

use nodepulse_lab::{Lab, eventually, nginx, objects::*};

use crate::{
    keep_alive::{PLAIN, throughput},
    load,
    report::{Bound, Report, Samples},
};

const ROUNDS: usize = 401;

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let [plain, metered] = [false, true].map(|is_metered| {
        let node = lab.node();
        let web = node.pod();
        lab.lb.sh(&format!("ethtool -K {} gro off", node.far_end()));
        let production = nginx(&web.host, PLAIN);
        load::pin_process(production.pid(), 1);
        node.set_manifests(
            &[vec![cluster_ip("web").annotated("adaptive-weight", "true")], backing("web", &web)].concat(),
        );
        let agent = node.agent(if is_metered { "--enable-adaptive-weights" } else { "" });
        (SocketAddr::new(web.v4, 8080), agent, production, node)
    });

    lab.lb.enter();
    eventually("the meter counts", true, || {
        throughput(metered.0);
        metered.1.find_metric("adaptive_exchanges_per_second", &[]) > Some(0.0)
    });
    let rounds = [(); ROUNDS].map(|()| [throughput(plain.0), throughput(metered.0)]);
    let kept: Samples = rounds.iter().map(|[plain, metered]| 100.0 * metered / plain).collect();
    report.target_with_interval("production's throughput while metered, % of unmetered", &kept, Bound::AtLeast(95.0));
    let rates = |index: usize| rounds.iter().map(|round| round[index]).collect();
    report.measure("production's requests, by metering", "per second", [("off", rates(0)), ("on", rates(1))]);
}

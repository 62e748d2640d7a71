//! A gRPC server's throughput while it is mirrored.

use std::{net::SocketAddr, thread, time::Instant};

use nodepulse_lab::{Artefact, Lab, grpc};

use crate::{
    load,
    mirroring::{await_copies, delivered, mirror},
    report::{Bound, Report, Samples},
};

const ROUNDS: usize = 31;
const CALLS: usize = 20_000;
const CONNECTIONS: usize = 4;

/// Calls a second. h2load inherits one CPU from its thread, and production has the other.
fn throughput(lab: &Lab, to: SocketAddr) -> f64 {
    let mut h2load = grpc::h2load(&lab.lb, to);
    h2load.args([format!("-n{CALLS}"), format!("-c{CONNECTIONS}")]);
    let measure = || {
        load::pin_thread(0);
        let started = Instant::now();
        grpc::run_h2load(&mut h2load) as f64 / started.elapsed().as_secs_f64()
    };
    thread::scope(|scope| scope.spawn(measure).join().expect("h2load"))
}

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let setups =
        [("not mirrored", None), ("1%", Some("1")), ("1%, comparing bodies", Some("1")), ("100%", Some("100"))];
    let sites = setups.map(|(name, percent)| {
        let node = lab.node();
        let (web, shadow) = (node.pod(), node.pod());
        lab.lb.sh(&format!("ethtool -K {} gro off", node.far_end()));
        let servers = [web.workload(""), shadow.workload("")];
        load::pin_process(servers[0].pid(), 1);
        let agent =
            percent.map(|percent| mirror(Artefact::Agent, &node, [&web, &shadow], percent, name.ends_with("bodies")));
        (SocketAddr::new(web.v4, 8080), agent, servers, node)
    });

    let mut rates = setups.map(|(name, _)| (name, Samples::default()));
    let mut kept = setups.map(|(name, _)| (name, Samples::default()));
    for _ in 0..ROUNDS {
        let round = sites.each_ref().map(|(to, agent, ..)| {
            let rate = throughput(&lab, *to);
            agent.iter().for_each(await_copies);
            rate
        });
        for (((_, rates), (_, kept)), rate) in rates.iter_mut().zip(&mut kept).zip(round) {
            rates.add(rate);
            kept.add(100.0 * rate / round[0]);
        }
    }
    let delivered =
        setups.iter().zip(&sites).filter_map(|((name, _), (_, agent, ..))| Some((*name, delivered(agent.as_ref()?))));
    report.target_with_interval(
        "a gRPC server's throughput at 1% mirrored, % of unmirrored",
        &kept[1].1,
        Bound::AtLeast(85.0),
    );
    report.measure("a gRPC server's calls", "per second", rates);
    report.measure("a gRPC server's throughput", "% of unmirrored", kept.into_iter().skip(1));
    report.measure("sampled calls that reached the shadow", "%", delivered.collect::<Vec<_>>());
}

//! Production's throughput while it is mirrored, by the tap and by nginx's own `mirror`.

use std::net::SocketAddr;

use nodepulse_lab::{Agent, Artefact, Lab, Node, Pod, eventually, nginx, objects::*};

use crate::{
    keep_alive::{PLAIN, throughput},
    load,
    report::{Bound, Report, Samples},
};

const ROUNDS: usize = 301;
/// The shadow answers without a body, since nginx drops its connection to a mirror that sends one.
const SHADOW: &str = "keepalive_requests 1000000; server { listen 8080; return 204; }";

/// Starts an agent that mirrors a share of one pod's requests to another.
pub fn mirror(build: Artefact, node: &Node, [web, shadow]: [&Pod; 2], percent: &str, compares_bodies: bool) -> Agent {
    let rule = cluster_ip("web").annotated("mirror-to", "shadow:80").annotated("mirror-percent", percent);
    let rule = if compares_bodies { rule.annotated("mirror-compare", "body") } else { rule };
    node.set_manifests(&[vec![rule, cluster_ip("shadow")], backing("web", web), backing("shadow", shadow)].concat());
    let flags = format!("{} --enable-mirroring --mirror-rate 1000000", node.manifests_flag());
    node.start_build(&build.path(), None, &flags).ready()
}

/// One agent's backlog must not slow the next set-up.
pub fn await_copies(agent: &Agent) {
    let sampled = || agent.find_metric("mirror_sampled_total", &[]);
    eventually("the copies are done", true, || {
        let before = sampled();
        before == agent.find_metric("mirror_outcomes_total", &[]) && before == sampled()
    });
}

/// The percentage of the samples that have reached the shadow.
pub fn delivered(agent: &Agent) -> Samples {
    Samples::one(
        100.0 * agent.metric("mirror_outcomes_total", &["sent_2xx"]) / agent.metric("mirror_sampled_total", &[]),
    )
}

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    let setups = [
        ("not mirrored", ""),
        ("nodepulse, 1%", "1"),
        ("nodepulse, 1%, comparing bodies", "1"),
        ("the first release, 1%", "1"),
        ("nodepulse, 100%", "100"),
        ("nginx, 1%", "1"),
        ("nginx, 100%", "100"),
    ];
    let sites = setups.map(|(name, percent)| {
        let compares = name.ends_with("bodies");
        let node = lab.node();
        let web = node.pod();
        let shadow = node.pod();
        lab.lb.sh(&format!("ethtool -K {} gro off", node.far_end()));
        let mirroring = format!(
            "keepalive_requests 1000000; upstream shadow {{ server {}:8080; keepalive 64; }}\n\
             split_clients $request_id $chosen {{ {percent}% 1; * \"\"; }}\n\
             server {{ listen 8080; location / {{ mirror /copy; empty_gif; }}\n\
             location = /copy {{ internal; if ($chosen = \"\") {{ return 204; }} proxy_http_version 1.1;\n\
             proxy_set_header Connection \"\"; proxy_pass http://shadow$request_uri; }} }}",
            shadow.v4
        );
        let production = nginx(&web.host, if name.starts_with("nginx") { &mirroring } else { PLAIN });
        load::pin_process(production.pid(), 1);
        let build = match name.split_once(',') {
            Some(("nodepulse", _)) => Some(Artefact::Agent),
            Some(("the first release", _)) => Some(Artefact::ReleasedAgent),
            _ => None,
        };
        let agent = build.map(|build| mirror(build, &node, [&web, &shadow], percent, compares));
        (
            SocketAddr::new(web.v4, 8080),
            agent,
            production,
            nginx(&shadow.host, if compares { PLAIN } else { SHADOW }),
            node,
        )
    });

    lab.lb.enter();
    let mut rates = setups.map(|(name, _)| (name, Samples::default()));
    let [mut kept, mut kept_comparing, mut over_released] = <[Samples; 3]>::default();
    for _ in 0..ROUNDS {
        let round = sites.each_ref().map(|(to, agent, ..)| {
            let rate = throughput(*to);
            agent.iter().for_each(await_copies);
            rate
        });
        kept.add(100.0 * round[1] / round[0]);
        kept_comparing.add(100.0 * round[2] / round[0]);
        over_released.add(round[1] / round[3]);
        for ((_, samples), rate) in rates.iter_mut().zip(round) {
            samples.add(rate);
        }
    }
    let delivered =
        setups.iter().zip(&sites).filter_map(|((name, _), (_, agent, ..))| Some((*name, delivered(agent.as_ref()?))));
    report.target_with_interval("production's throughput at 1% mirrored, % of unmirrored", &kept, Bound::AtLeast(95.0));
    let comparing = "production's throughput at 1% mirrored with bodies compared, % of unmirrored";
    report.target_with_interval(comparing, &kept_comparing, Bound::AtLeast(95.0));
    let released = "production's throughput at 1% mirrored, over that with the first release";
    report.target_with_interval(released, &over_released, Bound::AtLeast(1.0));
    report.measure("production's requests", "per second", rates);
    report.measure("samples that reached the shadow", "%", delivered.collect::<Vec<_>>());
}

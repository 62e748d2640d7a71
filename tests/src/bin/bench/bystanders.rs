//! What the agent costs the throughput of traffic that is not a health check.

use nodepulse_lab::{Lab, Node, objects::*};
use serde_json::Value;

use crate::report::{Bound, Report, Samples};

const IPERF_ROUNDS: usize = 11;

pub fn run(report: &mut Report) {
    let lab = Lab::new();
    // The first and the last have no agent, and what differs between them is noise.
    let nodes = [(); 4].map(|()| lab.node());
    let _agents = [(1, "tc"), (2, "xdp")].map(|(at, datapath)| {
        nodes[at].set_manifests(&[service("web", 30000), ready("web", 2)]);
        nodes[at].agent(&format!("--datapath {datapath}"))
    });
    let _servers = nodes.each_ref().map(|node| {
        let server = node.host.start("iperf3 --server --forceflush --affinity 1");
        server.await_log("listening");
        server
    });
    let iperf = |node: &Node, flags: &str| -> Value {
        let text = lab.lb.sh(&format!("iperf3 --client {} --time 1 --json --affinity 0 {flags}", node.v4(0).ip()));
        serde_json::from_str::<Value>(&text).expect("iperf3's JSON")["end"]["sum_received"].take()
    };
    let kinds = [
        ("iperf3, TCP", "Gbit/s", "", 1e9),
        ("iperf3, UDP of 64 bytes", "thousand packets/s", "--udp --length 64 --bitrate 0", 512e3),
    ];
    for (name, unit, flags, bits) in kinds {
        let mut plain = Samples::default();
        let mut tc = Samples::default();
        let mut xdp = Samples::default();
        let mut lost = Samples::default();
        let mut noise = Samples::default();
        for _ in 0..IPERF_ROUNDS {
            let mut order = [0, 1, 2, 3];
            let mut rates = [0.0; 4];
            fastrand::shuffle(&mut order);
            for at in order {
                rates[at] = iperf(&nodes[at], flags)["bits_per_second"].as_f64().expect("a rate") / bits;
            }
            let [plain_rate, tc_rate, xdp_rate, second_plain_rate] = rates;
            plain.add(plain_rate);
            tc.add(tc_rate);
            xdp.add(xdp_rate);
            lost.add(100.0 * (1.0 - tc_rate / plain_rate));
            noise.add(100.0 * (1.0 - second_plain_rate / plain_rate).abs());
        }
        report.target(
            &format!("{name}: % lost at TC (3, or the noise)"),
            lost.median(),
            Bound::AtMost(noise.median().max(3.0)),
        );
        report.measure(name, unit, [("no agent", plain), ("nodepulse, TC", tc), ("nodepulse, XDP on veth", xdp)]);
    }
}

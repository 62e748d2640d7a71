//! `cargo xtask demo`: a node, a load balancer, and the agent on the example manifests; and then a shadow.

use std::fs;

use nix::sys::signal::Signal;
use nodepulse_lab::{Lab, eventually, objects::Edit, shop::Shops};

const EXAMPLE: &str = include_str!("../../../examples/web.yaml");
const PORT: u16 = 30080;

fn main() {
    let lab = Lab::new();
    let node = lab.node();
    let say = |text: &str| println!("\n# {text}");
    let show = |command: &str, output: String| println!("$ {command}\n{}", output.trim_end());
    let curl = || {
        let command = format!("curl -q --silent --include --noproxy * http://{}/healthz", node.v4(PORT));
        show(&format!("curl -i http://{}/healthz", node.v4(PORT)), lab.lb.sh(&command));
    };

    say("A node and a load balancer are in two network namespaces. The agent reads examples/web.yaml.");
    let manifests = lab.file("web.yaml", EXAMPLE);
    let agent = node.start_agent(&format!("--manifests {} --datapath tc", manifests.display())).ready();
    say("Two of the Service's endpoints are on this node, so the load balancer gets 200 and weight 2.");
    curl();

    say("The kernel sends that answer. It does so even with the agent's process stopped.");
    agent.freeze();
    curl();
    agent.signal(Signal::SIGCONT);

    for (failing, expected, caption) in
        [(1, (200, 1), "One endpoint stops being ready: the weight drops."), (2, (503, 0), "So does the other: 503.")]
    {
        say(caption);
        fs::write(&manifests, EXAMPLE.replacen("ready: true", "ready: false", failing)).expect("editing the manifests");
        eventually("the answer changes", Ok(expected), || lab.lb.health_check(node.v4(PORT)));
        curl();
    }

    say("The agent says why.");
    show("nodepulse explain default/web", String::from_utf8_lossy(&node.cli("explain default/web").stdout).into());
    drop(agent);
    say("The agent is gone. This takes its programs off.");
    show("nodepulse cleanup", node.cli_text("cleanup"));

    say("Now a shop is mirrored to its next version, and to a control that runs the present one. Customers come by.");
    let shops = Shops::start(&node, "price");
    let web = Shops::compared("body").annotated("mirror-control", "control:80").annotated("mirror-examples", "true");
    node.set_manifests(&shops.objects(web));
    let agent = node.agent("--enable-mirroring");
    let pairs = || agent.find_metric("shadow_pairs", &[]).unwrap_or(0.0);
    let mut customer = 0;
    eventually("the pairs", true, || {
        customer += 1;
        lab.lb.run(|| shops.visit(customer));
        pairs() >= 150.0
    });
    say("Times, ids and the order of a list differ in the control too. The total does not, and is 100 times too high.");
    show("nodepulse diff default/web", String::from_utf8_lossy(&node.cli("diff default/web").stdout).into());
}

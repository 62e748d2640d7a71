//! `nodepulse status`.

use nodepulse_api::{Agent, Attachment, NodePortStatus, PortStatus, Status};
use nodepulse_cli::{
    terminal::{self, paint, plain, seconds, table},
    trees,
    values::Output,
};

use super::{admin_client::Admin, flags::Pins};
use crate::{
    admin::status_from_pins,
    verdict::{Reason, Verdict},
};

#[derive(clap::Args)]
#[command(after_help = "With the agent down, this reads the pinned maps, which needs root.\n\n\
Examples:\n  nodepulse status\n  nodepulse status -o json")]
pub struct Flags {
    #[arg(short, long, env = "NODEPULSE_OUTPUT", default_value = "text", help = "How to print")]
    output: Output,
    #[command(flatten)]
    admin: Admin,
    #[command(flatten)]
    pins: Pins,
}

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let status = match flags.admin.fetch("/v1/status").await {
        Ok(status) => status,
        Err(_) if flags.admin.is_starting().await => {
            Status { is_starting: true, ..status_from_pins(&flags.pins.pin_dir).unwrap_or_default() }
        }
        Err(agent) => {
            status_from_pins(&flags.pins.pin_dir).map_err(|pins| anyhow::anyhow!("{agent:#}; and {pins:#}"))?
        }
    };
    match flags.output {
        Output::Json => terminal::print_json(&status),
        Output::Text => terminal::print(&render(&status)),
    }
}

fn render(status: &Status) -> String {
    let mut text = match &status.agent {
        Some(agent) => agent_lines(agent),
        None if status.is_starting => {
            format!("Agent: {}; this is what the pinned maps hold\n", paint(Verdict::Neg, "starting"))
        }
        None => format!("Agent: {}; this is what the pinned maps hold\n", paint(Verdict::Fail, "down")),
    };
    match status.lease_left_seconds {
        Some(0.0) => text += "Lease: ended; the kernel answers nothing\n",
        Some(left) => text += &format!("Lease: {} left\n", seconds(left.ceil())),
        None => {}
    }
    if !status.interfaces.is_empty() {
        text += "\n";
        text += &table(["INTERFACE", "TC", "XDP"], status.interfaces.iter().map(interface_row));
    }
    text += "\n";
    if status.ports.is_empty() {
        text += "No Service has a health port.\n";
    } else {
        let header = ["SERVICE", "FAMILY", "PORT", "VERDICT", "ENDPOINTS", "WEIGHT", "CHECKS", "LAST"];
        text += &table(header, status.ports.iter().map(port_row));
    }
    if let Some(port) = &status.node_health_port {
        text += &node_port_lines(port);
    }
    for mirror in &status.mirrors {
        let rules = Reason { name: format!("mirroring {}/{}", mirror.namespace, mirror.name), ..mirror.rules.clone() };
        text += &format!("\n{}{}", trees::draw(&rules), trees::outcomes(mirror));
    }
    text
}

fn agent_lines(agent: &Agent) -> String {
    let mut text = plain(&format!("Agent: {} on {}, {}", agent.version, agent.node, agent.mode.name())) + "\n";
    for check in &agent.checks {
        let verdict = if check.ok { Verdict::Bound } else { Verdict::Fail };
        text += &format!("  {}: {}\n", plain(&check.name), paint(verdict, &plain(&check.detail)));
    }
    if let Some(drain) = &agent.drain {
        text += &format!("  drain: {}\n", paint(Verdict::Fail, &plain(drain)));
    }
    text
}

fn node_port_lines(port: &NodePortStatus) -> String {
    let status = |status: Option<u16>| match status {
        Some(200) => paint(Verdict::Bound, "200"),
        Some(status) => paint(Verdict::Fail, &status.to_string()),
        None => "unknown".into(),
    };
    let mut text =
        format!("\nNode-level port {}: /healthz {}, /livez {}\n", port.port, status(port.healthz), status(port.livez));
    if let Some(reason) = &port.reason {
        text += &format!("  {}\n", plain(reason));
    }
    text + &match &port.why_not_in_kernel {
        Some(why) => format!("  not answered by the kernel: {}\n", plain(why)),
        None => format!("  the kernel has answered {} health check(s)\n", port.health_checks),
    }
}

fn interface_row(attachment: &Attachment) -> [String; 3] {
    let xdp = match (attachment.xdp, &attachment.why_no_xdp) {
        (true, _) => "native".into(),
        (false, Some(why)) => format!("no: {why}"),
        (false, None) => "no".into(),
    };
    [attachment.interface.clone(), attachment.tc.clone(), xdp]
}

fn port_row(port: &PortStatus) -> [String; 8] {
    let last = port.last_health_check.as_ref().map_or("-".into(), |last| format!("{} ago", seconds(last.age_seconds)));
    [
        format!("{}/{}", port.namespace, port.name),
        port.ip_family.name().into(),
        format!("{}{}", port.port, if port.answered { "" } else { " (passed)" }),
        terminal::label(port.verdict).into(),
        port.local_endpoints.to_string(),
        port.weight.to_string(),
        port.health_checks.to_string(),
        last,
    ]
}

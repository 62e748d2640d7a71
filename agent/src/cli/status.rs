//! `nodepulse status`.

use std::{fmt::Write, path::Path};

use super::{
    flags::{Admin, Output, Pins},
    terminal::{self, paint, plain, seconds, table},
    trees,
};
use crate::{
    admin::json::{PortStatus, Status},
    kernel::{Maps, pinned_attachments},
    model::{Family, Offer},
    verdict::{self, Reason, Verdict},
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
    let status = match flags.admin.fetch("/v1/status".into()).await {
        Ok(status) => status,
        Err(agent) => from_pins(&flags.pins.pin_dir).map_err(|pins| anyhow::anyhow!("{agent:#}; and {pins:#}"))?,
    };
    match flags.output {
        Output::Json => terminal::print_json(&status),
        Output::Text => terminal::print(&render(&status)),
    }
}

fn from_pins(pin_dir: &Path) -> anyhow::Result<Status> {
    let maps = Maps::open(pin_dir)?;
    let lease_left = maps.lease_left();
    let port = |offer: Offer| {
        let (port, answer) = (offer.port, &offer.answer);
        let (traffic, answered) = (maps.traffic(port), !lease_left.is_zero() && !maps.is_handed_back(port));
        PortStatus {
            namespace: answer.service.namespace().into(),
            name: answer.service.name().into(),
            ip_family: Family::of_port(port),
            port: port.number,
            verdict: verdict::stored_verdict(&offer, answered),
            answered,
            local_endpoints: answer.local_endpoints,
            weight: answer.weight,
            probes: traffic.map_or(0, |traffic| traffic.count),
            last_probe: traffic.map(Into::into),
        }
    };
    let mut ports: Vec<_> = maps.offers().into_iter().map(port).collect();
    ports.sort_by(|a, b| (&a.namespace, &a.name, a.ip_family).cmp(&(&b.namespace, &b.name, b.ip_family)));
    Ok(Status {
        agent: None,
        lease_left_seconds: Some(lease_left.as_secs_f64()),
        interfaces: pinned_attachments(pin_dir),
        ports,
        mirrors: Vec::new(),
    })
}

fn render(status: &Status) -> String {
    let mut text = match &status.agent {
        Some(agent) => plain(&format!("Agent: {} on {}, {}", agent.version, agent.node, agent.mode)) + "\n",
        None => format!("Agent: {}; this is what the pinned maps hold\n", paint(Verdict::Fail, "down")),
    };
    for check in status.agent.iter().flat_map(|agent| &agent.checks) {
        let verdict = if check.ok { Verdict::Bound } else { Verdict::Fail };
        let _ = writeln!(text, "  {}: {}", plain(&check.name), paint(verdict, &plain(&check.detail)));
    }
    let _ = match status.lease_left_seconds {
        Some(0.0) => writeln!(text, "Lease: ended; every probe passes"),
        Some(left) => writeln!(text, "Lease: {} left", seconds(left.ceil())),
        None => Ok(()),
    };

    if !status.interfaces.is_empty() {
        let rows = status.interfaces.iter().map(|attachment| {
            let xdp = match &attachment.why_no_xdp {
                _ if attachment.xdp => "native".into(),
                Some(why) => format!("no: {why}"),
                None => "no".into(),
            };
            [attachment.interface.clone(), attachment.tc.clone(), xdp]
        });
        let _ = write!(text, "\n{}", table(["INTERFACE", "TC", "XDP"], rows));
    }

    let rows = status.ports.iter().map(|port| {
        let last = port.last_probe.as_ref().map_or("-".into(), |last| format!("{} ago", seconds(last.age_seconds)));
        [
            format!("{}/{}", port.namespace, port.name),
            port.ip_family.name().into(),
            format!("{}{}", port.port, if port.answered { "" } else { " (passed)" }),
            port.verdict.word().into(),
            port.local_endpoints.to_string(),
            port.weight.to_string(),
            port.probes.to_string(),
            last,
        ]
    });
    let _ = match status.ports.as_slice() {
        [] => writeln!(text, "\nNo Service has a health port."),
        _ => write!(
            text,
            "\n{}",
            table(["SERVICE", "FAMILY", "PORT", "VERDICT", "ENDPOINTS", "WEIGHT", "PROBES", "LAST"], rows)
        ),
    };

    for mirror in &status.mirrors {
        let rules = Reason { name: format!("mirroring {}/{}", mirror.namespace, mirror.name), ..mirror.rules.clone() };
        let _ = write!(text, "\n{}{}", trees::draw(&rules), trees::outcomes(mirror));
    }
    text
}

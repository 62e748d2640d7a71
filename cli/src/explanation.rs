//! One node's explanation of one Service, as text.

use std::fmt::Write;

use nodepulse_api::{Explanation, Leaving, PortDetail, VerdictHistory};

use crate::{
    terminal::{label, plain, seconds, table},
    trees,
};

pub fn render(explanation: &Explanation) -> String {
    let mut text = trees::draw(&explanation.tree);
    explanation.ports.iter().for_each(|port| describe_port(&mut text, port));
    if let Some(history) = &explanation.history {
        text += &describe_history(history);
    }
    text.extend(explanation.leaving.iter().map(|leaving| describe_leaving(leaving, None)));
    if let Some(mirror) = &explanation.mirror {
        let _ = write!(text, "\nMirroring: {}\n{}", plain(&mirror.rules.reason), trees::outcomes(mirror));
    }
    text
}

/// `node` is for a text that covers several nodes.
pub fn describe_leaving(Leaving { name, release }: &Leaving, node: Option<&str>) -> String {
    let place = node.map(|node| format!(" ({node})")).unwrap_or_default();
    let heading = plain(&format!("Letting go of {name}{place}: {}", release.state.word()));
    release.awaited.iter().fold(format!("\n{heading}\n"), |text, line| format!("{text}  {}\n", plain(line)))
}

fn describe_history(VerdictHistory { observed_seconds, changes }: &VerdictHistory) -> String {
    if changes.is_empty() {
        return format!("\nNo change of verdict in the {} that the agent has run.\n", seconds(*observed_seconds));
    }
    let rows = changes.iter().map(|change| {
        [format!("{} ago", seconds(change.age_seconds)), label(change.verdict).into(), change.reason.clone()]
    });
    format!("\n{}", table(["CHANGED", "TO", "REASON"], rows))
}

fn describe_port(text: &mut String, PortDetail { status, kernel, proxy }: &PortDetail) {
    let _ = writeln!(text, "\nHealth port {} ({})", status.port, status.ip_family.name());
    let _ = writeln!(text, "  kernel's map   {}", plain(kernel));
    if let Some(proxy) = proxy {
        let _ = writeln!(text, "  service proxy  {}", plain(proxy));
    }
    let _ = match &status.last_health_check {
        Some(last) => writeln!(
            text,
            "  last check     from {}, {} ago ({} in all)",
            last.source,
            seconds(last.age_seconds),
            status.health_checks
        ),
        None => writeln!(text, "  last check     none yet"),
    };
}

//! `nodepulse check`: whether this node can run the agent. It pins and attaches nothing.

mod cluster;
mod node;
mod running;

use std::process::ExitCode;

use nodepulse_cli::terminal::{self, paint, plain};
use running::RunningAgent;

use super::flags::Run;
use crate::verdict::Verdict;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Ok,
    /// The agent runs, with less than it could do.
    Warn,
    Fail,
}

/// One line of the report. A finding that is not `Ok` ends with its remedy.
struct Finding {
    level: Level,
    subject: String,
    text: String,
}

impl Finding {
    fn new(level: Level, subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { level, subject: subject.into(), text: text.into() }
    }

    /// The finding for an `outcome`, which has the level `if_failed` unless it is `Ok`.
    fn of(subject: impl Into<String>, outcome: Result<String, String>, if_failed: Level) -> Self {
        match outcome {
            Ok(text) => Self::new(Level::Ok, subject, text),
            Err(text) => Self::new(if_failed, subject, text),
        }
    }
}

pub async fn run(flags: Run) -> anyhow::Result<ExitCode> {
    let agent = RunningAgent::find();
    if let Some(agent) = &agent {
        agent.lend_settings()?;
    }
    let settings = flags.settings()?;
    let (cluster, state) = cluster::findings(&flags, &settings).await;
    let mut findings = node::findings(&flags, &settings, state.node_addresses()).await;
    findings.extend(cluster);
    match agent {
        Some(agent) if agent.has_our_settings() => findings.push(running::readiness(&flags.admin).await),
        None if flags.admin.status_of("/livez").await.is_none() => findings.extend(node::held_ports(&state)),
        // An agent holds the ports itself.
        _ => {}
    }

    let width = findings.iter().map(|finding| finding.subject.chars().count()).max().unwrap_or(0);
    let line = |Finding { level, subject, text }: &Finding| {
        let mark = match level {
            Level::Ok => paint(Verdict::Bound, "ok  "),
            Level::Warn => paint(Verdict::Neg, "warn"),
            Level::Fail => paint(Verdict::Fail, "FAIL"),
        };
        format!("{mark}  {:width$}  {}\n", plain(subject), plain(text))
    };
    terminal::print(&findings.iter().map(line).collect::<String>())?;
    Ok(if findings.iter().any(|finding| finding.level == Level::Fail) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

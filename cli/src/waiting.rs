//! Waiting until an agent says that a pod or its node is released, or for a fixed time where it cannot say.

use std::{process::ExitCode, time::Duration};

use humantime::format_duration;
use nodepulse_api::{Release, ReleaseState};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    terminal::{self, plain, seconds},
    values::duration,
};

/// The query with which the agent holds its reply for a second, so that a release is heard of at once.
pub const QUERY: &str = "?wait=1s";
/// The least time from one question to the next.
const PACE: Duration = Duration::from_millis(250);
/// How long an agent is given to hear of a drain.
const DRAIN_NOTICE: Duration = Duration::from_secs(2);

pub const EXIT_CODES: &str = "Exit codes: 0 once it is released or the fallback has passed, 3 at the timeout; 1 for an error and 2 for bad usage.";

#[derive(clap::Args)]
pub struct Limits {
    /// The longest that is waited
    #[arg(long, env = "NODEPULSE_TIMEOUT", value_name = "DURATION", default_value = "2m", value_parser = duration::<0>)]
    pub timeout: Duration,
    /// How long to wait once the agent cannot be reached, or cannot tell
    #[arg(long, env = "NODEPULSE_FALLBACK", value_name = "DURATION", default_value = "30s", value_parser = duration::<0>)]
    pub fallback: Duration,
}

/// What to do about a pod that is still ready, or a node that is not drained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfServing {
    Wait,
    Return,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Released,
    NotLeaving,
    FellBack,
    TimedOut,
}

impl Ending {
    /// The ending as it is written in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::NotLeaving => "serving",
            Self::FellBack => "fallback",
            Self::TimedOut => "timeout",
        }
    }

    pub fn exit_code(self) -> ExitCode {
        ExitCode::from(if self == Self::TimedOut { 3 } else { 0 })
    }
}

/// One wait for one pod or node.
pub struct Wait<'a> {
    /// Such as `pod default/web-0`.
    pub name: &'a str,
    pub limits: &'a Limits,
    pub if_serving: IfServing,
    /// Writes a line of progress. It cannot fail, since a closed output is no reason to stop waiting.
    pub say: fn(&str),
}

impl Wait<'_> {
    /// Gets the agent's response to `/released…` through `ask` until the wait is over, and says how it goes.
    pub async fn run<B: AsRef<[u8]>>(&self, ask: impl AsyncFn() -> anyhow::Result<hyper::Response<B>>) -> Ending {
        let started = Instant::now();
        let ending = timeout_at(started + self.limits.timeout, self.follow(ask)).await.unwrap_or(Ending::TimedOut);
        let (name, waited) = (self.name, seconds(started.elapsed().as_secs_f64()));
        (self.say)(&match ending {
            Ending::Released => format!("{name} is released, after {waited}"),
            Ending::NotLeaving => format!("{name} is not drained, so there is nothing to wait for"),
            Ending::FellBack => {
                format!("{name} is not known to be released, but the fallback has passed, after {waited}")
            }
            Ending::TimedOut => format!("{name} is not released, and the timeout has come, after {waited}"),
        });
        ending
    }

    async fn follow<B: AsRef<[u8]>>(&self, ask: impl AsyncFn() -> anyhow::Result<hyper::Response<B>>) -> Ending {
        let started = Instant::now();
        // The fallback runs from the agent's last word, which may have been that a load balancer still sends.
        let mut known_at = started;
        let mut said = Vec::new();
        loop {
            let asked_at = Instant::now();
            let release = ask().await.map_or_else(|error| Release::unknown(format!("{error:#}")), |reply| read(&reply));
            let lines = self.progress(&release);
            lines.iter().filter(|line| !said.contains(*line)).for_each(|line| (self.say)(line));
            said = lines;
            match release.state {
                ReleaseState::Released => return Ending::Released,
                ReleaseState::Unknown if known_at.elapsed() >= self.limits.fallback => return Ending::FellBack,
                ReleaseState::Unknown => {}
                ReleaseState::Serving if self.if_serving == IfServing::Return && started.elapsed() >= DRAIN_NOTICE => {
                    return Ending::NotLeaving;
                }
                ReleaseState::Serving | ReleaseState::Waiting => known_at = Instant::now(),
            }
            sleep_until(asked_at + PACE).await;
        }
    }

    fn progress(&self, release: &Release) -> Vec<String> {
        let heading = match release.state {
            ReleaseState::Released => return Vec::new(),
            ReleaseState::Unknown => format!(
                "cannot tell when {} is released, so falling back to a fixed {}",
                self.name,
                format_duration(self.limits.fallback)
            ),
            ReleaseState::Waiting | ReleaseState::Serving => format!("waiting until {} is released", self.name),
        };
        [heading].into_iter().chain(release.awaited.iter().map(|line| format!("  {}", plain(line)))).collect()
    }
}

/// Writes a line of progress to standard output.
pub fn say(line: &str) {
    let _ = terminal::print(&format!("{line}\n"));
}

fn read(response: &hyper::Response<impl AsRef<[u8]>>) -> Release {
    let body = String::from_utf8_lossy(response.body().as_ref());
    let release = response.headers().get(Release::HEADER).and_then(|state| Release::parse(state.as_bytes(), &body));
    release
        .unwrap_or_else(|| Release::unknown(format!("the agent may be too old: /released gives {}", response.status())))
}

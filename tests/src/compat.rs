//! Names that the last release had. The project itself uses none of them.

use std::{io, net::SocketAddr, path::PathBuf};

use crate::{Agent, Artefact, ForeignPrograms, HealthChecker, Host};

#[deprecated(note = "use `Artefact::path`")]
pub fn binary(name: &str) -> PathBuf {
    Artefact::folder().join(name)
}

#[deprecated(note = "renamed to `ForeignPrograms`")]
pub type Bystander = ForeignPrograms;

#[deprecated(note = "renamed to `HealthChecker`")]
pub type Prober = HealthChecker;

impl Agent {
    #[deprecated(note = "renamed to `await_failure`")]
    pub fn refusal(self) -> String {
        self.await_failure()
    }
}

impl ForeignPrograms {
    #[deprecated(note = "renamed to `packets_seen_during`")]
    pub fn sees(&mut self, work: impl FnOnce()) -> u64 {
        self.packets_seen_during(work)
    }
}

impl HealthChecker {
    #[deprecated(note = "renamed to `await_checks`")]
    pub fn await_probes(&self, count: u64) {
        self.await_checks(count);
    }
}

impl Host {
    #[deprecated(note = "renamed to `health_check`")]
    pub fn probe(&self, to: SocketAddr) -> Result<(u16, u32), io::ErrorKind> {
        self.health_check(to)
    }
}

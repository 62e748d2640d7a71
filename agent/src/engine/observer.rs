//! `--observe`: where our answer would differ from the service proxy's.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use crate::model::{Answer, Port, ProxyReply};

/// The proxy publishes a second or so after the API server, so a shorter difference means nothing.
const TOLERANCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Observer {
    /// Since when each port differs, and whether that has been reported.
    differing: HashMap<Port, (Instant, bool)>,
}

impl Observer {
    /// Compares one port. Says whether this makes a new lasting difference.
    pub fn compare(&mut self, port: Port, ours: &Answer, theirs: &ProxyReply, now: Instant) -> bool {
        if matches!(theirs, ProxyReply::Answer(theirs) if theirs == ours) {
            if let Some((_, true)) = self.differing.remove(&port) {
                info!(service = %ours.service, port = port.number, "the service proxy agrees again");
            }
            return false;
        }
        let (since, reported) = self.differing.entry(port).or_insert((now, false));
        if *reported || now.duration_since(*since) < TOLERANCE {
            return false;
        }
        *reported = true;
        warn!(service = %ours.service, port = port.number, ours = %ours, proxy = %theirs, "our answer would differ");
        true
    }

    /// Forgets the ports that are not ours any more.
    pub fn retain(&mut self, is_ours: impl Fn(&Port) -> bool) {
        self.differing.retain(|port, _| is_ours(port));
    }

    /// The ports that have differed for longer than the tolerance.
    pub fn lasting(&self) -> usize {
        self.differing.values().filter(|(_, reported)| *reported).count()
    }
}

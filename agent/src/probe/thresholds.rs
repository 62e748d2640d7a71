//! A pod probe's `successThreshold` and `failureThreshold`.

use crate::model::Probe;

/// The latest run of attempts with the same outcome, and the result that such runs have led to.
#[derive(Default)]
pub struct Streak {
    /// `None` until a threshold has been reached.
    pub passing: Option<bool>,
    last_passed: bool,
    length: u32,
}

impl Streak {
    /// Counts an attempt. Gives its `reason` back, with the progress towards the threshold while that is not reached.
    pub fn add(&mut self, passed: bool, reason: String, probe: &Probe) -> String {
        self.length = if passed == self.last_passed { self.length.saturating_add(1) } else { 1 };
        self.last_passed = passed;
        let threshold = if passed { probe.successes } else { probe.failures };
        if self.length >= threshold {
            self.passing = Some(passed);
        }
        if self.passing == Some(passed) { reason } else { format!("{reason}, {} of {threshold} times", self.length) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::ProbeAction;

    #[test]
    fn the_result_changes_only_after_enough_attempts_in_a_row() {
        let probe = Probe {
            action: Ok(ProbeAction::Tcp { port: 80 }),
            initial_delay: Duration::ZERO,
            period: Duration::from_secs(10),
            timeout: Duration::from_secs(1),
            failures: 3,
            successes: 2,
        };
        let mut streak = Streak::default();
        for (passed, passing, reason) in [
            (true, None, "why, 1 of 2 times"),
            (true, Some(true), "why"),
            (false, Some(true), "why, 1 of 3 times"),
            (false, Some(true), "why, 2 of 3 times"),
            (true, Some(true), "why"),
            (false, Some(true), "why, 1 of 3 times"),
            (false, Some(true), "why, 2 of 3 times"),
            (false, Some(false), "why"),
        ] {
            assert_eq!(streak.add(passed, "why".into(), &probe), reason);
            assert_eq!(streak.passing, passing);
        }
    }
}

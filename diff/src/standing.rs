//! Telling a regression from noise.

use serde::Serialize;

use crate::{Kind, Sides};

/// Fewer pairs than this, or than this share of a route's, are flukes.
const FLUKE_PAIRS: f64 = 3.0;
const FLUKE_SHARE: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Differs,
    /// The shadow has it more often than the control, but that may still be chance.
    Suspect,
    Noise,
}

impl Standing {
    /// Of a difference that has been `seen` among this many pairs.
    pub(crate) fn of(kind: Kind, seen: &Sides<u64>, pairs: u64, has_control: bool) -> Self {
        let (shadow, noise, pairs) = (seen.shadow as f64, seen.control.max(seen.production) as f64, pairs as f64);
        // If the two were alike, their counts' difference would have this standard deviation.
        let deviations = (shadow - noise) / (shadow + noise).sqrt();
        let stands_out =
            (shadow >= 3.0 * noise && deviations >= 3.0) || (shadow - noise >= pairs / 5.0 && deviations >= 6.0);
        let differs_if = |is_clear| if is_clear { Self::Differs } else { Self::Noise };
        match kind {
            _ if shadow < FLUKE_PAIRS.max(pairs * FLUKE_SHARE) => Self::Noise,
            Kind::Slower => differs_if(stands_out && shadow > pairs / 2.0),
            Kind::Stalled => differs_if(stands_out && shadow >= pairs / 50.0),
            _ if stands_out => Self::Differs,
            // A service has few statuses and many fields, so chance has far fewer ways to forge a status.
            Kind::NoAnswer | Kind::Status if noise == 0.0 => Self::Differs,
            _ if noise == 0.0 && !has_control => Self::Differs,
            _ if shadow >= 4.0 * noise => Self::Suspect,
            _ => Self::Noise,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    #[test]
    fn a_difference_counts_only_where_it_is_clearly_more_than_the_noise() {
        for (kind, shadow, control, production, expected) in [
            (Kind::Value, 9, Some(0), 0, Differs),
            (Kind::Value, 8, Some(0), 0, Suspect),
            (Kind::Value, 2, Some(0), 0, Noise),
            (Kind::Value, 3, None, 0, Differs),
            (Kind::Value, 30, Some(15), 0, Noise),
            (Kind::Value, 2000, Some(2000), 0, Noise),
            (Kind::Value, 2000, Some(1000), 0, Differs),
            (Kind::Status, 3, Some(0), 0, Differs),
            (Kind::Status, 20, None, 17, Noise),
            (Kind::Slower, 900, None, 0, Noise),
            (Kind::Slower, 1100, None, 0, Differs),
            (Kind::Slower, 1100, Some(1050), 0, Noise),
            (Kind::Stalled, 60, None, 2, Differs),
            (Kind::Stalled, 60, None, 55, Noise),
        ] {
            let seen = Sides { production, shadow, control: control.unwrap_or(0) };
            assert_eq!(Standing::of(kind, &seen, 2000, control.is_some()), expected, "{kind:?} {seen:?}");
        }
    }
}

//! The mirror: a consumer of the tap that sends copies of requests to shadows.

mod outcome;

mod counters;

mod replay;
mod response;

mod connections;
mod select;

mod queue;

mod dispatch;

pub use counters::MirrorCounters;
pub(crate) use counters::ServiceCounts;
pub use dispatch::Limits;
pub(crate) use dispatch::Mirror;
pub use outcome::Outcome;
pub use response::ShadowResponse;

pub use crate::compat::mirror::*;
// For the fuzz target.
#[doc(hidden)]
pub use crate::tap::{CaptureError, CaptureLimits, CapturedRequest, Exchange, ExchangeTracker};

#[cfg(test)]
mod tests;

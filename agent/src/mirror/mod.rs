//! The mirror: a consumer of the tap that sends copies of requests to shadows.

mod outcome;

mod counters;

mod replay;
mod response;
mod timing;

mod channels;
mod connections;
mod select;

mod http2;
mod pace;
mod queue;

mod copy;

mod dispatch;

pub use counters::MirrorCounters;
pub(crate) use counters::ServiceCounts;
pub use dispatch::Limits;
pub(crate) use dispatch::Mirror;
pub use outcome::Outcome;
pub use response::ShadowResponse;

pub use crate::compat::mirror::*;
// For the fuzz targets.
#[doc(hidden)]
pub use crate::{
    compare::differences,
    tap::{
        CaptureError, CaptureLimits, CapturedRequest, CapturedResponse, Exchange, ExchangeTracker, ResponseReader,
        ResponseStatus, http2::StreamTracker,
    },
};

#[cfg(test)]
mod tests;

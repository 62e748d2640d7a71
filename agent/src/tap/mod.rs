//! Requests that pods receive, as the kernel's tap samples them.
//!
//! ```text
//! ring ─► reader ─► tracker ─► Exchange ─► consumers ─► the mirror, and any other subscriber
//!                      ├─ segments: bytes in order
//!                      ├─ http1: bytes to a request
//!                      ├─ response: bytes to a response
//!                      └─ memory: what all of it may hold
//!           └─────► http2 ───► Exchange
//! ```
//!
//! A feature that needs pods' traffic calls [`Consumers::subscribe`]. Both protocols give the same
//! [`CapturedRequest`].

pub(crate) mod grpc;
mod memory;

mod request;
mod response;

mod exchange;

mod http1;
mod segments;

mod pending;

mod answered;
mod protocol;

mod tracker;

pub(crate) mod http2;

mod consumers;
mod status;

pub(crate) mod reader;
pub(crate) mod supervisor;

pub(crate) use consumers::{Consumers, Delivery, Interest, Subscription};
pub use exchange::{CaptureError, Exchange};
pub use memory::CaptureLimits;
pub use request::{CapturedRequest, Header};
pub use response::{BODY_MAX, BodyError, CapturedResponse, ResponseReader, ResponseStatus};
pub(crate) use status::{Component, TapStatus};
pub use tracker::ExchangeTracker;

/// Bytes in the first line and the headers of a message.
const HEAD_MAX: usize = 64 * 1024;
const HEADERS_MAX: usize = 128;

#[cfg(test)]
pub(crate) mod tests;

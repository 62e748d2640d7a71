//! Requests that pods receive, as the kernel's tap samples them.
//!
//! ```text
//! ring ─► reader ─► tracker ─► Exchange ─► consumers ─► the mirror, and any other subscriber
//!                      ├─ segments: bytes in order
//!                      ├─ http1: bytes to a request
//!                      └─ memory: what all of it may hold
//! ```
//!
//! A feature that needs pods' traffic calls [`Consumers::subscribe`]. A protocol's parser stands beside `http1`, and
//! gives the same [`CapturedRequest`].

mod memory;
mod request;

mod exchange;

mod http1;
mod protocol;
mod segments;

mod tracker;

mod consumers;
mod status;

pub(crate) mod reader;
pub(crate) mod supervisor;

pub(crate) use consumers::{Consumers, Delivery, Interest, Subscription};
pub use exchange::{CaptureError, Exchange};
pub(crate) use http1::{HEAD_MAX, HEADERS_MAX};
pub use memory::CaptureLimits;
pub use request::{CapturedRequest, Header};
pub(crate) use status::{Component, TapStatus};
pub use tracker::ExchangeTracker;

#[cfg(test)]
pub(crate) mod tests;

//! Cleartext HTTP/2. The kernel sends all of a connection's bytes, and its streams are sampled here.
//!
//! ```text
//! tracker ─► connection ─► streams ─► stream ─► Exchange
//!              └─ for each direction: reassembly ─► frames ─► hpack
//! ```

mod frames;
mod hpack;
mod reassembly;
mod response;
mod statistics;

mod stream;

mod streams;

mod connection;

mod tracker;

pub(crate) use response::ResponseParts;
pub(crate) use statistics::{ConnectionCounts, Limit, Statistics};
pub use tracker::StreamTracker;

#[cfg(test)]
mod tests;

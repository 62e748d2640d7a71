//! Comparing a shadow's responses with production's. The `diff` crate has the counts, and the verdict on them.
//!
//! ```text
//! Exchange and a shadow's reply ─► side: what differs ─► window: counts by route ─► Tally
//!                                    │                            └─ template
//!                                    └─ body ─► decode, protobuf, json
//! ```

mod difference;
mod template;

mod decode;
mod json;

mod protobuf;

mod body;

mod side;

mod bucket;

mod window;

mod registry;

pub use body::differences;
pub(crate) use bucket::Pair;
pub(crate) use registry::{Comparisons, SharedWindow};
pub(crate) use side::{Answer, Reply, SLOWER_FACTOR, Side};

#[cfg(test)]
mod tests;

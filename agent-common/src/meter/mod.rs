//! The meter: it counts and times every exchange at a pod's socket, and copies nothing.
//!
//! An exchange is timed from the client's latest bytes to the first of the pod's reply, so neither an upload nor a stream
//! adds to its time.

mod content;
mod counts;

mod conversation;

mod host;

mod hooks;

pub use conversation::Conversation;
pub use counts::{Counts, MAX_METERED, Protocol};
pub use hooks::{egress, ingress};
pub use host::Host;

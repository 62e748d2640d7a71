//! Bytes on the wire: headers, checksums, the request line and the PROXY protocol.

pub mod checksum;
pub mod headers;
#[doc(hidden)]
pub mod mss;
pub mod proxy;
pub mod request;

mod frame;
mod segment;

mod reply;

pub use frame::Frame;
pub use headers::flag;
pub use reply::{Reply, Unsent};
pub use segment::{Segment, destination_port};

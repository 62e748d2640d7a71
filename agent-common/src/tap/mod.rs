//! The tap: which segments at a pod's socket are sampled, and what the agent is told of them.
//!
//! [`crate::sample`] says how a segment names its request, and has the records. A packet to or from a port that is
//! not tapped costs its headers and one entry of an array. Only a sampled segment costs a look-up in a hash map,
//! until the tap has seen HTTP/2.

mod followed;

mod host;

pub(crate) mod segment;

mod connection;
mod reply;
mod ring;

mod http2;

mod from_pod;
mod to_pod;

pub use followed::Followed;
pub use from_pod::egress;
pub use host::{Host, Packet, Payload};
pub use http2::find;
pub use reply::find_final_response;
pub use ring::{send_request_bytes, send_response_bytes};
pub use to_pod::ingress;

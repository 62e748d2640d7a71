//! The slim form of everything that the agent hears, validated where it enters.

mod invalid;
mod key;

pub mod annotations;

mod answer;
mod network;
mod node;
mod service;
mod slice;

mod input;

pub use answer::{Answer, Offer, ProxyReply};
pub use input::{Change, Input};
pub use invalid::{Invalid, Problem, quoted};
pub use key::{Family, Key};
pub use network::{Link, LinkKind, Network, NodePortAddresses};
pub use node::Node;
pub use nodepulse_common::layout::{Memo, Port};
pub use service::{Exposure, Service};
pub use slice::{Endpoint, Slice};

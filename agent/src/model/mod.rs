//! The slim form of everything that the agent hears, validated where it enters.

mod invalid;
mod key;
mod reader;

mod mirror;

mod annotations;

mod answer;
mod datapath;
pub mod gateway;
mod lease;
mod network;
mod node;
mod probe;
mod service;
mod slice;

mod pod;
mod shadow;

mod input;

pub use annotations::ServiceOptions;
pub use answer::{Answer, Offer, ProxyReply};
#[doc(hidden)]
pub use datapath::{Attachment, Hooks, Publication};
pub use input::{Change, Input, News};
pub use invalid::{Invalid, Problem, quoted};
pub use key::{Family, Key};
#[doc(hidden)]
pub use lease::{Inheritance, Lease, NodeFacts};
pub use mirror::{AnnotatedMirror, Backend, MirrorOptions, NamedPort, PortRef, Rate, Restraint};
pub use network::{Link, LinkKind, Network, NodePortAddresses};
pub use node::Node;
pub use nodepulse_common::layout::{Memo, Port};
pub use pod::{Container, Pod};
pub use probe::{Action, HttpGet, Job, Probe, ProbeId, ProbeKind, ProbeResult};
pub use reader::{MAX_WEIGHT, PREFIX};
pub use service::{Exposure, Service};
pub use shadow::{Shadow, Shadows};
pub use slice::{Endpoint, SERVICE_LABEL, Slice};

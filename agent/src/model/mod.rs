//! Everything that the agent is told, cut down to the fields that it uses and validated where it enters.

mod invalid;
mod key;
mod problem;

mod reader;

mod mirror;

mod comparison;

mod annotations;

mod answer;
mod datapath;
pub mod gateway;
mod lease;
mod network;
mod node;
mod node_port;
mod probe;
mod traffic;

mod service;
mod slice;

mod pod;
mod shadow;

mod performance;

mod input;

pub use annotations::ServiceOptions;
pub use answer::{Answer, Offer, ProxyReply};
pub(crate) use comparison::Comparison;
#[cfg(test)]
pub(crate) use comparison::FieldPattern;
#[doc(hidden)]
pub use datapath::{HookStatus, Publication};
pub use input::{Change, Input, ObjectChange};
pub use invalid::{Invalid, quoted};
pub use key::{Family, Key};
#[doc(hidden)]
pub use lease::{Inheritance, Lease, NodeFacts};
pub use mirror::{AnnotatedMirror, Backend, MirrorOptions, NamedPort, PortRef, Rate, Restraint};
pub(crate) use network::IPVS_LINK;
pub use network::{Link, LinkKind, Network, NodePortAddresses};
pub use node::Node;
#[doc(hidden)]
pub use node_port::StoredNodePort;
pub(crate) use node_port::{NodeAnswer, NodeOffer};
#[doc(hidden)]
pub use nodepulse_api::Attachment;
pub use nodepulse_common::layout::{Memo, Port};
#[doc(hidden)]
pub use performance::{Estimate, Measurement, Measurements, MovingAverage, PodId};
pub use pod::{Container, Pod};
pub use probe::{HttpGet, Probe, ProbeAction, ProbeId, ProbeJob, ProbeKind, ProbeResult};
pub use problem::Problem;
pub(crate) use problem::ProblemKind;
pub use reader::{MAX_WEIGHT, PREFIX};
pub use service::{Exposure, Service};
pub use shadow::{Shadow, Shadows};
pub use slice::{Endpoint, SERVICE_LABEL, Slice};
pub(crate) use traffic::{Entrance, EntranceTraffic, SeenProber};

pub use crate::compat::model::*;

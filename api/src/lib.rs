//! The JSON of the agent's `/v1` routes and of `-o json`. It builds on any platform, so that a client needs nothing
//! else of the agent's. The JSON is stable; the Rust types that the `nodepulse` crate does not re-export are not.

mod duration;
mod verdict;

mod mirror;
mod performance;
mod port;
mod release;

mod explanation;
mod status;

#[doc(hidden)]
pub use duration::parse_duration;
#[doc(hidden)]
pub use explanation::{Explanation, Leaving, PortDetail, VerdictChange, VerdictHistory};
#[doc(hidden)]
pub use mirror::{MirrorStatus, OutcomeCount};
#[doc(hidden)]
pub use performance::{EndpointPerformance, Performance};
#[doc(hidden)]
pub use port::{IpFamily, LastHealthCheck, NodePortStatus, PortStatus};
#[doc(hidden)]
pub use release::{Release, ReleaseState};
#[doc(hidden)]
pub use status::{Agent, AgentMode, Status};
pub use status::{Attachment, Check};
pub use verdict::{Reason, Scope, Verdict};

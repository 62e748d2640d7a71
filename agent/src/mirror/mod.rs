//! From the tap's samples to whole requests at a shadow.

mod outcome;
mod tally;

mod reassembly;
mod request;

mod replay;
mod response;

mod select;
mod shadow;

mod pipeline;

mod supervisor;

pub use outcome::Outcome;
pub use pipeline::{Limits, run};
pub use reassembly::{Ended, Reassembler};
pub use request::Request;
pub use response::Response;
pub(crate) use supervisor::Supervisor;
pub use tally::{Counts, Tally};

#[cfg(test)]
mod tests;

//! Comparing a shadow with production. An agent keeps a [`Tally`], the tallies of any nodes add up, and a [`Report`] is
//! the verdict on their sum. The JSON is stable, and the Rust types are not.

mod histogram;
mod tally;

mod standing;

mod report;

#[doc(hidden)]
pub use histogram::Histogram;
#[doc(hidden)]
pub use report::{Finding, Percentiles, Report, RouteReport, ShadowReport, Verdict};
#[doc(hidden)]
pub use standing::Standing;
#[doc(hidden)]
pub use tally::{Counts, Example, Kind, RouteTally, Sides, Tally};

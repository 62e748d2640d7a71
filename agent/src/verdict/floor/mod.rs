//! Floors: no automatic decision takes out the last way into a Service.

mod other_nodes;
mod vetoes;

mod drain;
mod handover;

pub(super) use drain::{Draining, PortDrain};
pub(super) use handover::handover_ends;
pub(super) use vetoes::Vetoes;

//! Deprecated aliases for the public items of release 0.1.0 that have been renamed. Each is re-exported where the item
//! used to be.

#[deprecated(note = "renamed to `CheckStats`")]
pub type Probed = crate::layout::CheckStats;

#[deprecated(note = "renamed to `RequestState`")]
pub type Carry = crate::sample::RequestState;

//! What the commands `nodepulse` and `kubectl nodepulse` share. None of it is stable.

#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod terminal;
#[doc(hidden)]
pub mod values;

#[doc(hidden)]
pub mod trees;
#[doc(hidden)]
pub mod waiting;

#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod explanation;

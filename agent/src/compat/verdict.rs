//! Former names in [`crate::verdict`].

use std::time::Instant;

use crate::{
    state::State,
    verdict::{Publishing, publishing},
};

#[deprecated(note = "renamed to `Publishing`")]
pub type Standing = Publishing;

#[deprecated(note = "renamed to `publishing`")]
pub fn standing(state: &State, now: Instant) -> Publishing {
    publishing(state, now)
}

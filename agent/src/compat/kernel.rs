//! Former names in [`crate::kernel`].

#[deprecated(note = "its items have moved up to `kernel`")]
pub mod plan {
    pub use crate::kernel::{Datapath, Policy, Target};
}

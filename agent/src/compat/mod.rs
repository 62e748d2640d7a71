//! Deprecated aliases for the public items of release 0.1.0 that have moved or been renamed. Each module here is
//! re-exported by the module of the same name, where the items used to be.

pub mod kernel;
pub mod mirror;
pub mod model;
pub mod response;
pub mod source;
pub mod state;
pub mod verdict;

//! Loading, pinning and attaching the kernel programs, and writing their maps. The only user of aya.

mod cgroup;
mod clock;
mod pins;
mod ring;

mod maps;
mod programs;

mod destinations;
mod handback;
mod link;
mod routing;

mod filter;
mod route_copy;
mod tcx;
mod virtio;

mod hooks;
pub mod plan;
mod tables;

mod attacher;

mod responder;
mod tap;

pub(crate) use attacher::Attacher;
pub use cgroup::cgroup_root;
pub use clock::since_boot;
pub use hooks::pinned_attachments;
pub use maps::{Maps, Traffic, handoffs};
pub use pins::{PinDir, require_bpffs};
pub use programs::{Programs, missing_capabilities};
pub use responder::{Responder, cleanup};
pub use ring::Ring;
pub use tables::Tables;
pub use tap::{Losses, Tap};
pub(crate) use tcx::has_tcx;

pub use crate::model::Attachment;

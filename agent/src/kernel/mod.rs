//! Loading, pinning and attaching the kernel programs, and writing their maps. The only user of aya.

mod capabilities;
mod cgroup;
mod clock;
mod hook_id;
mod memlock;
mod pins;
mod plain;
#[doc(hidden)]
pub mod record;
mod ring;

mod map_spec;
mod trie;

mod check_stats;
mod control;
mod destinations;
mod entrances;
mod flows;
mod link;
mod probers;
mod programs;
mod routing;

mod cgroup_programs;
mod handback;
mod route_copy;
mod tcx;
mod virtio;

mod estimates;
mod maps;
mod targets;

mod filter;
mod hooks;
mod tables;

mod attacher;

mod meter;
mod responder;
mod tap;

pub(crate) use attacher::Attacher;
pub use capabilities::missing_capabilities;
pub use cgroup::cgroup_root;
pub use check_stats::Traffic;
pub use clock::since_boot;
pub(crate) use entrances::EntranceWatch;
pub(crate) use estimates::EstimateStore;
pub(crate) use flows::Flows;
pub use hooks::pinned_attachments;
pub use maps::{Maps, handoffs};
pub(crate) use meter::Meter;
pub use pins::{PinDir, require_bpffs};
pub(crate) use probers::{ProberTable, seen_prober};
pub use programs::Programs;
pub use responder::{Responder, cleanup};
pub use ring::Ring;
pub use tables::Tables;
pub use tap::{Losses, Tap};
pub use targets::{Datapath, Policy, Target};

pub use crate::{compat::kernel::*, model::Attachment};

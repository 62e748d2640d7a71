//! The route of a reply: what the responder asks about it, and the agent's copy of the node's routing.
//!
//! The programs ask the kernel for a route, but it tells them only where forwarding is on. For the other hosts the
//! agent compiles the policy rules and routes into two tries. Neither is pinned, so these records may change freely.

use bytemuck::{Pod, Zeroable};

use crate::layout::Address;

/// Entries in each of the two tries.
pub const MAX_ROUTES: u32 = 65536;

/// Whether a segment's sender can be replied to from the hook that it arrived at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyRoute {
    /// This hook can reply, with at most `mss` bytes of data in a segment.
    Usable { mss: u16 },
    /// The reply needs another next hop than the frame's sender, which XDP cannot reach and TC can.
    NeedsTc,
    /// There is no route, or none that the programs can follow.
    Unreachable,
}

/// How replies from a range of the node's addresses are routed: the value in the first trie, whose key is a
/// [`Source`](crate::layout::Source).
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Origin {
    /// Names the routes that the policy rules give these addresses. Zero if they have not been copied.
    pub view: u32,
    /// The index of the interface that holds the address, if that is in a VRF. Otherwise zero.
    pub vrf_link: u32,
}

/// The data of a key in the second trie: a load balancer's address in one [`Origin::view`].
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Peer {
    pub view: u32,
    pub address: Address,
}

impl Peer {
    /// Bits before the address, which every prefix covers.
    pub const VIEW_BITS: u32 = 32;
    /// The prefix length that matches one whole address.
    pub const BITS: u32 = Self::VIEW_BITS + 128;
}

/// Where replies to a range of load balancers' addresses leave: the value in the second trie.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Exit {
    /// The interface's index. Zero if there is no route that the programs can follow.
    pub link: u32,
    /// The route's own MTU, or `u16::MAX` if it has none.
    pub mtu: u16,
    /// Not zero if the route has no gateway.
    pub on_link: u16,
}

impl Exit {
    /// No route that the programs can follow.
    pub const CLOSED: Self = Self { link: 0, mtu: 0, on_link: 0 };
}

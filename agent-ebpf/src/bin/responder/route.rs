//! Sending a reply where the node's routing would.
//!
//! Most replies go back to the frame's sender, which either hook can do. Any other next hop is TC's work: it hands
//! the reply to the kernel's neighbour code, which resolves the address and adds whatever header the link needs.

#![expect(unsafe_code, reason = "map values and the kernel's routes are reached through raw pointers")]

use aya_ebpf::{
    EbpfContext, Global,
    bindings::{
        BPF_FIB_LKUP_RET_FRAG_NEEDED, BPF_FIB_LKUP_RET_FWD_DISABLED, BPF_FIB_LKUP_RET_NO_NEIGH,
        BPF_FIB_LKUP_RET_SUCCESS, BPF_FIB_LOOKUP_DIRECT,
    },
    helpers::{bpf_check_mtu, bpf_fib_lookup, bpf_redirect_neigh, bpf_skb_vlan_pop},
    macros::map,
    maps::{LpmTrie, PerCpuArray, lpm_trie::Key},
    programs::{TcContext, XdpContext},
};
use bytemuck::Zeroable;
use nodepulse_common::{
    layout::{Address, IpVersion, Port, Source, Tuple},
    outcome::Hook,
    route::{Exit, MAX_ROUTES, Origin, Peer, ReplyRoute},
    wire::{Segment, headers::*, mss},
};
use nodepulse_ebpf::frame;

use crate::cpu::Cpu;

/// A look-up costs as much as the rest of a segment's work, so its result is cached for this long.
const ROUTE_CACHE_NS: u64 = 500_000_000;
/// Each CPU caches two to the power of this many routes.
const ROUTE_BITS: u32 = 6;
/// The loopback interface's index, in every network namespace.
const LOOPBACK: u32 = 1;
/// The packet size that every IPv4 path carries.
const MTU_OF_ANY_PATH: u16 = 576;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

#[map(name = "np_origins")]
static ORIGINS: LpmTrie<Source, Origin> = LpmTrie::with_max_entries(MAX_ROUTES, 0);
#[map(name = "np_exits")]
static EXITS: LpmTrie<Peer, Exit> = LpmTrie::with_max_entries(MAX_ROUTES, 0);
#[map(name = "np_routes")]
static ROUTES: PerCpuArray<Route> = PerCpuArray::with_max_entries(1 << ROUTE_BITS, 0);

/// Not zero if the kernel has `bpf_check_mtu`, which came with Linux 5.12. The loader finds this by its name, and sets
/// it, and the verifier skips the call that it rules out.
#[unsafe(no_mangle)]
static HAS_CHECK_MTU: Global<u8> = Global::new(0);

/// What the hook knows about how a frame arrived.
pub trait Ingress: EbpfContext {
    const HOOK: Hook;
    /// The interface's index.
    fn link(&self) -> u32;
    /// Whether the frame had a VLAN tag, which a reply would keep.
    fn is_tagged(&self) -> bool;
}

impl Ingress for XdpContext {
    const HOOK: Hook = Hook::Xdp;

    #[inline(always)]
    fn link(&self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { (*self.ctx).ingress_ifindex }
    }

    /// Here a tag is either part of the frame, which then passes, or gone.
    #[inline(always)]
    fn is_tagged(&self) -> bool {
        false
    }
}

impl Ingress for TcContext {
    const HOOK: Hook = Hook::Tc;

    #[inline(always)]
    fn link(&self) -> u32 {
        // SAFETY: the context is the program's own.
        unsafe { (*self.skb.skb).ifindex }
    }

    #[inline(always)]
    fn is_tagged(&self) -> bool {
        // SAFETY: the context is the program's own.
        unsafe { (*self.skb.skb).vlan_present != 0 }
    }
}

/// An interface, and `struct bpf_redir_neigh`. With no interface, a reply goes back to the frame's sender. With no
/// family, the kernel finds the gateway on that interface.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NextHop {
    link: u32,
    family: u32,
    address: Address,
}

/// `struct bpf_fib_lookup`, without its unions.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
struct FibLookup {
    family: u8,
    protocol: u8,
    source_port: u16,
    destination_port: u16,
    /// The packet's length on the way in, and the MTU on the way out.
    len: u16,
    link: u32,
    tos: u32,
    source: Address,
    /// Becomes the next hop's address.
    destination: Address,
    vlan: u32,
    own_mac: [u16; 3],
    next_mac: [u16; 3],
}

const _: () = assert!(size_of::<FibLookup>() == size_of::<aya_ebpf::bindings::bpf_fib_lookup>());

/// A cached route from one of our addresses and ports to a load balancer.
#[repr(C)]
struct Route {
    /// In nanoseconds of `CLOCK_BOOTTIME`.
    expires_at: u64,
    peer: Address,
    local: Address,
    port: Port,
    /// The interface that the segment arrived on, by which replies leave if no other is known.
    ingress_link: u32,
    exit: Exit,
    /// The gateway and its MAC. Each is zero if it is not known.
    lookup: FibLookup,
    // Room for the helpers' arguments.
    origin_key: Key<Source>,
    exit_key: Key<Peer>,
    link_mtu: u32,
}

/// Whether a segment can be replied to from here. If so, this records the next hop for [`send`].
///
/// The array makes the compiler return one register. It would return the enum's tag and MSS through memory, and may
/// then leave a pointer to the stack in R0, which Linux 6.12 and earlier refuse.
#[inline(never)]
pub fn reply_route<C: Ingress>(context: &C, segment: &Segment, now: u64, next_hop: &mut NextHop) -> [ReplyRoute; 1] {
    [find_reply_route(context, segment, now, next_hop)]
}

/// A program and its callees have 512 bytes of stack together, so this keeps its keys and buffers in the [`Route`].
#[inline(always)]
fn find_reply_route<C: Ingress>(context: &C, segment: &Segment, now: u64, next_hop: &mut NextHop) -> ReplyRoute {
    next_hop.link = 0;

    // Neither a test run, which comes from the loopback interface, nor a link-local peer has a route to follow.
    let tuple = &segment.tuple;
    let link = context.link();
    let is_link_local = tuple.port.version == IpVersion::V6 && u32::from_be(tuple.peer.0[0]) >> 22 == 0xfe80 >> 6;
    if link == LOOPBACK || is_link_local {
        return ReplyRoute::Usable { mss: mss::OURS };
    }

    let Some(route) = ROUTES.get_ptr_mut(slot(tuple)) else { return ReplyRoute::Unreachable };
    // SAFETY: the value is this CPU's, and packet programs do not interrupt each other.
    let route = unsafe { &mut *route };
    let differences = difference(&route.peer, &tuple.peer) | difference(&route.local, &tuple.local);
    if now >= route.expires_at || differences != 0 || route.port != tuple.port || route.ingress_link != link {
        route.peer = tuple.peer;
        route.local = tuple.local;
        route.port = tuple.port;
        route.expires_at = now + ROUTE_CACHE_NS;
        route.ingress_link = link;
        resolve(context.as_ptr(), route, tuple);
    }
    let Route { exit, lookup, .. } = &*route;
    if exit.link == 0 {
        return ReplyRoute::Unreachable;
    }

    let is_resolved = lookup.next_mac[0] | lookup.next_mac[1] | lookup.next_mac[2] != 0;
    let sender_is_next_hop =
        if is_resolved { segment.is_from(lookup.next_mac) } else { exit.on_link != 0 && segment.looks_unrouted() };
    if !sender_is_next_hop || exit.link != link || context.is_tagged() {
        if C::HOOK == Hook::Xdp {
            return ReplyRoute::NeedsTc;
        }
        *next_hop = NextHop { link: exit.link, family: lookup.family.into(), address: lookup.destination };
    }
    ReplyRoute::Usable { mss: exit.mtu.saturating_sub(headers_len(tuple)).min(mss::OURS) }
}

/// Sends the reply that the packet has become, to the next hop that [`reply_route`] found.
#[inline(always)]
pub fn send(context: &TcContext) -> i32 {
    let Some(next_hop) = Cpu::current().map(|cpu| &*cpu.next_hop()).filter(|next_hop| next_hop.link != 0) else {
        return frame::redirect_to_sender(context);
    };
    let neighbour = core::ptr::from_ref(next_hop).cast::<u32>().cast_mut().wrapping_add(1);
    // SAFETY: the context is the program's own, and no pointer into the packet is held. The last two fields of a
    // `NextHop` are what the helper takes, and it only reads them.
    unsafe {
        if context.is_tagged() {
            bpf_skb_vlan_pop(context.skb.skb);
        }
        if next_hop.family == 0 {
            return bpf_redirect_neigh(next_hop.link, core::ptr::null_mut(), 0, 0) as i32;
        }
        let len = size_of::<aya_ebpf::bindings::bpf_redir_neigh>() as i32;
        bpf_redirect_neigh(next_hop.link, neighbour.cast(), len, 0) as i32
    }
}

/// Fills in a route's exit and gateway.
#[inline(always)]
fn resolve(context: *mut core::ffi::c_void, route: &mut Route, tuple: &Tuple) {
    route.origin_key = Key::new(Source::BITS, Source::new(tuple.port.version, tuple.local));
    let origin = ORIGINS.get(&route.origin_key);
    let Origin { view, vrf_link } = origin.copied().unwrap_or(Origin { view: 0, vrf_link: 0 });

    // What the node itself sends comes from the loopback interface, as far as policy rules are concerned.
    let from = if vrf_link == 0 { LOOPBACK } else { vrf_link };
    let mut mtu = mss::OURS + headers_len(tuple);
    let mut result = fib_lookup(context, &mut route.lookup, tuple, from, mtu);
    if result == BPF_FIB_LKUP_RET_FRAG_NEEDED {
        // Before Linux 5.12 the kernel does not say what would fit.
        mtu = if route.lookup.len < mtu { route.lookup.len } else { MTU_OF_ANY_PATH };
        result = fib_lookup(context, &mut route.lookup, tuple, from, mtu);
    }

    route.exit = Exit::CLOSED;
    if result == BPF_FIB_LKUP_RET_SUCCESS || result == BPF_FIB_LKUP_RET_NO_NEIGH {
        let on_link = difference(&route.lookup.destination, &tuple.peer) == 0;
        route.exit = Exit { link: route.lookup.link, mtu, on_link: on_link.into() };
    } else if result == BPF_FIB_LKUP_RET_FWD_DISABLED {
        route.lookup.family = 0;
        route.exit_key = Key::new(Peer::BITS, Peer { view, address: tuple.peer });
        if view == 0 {
            route.exit = Exit { link: if vrf_link == 0 { route.ingress_link } else { vrf_link }, mtu, on_link: 0 };
        } else if let Some(exit) = EXITS.get(&route.exit_key) {
            route.exit = *exit;
        }
        route.link_mtu = 0;
        if HAS_CHECK_MTU.load() != 0
            // SAFETY: the context is the program's own, and the helper writes one word.
            && unsafe { bpf_check_mtu(context, route.exit.link, &raw mut route.link_mtu, 0, 0) } >= 0
        {
            route.exit.mtu = route.link_mtu.min(route.exit.mtu.into()) as u16;
        }
    }
}

/// Asks the kernel how it would route a reply of `len` bytes that came in on the interface `from`.
#[inline(always)]
fn fib_lookup(context: *mut core::ffi::c_void, lookup: &mut FibLookup, tuple: &Tuple, from: u32, len: u16) -> u32 {
    *lookup = FibLookup {
        family: if tuple.port.version == IpVersion::V4 { AF_INET } else { AF_INET6 },
        protocol: PROTOCOL_TCP,
        source_port: tuple.port.number.to_be(),
        destination_port: (tuple.peer_port as u16).to_be(),
        len,
        link: from,
        source: tuple.local,
        destination: tuple.peer,
        ..FibLookup::zeroed()
    };
    // A VRF's table is asked directly: on Linux 5.10 this look-up does not reliably match the rule that leads there.
    let flags = if from == LOOPBACK { 0 } else { BPF_FIB_LOOKUP_DIRECT };
    // SAFETY: the context is the program's own, and the record has the layout and the size that the helper takes.
    unsafe { bpf_fib_lookup(context, core::ptr::from_mut(lookup).cast(), size_of::<FibLookup>() as i32, flags) as u32 }
}

/// A connection's index in the cache of routes.
#[inline(always)]
fn slot(tuple: &Tuple) -> u32 {
    let ends = tuple.peer.0[0] ^ tuple.peer.0[3] ^ (tuple.local.0[0] ^ tuple.local.0[3]).swap_bytes();
    // Fibonacci hashing.
    (ends ^ u32::from(tuple.port.number)).wrapping_mul(0x9e37_79b9) >> (32 - ROUTE_BITS)
}

/// Zero if two addresses are equal. `==` would compare them byte by byte, with a branch for each.
#[inline(always)]
fn difference(Address(one): &Address, Address(other): &Address) -> u32 {
    (one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) | (one[3] ^ other[3])
}

/// The length of a reply's IP and TCP headers.
#[inline(always)]
fn headers_len(tuple: &Tuple) -> u16 {
    (TCP_LEN + if tuple.port.version == IpVersion::V4 { IPV4_LEN } else { IPV6_LEN }) as u16
}

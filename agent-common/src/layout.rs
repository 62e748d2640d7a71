//! The records in the responder's maps.
//!
//! Pinned maps outlive the agent that made them. Any change to the size or meaning of a record needs a new
//! [`VERSION`]. [`Secret`], [`Tuple`] and [`Flow`] are shared between versions, so that connections survive an
//! upgrade: they never change. A map may be added to a version if the agents that lack it work without it.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

#[expect(deprecated, reason = "the former name stays where it was")]
pub use crate::compat::Probed;

/// Names the directory that this layout's maps are pinned in.
pub const VERSION: u32 = if cfg!(feature = "next-layout") { 2 } else { 1 };

/// Health ports answered in each IP family.
pub const MAX_PORTS: u32 = 8192;
/// The node's addresses, plus one entry for each load-balancer IP of each health port.
pub const MAX_DESTINATIONS: u32 = 16384;
/// Ranges that may be given to `--probe-sources`.
pub const MAX_SOURCES: u32 = 1024;
/// Connections remembered at once. The least recently used one is evicted.
pub const MAX_FLOWS: u32 = 16384;
/// Slots in the table of recently issued cookies.
pub const RECENT_COOKIES: u32 = 16384;
/// Room for a response. A power of two, below the 536 bytes that every TCP peer takes in one segment.
pub const RESPONSE_MAX: usize = 512;
/// Bytes read from one segment. A power of two.
pub const SEGMENT_MAX: usize = 2048;
/// The most bytes that a request's head may have.
pub const HEAD_MAX: u32 = 8192;
/// Length of an HTTP date.
pub const DATE_LEN: usize = 29;

/// An IP family, as the maps store it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
pub struct IpVersion(u16);

impl IpVersion {
    pub const V4: Self = Self(0);
    pub const V6: Self = Self(1);

    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// An address in network byte order. IPv4 fills the first word and leaves the others zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Address(pub [u32; 4]);

impl Address {
    pub fn to_ip(self, version: IpVersion) -> IpAddr {
        match version {
            IpVersion::V4 => Ipv4Addr::from(self.0[0].to_ne_bytes()).into(),
            _ => Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(self.0)).into(),
        }
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self([u32::from_ne_bytes(ip.octets()), 0, 0, 0]),
            IpAddr::V6(ip) => Self(bytemuck::cast(ip.octets())),
        }
    }
}

/// A TCP port in one IP family: the key of an [`Answer`].
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
pub struct Port {
    pub number: u16,
    pub version: IpVersion,
}

impl Port {
    /// Words in the bitmap of health ports, the only map that other traffic ever touches.
    pub const BITMAP_WORDS: u32 = 2 * 65536 / 64;

    /// This port's word in the bitmap, and the mask of its bit in that word.
    #[inline(always)]
    pub fn bit(self) -> (u32, u64) {
        let word = u32::from(self.version.0) << 10 | u32::from(self.number >> 6);
        let mask = 1 << (self.number & 63);
        (word, mask)
    }
}

/// An address at which a health port is answered. Port number 0 stands for every health port.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Destination {
    pub address: Address,
    pub port: Port,
}

/// The data of a key in a trie of address ranges, such as those that health checks may come from.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Source {
    version: u32,
    address: Address,
}

impl Source {
    /// Bits before the address, which every prefix covers.
    pub const FAMILY_BITS: u32 = 32;
    /// The prefix length that matches one whole address.
    pub const BITS: u32 = Self::FAMILY_BITS + 128;

    #[inline(always)]
    pub fn new(version: IpVersion, address: Address) -> Self {
        Self { version: version.0.into(), address }
    }
}

/// A prefix of a rendered response: its length, and its ones' complement sum without the date.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Part {
    pub len: u16,
    pub sum: u16,
}

/// What the next agent needs to carry on without the API server, and cannot read from the response.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Memo {
    /// The weight of one warm endpoint, in thousandths.
    pub endpoint_weight: u32,
    /// Not zero if the count is `assume-endpoints`.
    pub assumed: u16,
    /// Not zero if the node is drained.
    pub drained: u16,
}

/// A health port's response, rendered ahead of time.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Answer {
    /// Differs with every write. The kernel reuses a replaced element's memory at once, so a reader compares
    /// this before and after it copies.
    pub revision: u64,
    pub port: Port,
    /// The response without its body, which `HEAD` gets.
    pub head: Part,
    /// The response with its body.
    pub whole: Part,
    /// Where the date belongs. The bytes there are zero.
    pub date_at: u16,
    pub status: u16,
    pub memo: Memo,
    pub bytes: [u8; RESPONSE_MAX],
    #[cfg(feature = "next-layout")]
    pub added: [u8; 64],
}

/// How long the responder may answer. The agent renews it while it runs, so answers end if the agent does.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Lease {
    /// When answers end, in nanoseconds of `CLOCK_BOOTTIME`.
    pub deadline: u64,
    /// The `Date` header's value, padded with zeros.
    pub date: [u64; 4],
}

impl Lease {
    /// New connections are passed this long before the deadline, so that those under way can finish.
    pub const WIND_DOWN_NS: u64 = 500_000_000;
}

/// Which of 64 health ports give new connections to the service proxy before the [`Lease`] ends. The words and the
/// bits are those of [`Port::bit`].
#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Handback {
    /// Ports on which the service proxy would give the same answer, so that ours ends with the short lease.
    pub short_lease: u64,
    /// Ports that are about to be removed, and only finish the connections under way.
    pub closing: u64,
}

impl Handback {
    /// How long a PROXY header keeps its port on the long lease, since the service proxy would fail such a
    /// health check. Load balancers check at least every five minutes.
    pub const PROXY_HEADER_NS: u64 = 330_000_000_000;

    /// Whether a PROXY header that came at `seen_at` still keeps its port on the long lease.
    #[inline(always)]
    pub fn expects_proxy_header(seen_at: Option<u64>, now: u64) -> bool {
        seen_at.is_some_and(|at| now.saturating_sub(at) < Self::PROXY_HEADER_NS)
    }
}

/// What the agent tells the programs besides the answers. Release 0.1.0 has no such record.
#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Control {
    /// Changes whenever a destination or a source is removed, since each CPU remembers the last that it has found.
    pub generation: u64,
    /// Until when answered connections may be kept in [slots](crate::slot), in nanoseconds of `CLOCK_BOOTTIME`. Once no
    /// agent runs they go to the table of flows, where the programs of any release find them.
    pub slots_deadline: u64,
    /// The number of the node-level port, widened so that the record has no padding. Zero if there is none.
    pub node_port: u64,
}

/// What an agent leaves for the next one about the whole node. No program reads it.
#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct NodeMemo {
    /// The deadline of the [`Lease`] that this was written with. A lease with another deadline was written by a
    /// release that keeps no such record.
    pub lease_deadline: u64,
    /// When the service proxy was last known to answer, in nanoseconds of `CLOCK_BOOTTIME`.
    pub proxy_heard_at: u64,
    /// When the cluster's objects last changed the agent's state, on the same clock.
    pub updated_at: u64,
    /// Not zero if the service proxy then reported itself healthy.
    pub proxy_healthy: u16,
    /// Not zero if the Node is being deleted, or the autoscaler is about to delete it.
    pub leaving: u16,
    /// Not zero if the node is drained, though some Services may be waiting.
    pub drained: u16,
    /// Not zero if the Node has `nodepulse.io/ignore`.
    pub ignored: u16,
}

/// The health checks that the responder has answered on one port.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CheckStats {
    pub count: u64,
    /// When the last one was answered, in nanoseconds of `CLOCK_BOOTTIME`.
    pub last_at: u64,
    /// The address that the last one came from.
    pub last_from: Address,
}

/// The key of the cookie's MAC.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Secret(pub [u64; 2]);

/// The two ends of a connection.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Tuple {
    pub peer: Address,
    pub local: Address,
    pub port: Port,
    /// A port number, widened so that the record has no padding.
    pub peer_port: u32,
}

impl Tuple {
    /// The tuple as whole words, which the kernel programs compare and hash fastest.
    #[inline(always)]
    pub(crate) fn words(&self) -> &[u64; 5] {
        bytemuck::must_cast_ref(self)
    }

    /// The same as `==`, which would compare byte by byte, with a branch for each.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is(&self, other: &Self) -> bool {
        self.words().iter().zip(other.words()).fold(0, |bits, (own, other)| bits | own ^ other) == 0
    }
}

/// How far a connection has come.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Stage(u32);

impl Stage {
    /// Nothing of the request has arrived.
    pub const OPEN: Self = Self(0);
    /// The kernel has sent the whole response.
    pub const ANSWERED: Self = Self(1);
    /// The kernel has sent the response to a `HEAD` request.
    pub const ANSWERED_HEAD: Self = Self(2);
    /// Pieces of the request's head are being sent to the agent.
    pub const COLLECTING: Self = Self(3);
    /// The last piece has been sent to the agent, whose socket takes over.
    pub const HANDED_OFF: Self = Self(4);
}

/// The state of a connection that has shown a valid cookie. Later segments are recognised by this, not by the cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Flow {
    /// The sequence number of our first byte.
    pub ours: u32,
    /// The sequence number of the peer's first byte.
    pub theirs: u32,
    /// The cookie epoch in which the first data arrived.
    pub epoch: u32,
    pub stage: Stage,
    /// Where the request starts: after the PROXY header, if there is one.
    pub request_at: u32,
    /// Bytes that need not come again, because they were a PROXY header or have reached the agent.
    pub consumed: u32,
    /// The last bytes consumed, since a blank line may straddle two segments. Once the kernel has answered, it is
    /// `Flow::LIVEZ` or anything else.
    pub tail: u32,
}

impl Flow {
    /// The `tail` of a connection that has asked for the node-level port's `/livez`.
    pub(crate) const LIVEZ: u32 = u32::MAX;
    /// A flow is valid for this many epochs after the one in which its first data arrived.
    const AGE_MAX: u32 = 2;

    /// This flow, once the kernel answers its request.
    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub fn answered(self, is_head: bool, is_livez: bool) -> Self {
        let stage = if is_head { Stage::ANSWERED_HEAD } else { Stage::ANSWERED };
        Self { stage, tail: if is_livez { Self::LIVEZ } else { 0 }, ..self }
    }

    /// It is valid in the epoch before its own too, since another CPU may have read the clock a moment earlier.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_valid_in(&self, epoch: u32) -> bool {
        epoch.wrapping_add(1).wrapping_sub(self.epoch) <= Self::AGE_MAX + 1
    }
}

/// What precedes the bytes of a [`Piece`] in the handoff ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PieceHeader {
    pub tuple: Tuple,
    /// The sequence number of our first byte.
    pub ours: u32,
    /// The sequence number of this piece's first byte.
    pub seq: u32,
    /// Bytes of the request in earlier pieces.
    pub offset: u32,
    /// The peer's receive window.
    pub window: u16,
    /// Not zero if the agent is to take the connection over after this piece. See also [`PieceHeader::small_mss`].
    pub last: u16,
}

impl PieceHeader {
    /// The connection's MSS, if this is the last piece and the MSS is below TCP's default. It is the value of `last`,
    /// which is otherwise 1.
    #[doc(hidden)]
    pub fn small_mss(&self) -> Option<u16> {
        (self.last > 1).then_some(self.last)
    }
}

/// A piece of a request on its way to the agent. Only the bytes in use go into the ring.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Piece {
    pub header: PieceHeader,
    pub bytes: [u8; SEGMENT_MAX],
}

//! How the tap samples requests, and the records that it sends to the agent. None of this is pinned.
//!
//! Until a server responds, all segments of an HTTP/1 request carry the same acknowledgement number, and the response
//! starts at that number. It therefore names the request, in both directions. HTTP/2's streams are sampled by the agent.

use bytemuck::{Pod, Zeroable};

#[expect(deprecated, reason = "the former name stays where it was")]
pub use crate::compat::Carry;
use crate::layout::{Secret, Tuple};

/// Pod ports tapped at once.
pub const MAX_TAPS: u32 = 4096;
/// The size of the ring from the tap's programs to the agent.
pub const RING_BYTES: u32 = 16 << 20;
/// The most bytes of one response that are sent to the agent: a body of 1 MiB, its head and its chunks' framing.
#[doc(hidden)]
pub const RESPONSE_WIRE_MAX: u32 = (1 << 20) + (128 << 10);
/// The most bytes of a request that are waited for once the pod has responded.
#[doc(hidden)]
pub const LATE_DATA_MAX: u32 = 64 << 10;

/// How one pod port is sampled.
#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Thresholds {
    /// A request is sampled if its [`draw`] is below this.
    pub request: u64,
    /// Its response is sent to the agent too if the draw is also below this.
    pub response: u64,
    /// Its status is needed if the draw is below this. HTTP/1's is always sent. Unless this is zero, all that the pod sends
    /// over HTTP/2 goes to the agent.
    pub status: u64,
}

/// A request's uniform random number. The request is sampled if that is below its port's threshold, so a threshold
/// of 2³² samples every request.
///
/// Every segment of a tapped port pays for this, so it is a few multiplications and no cryptographic hash. Clients see
/// no draw and do not know the key, which is enough to keep them from choosing what is sampled.
#[inline(always)]
pub fn draw(secret: &Secret, tuple: &Tuple, request: u32) -> u32 {
    draw_on(secret, connection_hash(secret, tuple), request)
}

#[inline(always)]
pub(crate) fn connection_hash(secret: &Secret, tuple: &Tuple) -> u64 {
    tuple.words().iter().copied().fold(secret.0[0], mix)
}

/// The [`draw`] of a request on the connection with this hash.
#[inline(always)]
pub(crate) fn draw_on(secret: &Secret, connection: u64, request: u32) -> u32 {
    (mix(mix(connection, request.into()), secret.0[1]) >> 32) as u32
}

#[inline(always)]
fn mix(state: u64, word: u64) -> u64 {
    let product = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// Port numbers fall into this many classes, each with the highest threshold of its tapped ports.
#[doc(hidden)]
pub const PORT_CLASSES: u32 = 1024;

#[doc(hidden)]
#[inline(always)]
pub fn port_class(number: u16) -> u32 {
    u32::from(number) % PORT_CLASSES
}

/// The start of each entry in the tap's ring. Any data follows it.
#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Record {
    pub sample: Sample,
    /// The three digits of a [`Kind::RESPONSE`]'s status. Zeros if its status line was not found.
    pub status: [u8; 3],
    /// Of a [`Kind::RESPONSE`]: which further records will come, as [`Record::SENDS_RESPONSE`] and [`Record::SENDS_LATE`].
    pub sequel: u8,
    /// Of a [`Kind::RESPONSE`]: the pod's sequence number at which the final response starts.
    pub response_seq: u32,
    /// When the segment passed the hook, in nanoseconds of `CLOCK_BOOTTIME`.
    pub seen_at: u64,
}

impl Record {
    /// The response's bytes follow as [`Kind::RESPONSE_DATA`].
    pub const SENDS_RESPONSE: u8 = 1;
    /// Any rest of the request follows as [`Kind::DATA`] or [`Kind::LATE_DATA`], and then [`Kind::ACKNOWLEDGED`].
    pub const SENDS_LATE: u8 = 2;

    #[inline(always)]
    pub(crate) fn new(sample: Sample, seen_at: u64) -> Self {
        Self { sample, status: [0; 3], sequel: 0, response_seq: 0, seen_at }
    }
}

/// Which request a segment belongs to, and what it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    /// The client is the peer.
    pub tuple: Tuple,
    /// The acknowledgement number that the request's first segment carries.
    pub request: u32,
    /// The request's [`draw`]. Zero in a record that is about a connection rather than a request.
    pub draw: u32,
    /// Where the data starts, in its sender's sequence numbers. Without data, how far the pod acknowledges.
    pub seq: u32,
    /// Bytes of data. The ring's entry may be longer.
    pub len: u16,
    pub kind: Kind,
}

/// What a sampled segment is.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Kind(u16);

impl Kind {
    /// Bytes from the client.
    pub const DATA: Self = Self(0);
    /// The pod has begun its final response.
    pub const RESPONSE: Self = Self(1);
    /// The pod has sent something that starts no HTTP/1 response.
    pub const OTHER_REPLY: Self = Self(2);
    /// The pod has replied to a request of which the ring lost a part.
    pub const REPLY_AFTER_LOSS: Self = Self(3);
    /// Bytes in a client's SYN. It has no acknowledgement number to be sampled by, so all of these are sent.
    #[doc(hidden)]
    pub const SYN_DATA: Self = Self(4);
    /// Bytes from the client that are not sampled, but may be the rest of a request that the pod has answered.
    #[doc(hidden)]
    pub const LATE_DATA: Self = Self(5);
    /// The pod has acknowledged more than its response did.
    #[doc(hidden)]
    pub const ACKNOWLEDGED: Self = Self(6);
    /// Bytes from the pod.
    #[doc(hidden)]
    pub const RESPONSE_DATA: Self = Self(7);
    /// The ring had no room for some bytes from the pod.
    #[doc(hidden)]
    pub const RESPONSE_LOST: Self = Self(8);
    /// The pod has sent its FIN.
    #[doc(hidden)]
    pub const POD_CLOSED: Self = Self(9);
    /// Either side has reset the connection.
    #[doc(hidden)]
    pub const RESET: Self = Self(10);
    /// Bytes from the client of an HTTP/2 connection.
    #[doc(hidden)]
    pub const HTTP2_CLIENT_DATA: Self = Self(11);
    /// Bytes from the pod of an HTTP/2 connection.
    #[doc(hidden)]
    pub const HTTP2_POD_DATA: Self = Self(12);
    /// The pod of an HTTP/2 connection has acknowledged more.
    #[doc(hidden)]
    pub const HTTP2_ACKNOWLEDGED: Self = Self(13);
    /// An HTTP/2 connection has ended, or has turned out to be none.
    #[doc(hidden)]
    pub const HTTP2_CLOSED: Self = Self(14);

    #[doc(hidden)]
    pub fn is_of_http2(self) -> bool {
        (Self::HTTP2_CLIENT_DATA.0..=Self::HTTP2_CLOSED.0).contains(&self.0)
    }
}

/// What the tap remembers of a connection's latest request. It is stored only for the few requests that have had a
/// 1xx response, or have lost a part to a full ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RequestState {
    /// The acknowledgement number that the request's first segment carries.
    pub request: u32,
    /// Bytes of 1xx responses to the request. They move the acknowledgement number, in the middle of the request.
    pub interim: u32,
    /// Not zero if the ring had no room for a part of the request.
    pub lost: u32,
}

impl RequestState {
    /// The request that one of the pod's sequence numbers belongs to, given what is `known` of the connection.
    #[inline(always)]
    pub fn resolve(known: Option<Self>, number: u32) -> Self {
        let fresh = Self { request: number, interim: 0, lost: 0 };
        known.filter(|known| number.wrapping_sub(known.request) <= known.interim).unwrap_or(fresh)
    }
}

/// How a pod's segment starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The status line of a final response. `101 Switching Protocols` is one, since no other follows it.
    Final,
    /// A 1xx response that another will follow.
    Interim,
    /// No HTTP/1 status line.
    Other,
}

impl Start {
    /// The length of `100 Continue` without headers, the usual 1xx response.
    pub const CONTINUE_LEN: u32 = 25;

    /// Reads a status line as far as the end of its status code.
    #[inline(always)]
    pub fn of(bytes: [u8; 12]) -> Self {
        match bytes {
            [b'H', b'T', b'T', b'P', b'/', b'1', b'.', _, b' ', status @ ..] => match status {
                [b'1', b'0', b'1'] => Self::Final,
                [b'1', ..] => Self::Interim,
                _ => Self::Final,
            },
            _ => Self::Other,
        }
    }
}

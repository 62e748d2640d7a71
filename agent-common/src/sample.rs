//! What the mirror's tap decides, and the records that it sends up. None of this is pinned.
//!
//! Until a server responds, all segments of an HTTP/1 request carry the same acknowledgement number, and the response
//! starts at that number. It therefore names the request, in both directions.

use bytemuck::{Pod, Zeroable};

use crate::{
    cookie::Mac,
    layout::{Secret, Tuple},
};

/// Pod ports tapped at once.
pub const MAX_TAPS: u32 = 4096;
pub const RING_BYTES: u32 = 16 << 20;

/// A request is sampled if this is below the threshold, which is 2³² for all of them.
#[inline(always)]
pub fn draw(secret: &Secret, tuple: &Tuple, request: u32) -> u32 {
    Mac::new(secret, tuple, request).cookie(0)
}

/// What precedes any bytes in the tap's ring.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    /// The client is the peer.
    pub tuple: Tuple,
    pub request: u32,
    pub draw: u32,
    /// In the client's sequence numbers: where the data starts, or how far a reply acknowledges.
    pub seq: u32,
    /// Bytes of data. The record may be longer.
    pub len: u16,
    pub kind: Kind,
}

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
}

/// What is remembered of the few requests that their number alone does not tell all about.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Carry {
    pub request: u32,
    /// Bytes of 1xx responses to it. They move the acknowledgement number, in the middle of the request.
    pub interim: u32,
    /// Not zero if the ring had no room for a part of it.
    pub lost: u32,
}

impl Carry {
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
    Final,
    /// A 1xx response that another will follow.
    Interim,
    Other,
}

impl Start {
    /// The length of `100 Continue` without headers, the usual 1xx response.
    pub const CONTINUE_LEN: u32 = 25;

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

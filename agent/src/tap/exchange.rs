//! What the tap gives its consumers.

use std::{
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    sync::LazyLock,
    time::Duration,
};

use hyper::StatusCode;
use nodepulse_common::layout::Tuple;

use super::{BodyError, CapturedResponse, memory::Reservation, request::CapturedRequest};

/// One sampled request to a pod, and the start of the pod's response.
#[derive(Debug)]
pub struct Exchange {
    /// The connection. The pod is its local end.
    pub tuple: Tuple,
    /// A uniform random number. A consumer that samples at some threshold takes the exchanges whose draw is below it.
    pub draw: u32,
    pub request: Result<CapturedRequest, CaptureError>,
    /// The status of the pod's final response. `None` if the tap saw no such response, or could not find its status
    /// line behind 4 KiB of 1xx responses in the same segment.
    pub status: Option<StatusCode>,
    /// `None` unless a consumer has asked for responses at this draw, and the request is whole.
    pub response: Option<Result<CapturedResponse, BodyError>>,
    pub times: Times,
    /// What the exchange holds of the tap's memory.
    pub(crate) memory: Reservation,
}

impl Exchange {
    /// The pod's address and port.
    pub(crate) fn pod(&self) -> SocketAddr {
        pod_of(&self.tuple)
    }

    /// The pod's time from the request's last byte to the response's first.
    pub(crate) fn latency(&self) -> Duration {
        self.times.response_began.unwrap_or_default().saturating_sub(self.times.request_ended)
    }

    /// Sixteen hexadecimal digits, which no other exchange is likely to have.
    pub(crate) fn id(&self) -> String {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        format!("{:016x}", KEY.hash_one((self.tuple, self.draw, self.times.request_began)))
    }
}

pub(super) fn pod_of(tuple: &Tuple) -> SocketAddr {
    SocketAddr::new(tuple.local.to_ip(tuple.port.version), tuple.port.number)
}

/// When an exchange's segments passed the pod's socket, on the clock of [`crate::kernel::since_boot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Times {
    /// The earliest segment that the tap reported.
    pub request_began: Duration,
    /// The latest segment of the request. Of a request that was not captured, more may have followed.
    pub request_ended: Duration,
    /// The first segment of the pod's final response, if the tap saw one.
    pub response_began: Option<Duration>,
}

/// Why a sampled request was not captured. `docs/mirroring.md` gives the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureError {
    Tls,
    Http2,
    /// A `CONNECT`, or a connection that the pod has switched to another protocol.
    Upgrade,
    /// More bytes followed the request before the pod responded.
    Pipelined,
    /// Not HTTP/1, or framed ambiguously.
    Malformed,
    /// Bytes are missing, or two segments disagree.
    Incomplete,
    /// The pod responded before it had all of this request, whose rest did not follow, or of an earlier one whose end is
    /// unknown.
    AnsweredEarly,
    /// The pod began no response in time, or before the connection ended.
    Unanswered,
    TooLarge,
    /// The kernel's ring had no room for a part of the request.
    RingFull,
    /// The tap holds too many bytes, or too many requests wait for a response.
    MemoryFull,
}

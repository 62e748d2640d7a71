//! What the tap gives its consumers.

use std::{
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    sync::LazyLock,
    time::Duration,
};

use nodepulse_common::layout::Tuple;

use super::{BodyError, CapturedResponse, ResponseStatus, memory::Reservation, request::CapturedRequest};

/// One sampled request to a pod, and the start of the pod's response.
#[derive(Debug)]
pub struct Exchange {
    /// The connection. The pod is its local end.
    pub tuple: Tuple,
    /// A uniform random number. A consumer that samples at some threshold takes the exchanges whose draw is below it.
    pub draw: u32,
    pub request: Result<CapturedRequest, CaptureError>,
    /// The status of the pod's final response, or why the tap has none. Over HTTP/2 a consumer must ask for it.
    pub status: Result<ResponseStatus, BodyError>,
    /// `None` unless a consumer has asked for responses at this draw, and the request is whole.
    pub response: Option<Result<CapturedResponse, BodyError>>,
    pub times: Times,
    /// What the exchange holds of the tap's memory.
    pub(crate) memory: Reservation,
}

impl Exchange {
    /// An exchange of whose response nothing is known, and that holds no memory yet.
    pub(super) fn unanswered(
        tuple: Tuple,
        draw: u32,
        request: Result<CapturedRequest, CaptureError>,
        times: Times,
    ) -> Self {
        let status = Err(BodyError::LostSegment);
        Self { tuple, draw, request, status, response: None, times, memory: Reservation::default() }
    }

    /// Whether the pod has accepted the request's offer to go on with HTTP/2.
    pub(super) fn has_upgraded(&self) -> bool {
        self.request.is_ok() && self.status == Ok(ResponseStatus::Http(101))
    }

    /// The pod's address and port.
    pub(crate) fn pod(&self) -> SocketAddr {
        pod_of(&self.tuple)
    }

    /// The pod's time from the request's last byte to the response's first.
    pub(crate) fn latency(&self) -> Duration {
        self.times.response_began.unwrap_or_default().saturating_sub(self.times.request_ended)
    }

    /// The pod's time until the status was known. gRPC has that at the response's end, and may work from the first message on.
    pub(crate) fn time_to_status(&self) -> Duration {
        match (self.status, self.times.response_ended) {
            (Ok(ResponseStatus::Grpc(_)), Some(ended)) => ended.saturating_sub(self.times.request_began),
            _ => self.latency(),
        }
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
    /// Its last segment. This is taken only over HTTP/2.
    pub response_ended: Option<Duration>,
}

impl Times {
    /// Those of an exchange of which one segment has been seen.
    pub(super) fn began(seen_at: Duration) -> Self {
        Self { request_began: seen_at, request_ended: seen_at, response_began: None, response_ended: None }
    }
}

/// Why a sampled request was not captured. `docs/mirroring.md` gives the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureError {
    Tls,
    /// A part of an HTTP/2 connection that is older than the tap, before the kernel has recognised it.
    Http2,
    /// A `CONNECT`, or a connection that the pod has switched to another protocol.
    Upgrade,
    /// More bytes followed the request before the pod responded.
    Pipelined,
    /// Not HTTP, or framed ambiguously.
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
    /// Its headers refer to entries of an HTTP/2 header table that the tap has not seen.
    UnknownHeaders,
    /// The client has not ended its HTTP/2 stream in time.
    OpenStream,
    /// An HTTP/2 stream or its connection was reset or closed before the request's end.
    Cancelled,
}

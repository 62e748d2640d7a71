//! Whose turn it is on a connection, and what each segment adds to the counts.

use bytemuck::{Pod, Zeroable};

use super::{Counts, Protocol, content::Content};

/// A client that closes sooner after its request may have closed only its own half.
const GIVES_UP_AFTER_US: u32 = 250_000;
/// How many of the pod's segments it may take to get past TLS 1.3's session tickets, which look like a reply.
const SEGMENTS_TO_REPLY: u16 = 3;
/// A reply that goes on after such a pause is a stream.
const STREAM_PAUSE_US: u32 = 100_000;

/// What is remembered of one connection. Times are microseconds, and wrap around.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Conversation {
    /// The connection's hash. Another may take its slot, and it then goes on as one whose start was missed.
    pub(super) connection: u64,
    phase: Phase,
    /// Not zero from a request until its reply.
    is_waiting: u8,
    /// The pod's segments since the request, up to [`SEGMENTS_TO_REPLY`].
    segments: u16,
    /// When the request's latest bytes came.
    asked_at: u32,
    /// The pod's sequence number that those acknowledged. What ends before it is a retransmission.
    reply_seq: u32,
    /// How long the pod took over the TLS handshake, which has its queue of connections in it. It is added to the first
    /// exchange.
    handshake_wait: u32,
    /// In [`Phase::FIRST_TLS_EXCHANGE`]: the time to the reply, and to the pod's latest segment.
    reply_wait: u32,
    latest_wait: u32,
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
struct Phase(u8);

impl Phase {
    /// Only what starts as a reply of a known protocol is one.
    const ESTABLISHED: Self = Self(0);
    /// The pod has sent nothing yet.
    const NEW: Self = Self(1);
    const TLS_HANDSHAKE: Self = Self(2);
    /// It is counted if the connection ends with it. Otherwise the next exchange gives a surer time.
    const FIRST_TLS_EXCHANGE: Self = Self(3);
    /// The protocol is unknown, so whatever the pod sends is a reply.
    const OPAQUE: Self = Self(4);
}

/// A segment with data.
#[derive(Clone, Copy)]
pub(super) struct Data {
    pub start: [u8; 12],
    pub len: u32,
    /// The pod's sequence number that the segment acknowledges, or with which it ends.
    pub pod_seq: u32,
    pub seen_at: u32,
}

impl Conversation {
    pub const SLOTS: u32 = 65536;

    /// `is_new` unless the meter has missed the connection's start.
    #[inline(always)]
    pub(super) fn new(connection: u64, is_new: bool) -> Self {
        Self { connection, phase: if is_new { Phase::NEW } else { Phase::ESTABLISHED }, ..Self::zeroed() }
    }

    /// Takes the client's data, and says whether that announces the connection's end.
    #[inline(always)]
    pub(super) fn take_from_client(&mut self, data: Data) -> bool {
        let content = Content::of(data.start, data.len);
        match self.phase {
            Phase::OPAQUE => self.ask(data),
            _ if content == Content::TlsAlert => return true,
            Phase::TLS_HANDSHAKE if content.follows_handshake(data.len) => {
                self.phase = Phase::FIRST_TLS_EXCHANGE;
                self.ask(data);
            }
            Phase::TLS_HANDSHAKE => {}
            // A client that closes after it has not given up on anything.
            Phase::NEW if content == Content::ProxyHeader => {
                self.ask(data);
                self.segments = 1;
            }
            // It may be the end of an upload.
            _ if content == Content::Control => self.asked_at = data.seen_at,
            Phase::FIRST_TLS_EXCHANGE if self.segments > 0 => {
                self.phase = Phase::ESTABLISHED;
                self.ask(data);
            }
            _ => self.ask(data),
        }
        false
    }

    /// Whether the pod's data that ends at this sequence number can change anything.
    #[inline(always)]
    pub(super) fn awaits(&self, pod_seq: u32) -> bool {
        self.is_waiting != 0 && pod_seq.wrapping_sub(self.reply_seq) as i32 > 0
    }

    /// Takes data that it [awaits](Self::awaits).
    #[inline(always)]
    pub(super) fn take_from_pod(&mut self, data: Data, counts: &mut Counts) {
        let wait = data.seen_at.wrapping_sub(self.asked_at);
        let protocol = match (self.phase, Content::of(data.start, data.len)) {
            (Phase::OPAQUE, _) => Protocol::Other,
            (Phase::FIRST_TLS_EXCHANGE, Content::Control | Content::TlsAlert) => return,
            (Phase::FIRST_TLS_EXCHANGE, _) => return self.go_on_with_first_reply(wait),
            (_, Content::Status) => {
                counts.add_response(data.start[9], wait);
                return self.settle(Phase::ESTABLISHED);
            }
            (Phase::NEW, Content::TlsHandshake) => {
                self.settle(Phase::TLS_HANDSHAKE);
                self.handshake_wait = wait;
                return;
            }
            (Phase::NEW, Content::Unknown) => Protocol::Other,
            (_, Content::Http2Headers) => Protocol::Http2,
            (_, Content::TlsData) => Protocol::Tls,
            (
                _,
                Content::Control | Content::ProxyHeader | Content::TlsHandshake | Content::TlsAlert | Content::Unknown,
            ) => {
                (self.phase, self.segments) = (Phase::ESTABLISHED, 1);
                return;
            }
        };
        counts.add_exchange(protocol, wait.saturating_add(self.handshake_wait));
        self.settle(if protocol == Protocol::Other { Phase::OPAQUE } else { Phase::ESTABLISHED });
    }

    /// Whether [`Conversation::close`] can change anything.
    #[inline(always)]
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting != 0
    }

    /// Takes either side's end. A client that gives up has waited at least that long.
    #[inline(always)]
    pub(super) fn close(&mut self, is_by_client: bool, now: u32, counts: &mut Counts) {
        let wait = now.wrapping_sub(self.asked_at);
        if self.segments == 0 && is_by_client {
            if wait < GIVES_UP_AFTER_US {
                return;
            }
            counts.add_wait(wait.saturating_add(self.handshake_wait));
        } else if self.segments > 0 && self.phase == Phase::FIRST_TLS_EXCHANGE {
            counts.add_exchange(Protocol::Tls, self.reply_wait.saturating_add(self.handshake_wait));
        }
        self.settle(Phase::ESTABLISHED);
    }

    #[inline(always)]
    fn ask(&mut self, data: Data) {
        (self.is_waiting, self.segments, self.asked_at, self.reply_seq) = (1, 0, data.seen_at, data.pod_seq);
    }

    #[inline(always)]
    fn go_on_with_first_reply(&mut self, wait: u32) {
        if self.segments < SEGMENTS_TO_REPLY {
            (self.segments, self.reply_wait) = (self.segments + 1, wait);
        } else if wait.saturating_sub(self.latest_wait) > STREAM_PAUSE_US {
            self.settle(Phase::ESTABLISHED);
        }
        self.latest_wait = wait;
    }

    #[inline(always)]
    fn settle(&mut self, phase: Phase) {
        (self.phase, self.is_waiting, self.handshake_wait) = (phase, 0, 0);
    }
}

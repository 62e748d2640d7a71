//! What a segment does to a connection that is proven ours.

use super::{Host, flows, outcome_of, scan};
use crate::{
    layout::{Flow, HEAD_MAX, Piece, PieceHeader, RESPONSE_MAX, SEGMENT_MAX, Stage},
    outcome::Outcome,
    wire::{
        Frame, Reply, Segment, flag,
        request::{self, Line, NodePath},
    },
};

/// A connection of ours, and the segment that has arrived on it.
pub(super) struct Connection<'a, F, H> {
    pub frame: &'a F,
    pub segment: &'a Segment,
    pub host: &'a H,
    pub now: u64,
    pub flow: Flow,
    /// A table has the connection or its cookie, so the cookie did not match by chance.
    pub is_confirmed: bool,
}

/// What is left to do once a segment has been understood. Each reply is written in one place only, which keeps
/// the program small.
enum Step {
    Done(Outcome),
    /// Acknowledge what has been consumed.
    AckConsumed,
    /// Acknowledge the whole segment.
    AckAll,
    /// Acknowledge the peer's FIN with ours.
    Close,
    /// Send the response.
    Answer,
}

/// Which reply to write, if any.
pub(super) enum Action {
    NoReply(Outcome),
    /// The arguments of [`acknowledge`].
    Acknowledge {
        ack: u32,
        flags: u8,
        outcome: Outcome,
    },
    /// The argument of [`answer`].
    Answer(Response),
}

/// Which response a request gets. It is one number, since a BPF function takes at most five.
#[derive(Clone, Copy)]
pub(super) enum Response {
    Whole,
    Head,
    WholeOfLivez,
    HeadOfLivez,
}

impl Response {
    #[inline(always)]
    fn of(flow: &Flow) -> Self {
        match (flow.stage == Stage::ANSWERED_HEAD, flow.tail == Flow::LIVEZ) {
            (false, false) => Self::Whole,
            (true, false) => Self::Head,
            (false, true) => Self::WholeOfLivez,
            (true, true) => Self::HeadOfLivez,
        }
    }
}

impl<F: Frame, H: Host> Connection<'_, F, H> {
    #[inline(always)]
    pub fn receive(mut self, scratch: &mut Piece) -> Action {
        let segment = self.segment;
        let (ack, flags, outcome) = match self.step(scratch) {
            Step::Done(outcome) => return Action::NoReply(outcome),
            Step::Answer => return Action::Answer(Response::of(&self.flow)),
            Step::AckConsumed => (self.flow.theirs.wrapping_add(self.flow.consumed), flag::ACK, Outcome::Ack),
            Step::AckAll => (segment.end(), flag::ACK, Outcome::Ack),
            Step::Close => (segment.end(), flag::ACK | flag::FIN, Outcome::FinAck),
        };
        Action::Acknowledge { ack, flags, outcome }
    }

    #[inline(always)]
    fn step(&mut self, scratch: &mut Piece) -> Step {
        let Self { segment, flow, .. } = *self;
        let acknowledges_our_data = segment.ack != flow.ours;
        if flow.stage == Stage::HANDED_OFF && (acknowledges_our_data || self.host.has_socket(&segment.tuple)) {
            return Step::Done(Outcome::StackOwned);
        }
        let is_plain = !segment.has(flag::RST | flag::FIN);
        let is_keep_alive = is_plain && segment.len <= 1 && self.offset().wrapping_add(1) == flow.consumed;
        if is_keep_alive && !acknowledges_our_data {
            return Step::AckConsumed;
        }
        if segment.has(flag::RST) || segment.has(flag::FIN) && acknowledges_our_data {
            flows::note_closed(self.host, &segment.tuple);
        }
        if segment.has(flag::RST) || is_plain && segment.len == 0 {
            return Step::Done(Outcome::Absorbed);
        }
        if acknowledges_our_data {
            return Step::AckAll;
        }
        if self.offset() > flow.consumed {
            let waiting = flow.stage == Stage::HANDED_OFF;
            return Step::Done(if waiting { Outcome::AwaitingSocket } else { Outcome::Early });
        }
        if self.unconsumed() == 0 {
            return self.without_request();
        }
        match flow.stage {
            // The response was lost, or is still on its way.
            Stage::ANSWERED | Stage::ANSWERED_HEAD => Step::Answer,
            _ => self.read_request(scratch).unwrap_or(Step::Done(Outcome::Failed)),
        }
    }

    /// Bytes that the peer sent before this segment.
    #[inline(always)]
    fn offset(&self) -> u32 {
        self.segment.seq.wrapping_sub(self.flow.theirs)
    }

    /// Bytes at the end of this segment that have not been consumed.
    #[inline(always)]
    fn unconsumed(&self) -> u32 {
        (self.offset() + self.segment.len).saturating_sub(self.flow.consumed)
    }

    /// The step for a segment that brings no new byte of a request.
    #[inline(always)]
    fn without_request(&self) -> Step {
        if self.segment.has(flag::FIN) { Step::Close } else { Step::AckConsumed }
    }

    /// Copies the unconsumed bytes, or as many as fit, and says how many that was.
    #[inline(always)]
    fn load(&self, scratch: &mut Piece) -> Option<u32> {
        let unconsumed = self.unconsumed();
        let len = unconsumed.min(SEGMENT_MAX as u32);
        self.frame.read_bytes(self.segment.payload_at + self.segment.len - unconsumed, &mut scratch.bytes, len)?;
        Some(len)
    }

    /// Skips any PROXY header, then answers the request or hands it off. `None` if the frame cannot be read.
    #[inline(always)]
    fn read_request(&mut self, scratch: &mut Piece) -> Option<Step> {
        let mut len = self.load(scratch)?;
        if self.flow.consumed == 0
            && let Some(header_len) = scan::proxy_header(self.host, scratch, len)
        {
            self.host.note_proxy_header(self.segment.tuple.port, self.now);
            self.flow.consumed = header_len;
            self.flow.request_at = header_len;
            if self.unconsumed() == 0 {
                self.host.remember(&self.segment.tuple, &self.flow);
                return Some(self.without_request());
            }
            len = self.load(scratch)?;
        }

        let mut reason = Outcome::HandoffSplit;
        if self.flow.consumed == self.flow.request_at {
            let line = scan::line(self.host, scratch, len);
            reason = if line == Line::Verbose { Outcome::HandoffVerbose } else { Outcome::HandoffOther };
            if self.flow.stage == Stage::OPEN
                && matches!(line, Line::Whole | Line::Head)
                && self.can_answer()?
                && let Some(path) = self.path(scratch, len)
            {
                if self.host.small_mss(self.flow.ours).is_some_and(|mss| usize::from(mss) < RESPONSE_MAX) {
                    reason = Outcome::HandoffSmallMss;
                } else {
                    self.flow = self.flow.answered(line == Line::Head, path == NodePath::Livez);
                    flows::remember_answered(self.host, &self.segment.tuple, &self.flow, self.now);
                    return Some(Step::Answer);
                }
            }
        }
        // One segment in two billion matches a cookie by chance. A flood can make us forget a cookie that we did
        // issue, so it is enough that the bytes look like a request.
        if !self.is_confirmed && !request::could_start(scratch.bytes.get(..len as usize)?) {
            return Some(Step::Done(Outcome::NotOurs));
        }
        Some(self.hand_off(scratch, len, reason))
    }

    /// Which of the port's answers a request asks for, if any. A Service's port has one, for every path.
    #[inline(always)]
    fn path(&self, scratch: &Piece, len: u32) -> Option<NodePath> {
        if self.host.is_node_port(self.segment.tuple.port) {
            scan::node_path(self.host, scratch, len)
        } else {
            Some(NodePath::Healthz)
        }
    }

    /// Whether the request's head ends with this segment, and the peer has room for any response.
    #[inline(always)]
    fn can_answer(&self) -> Option<bool> {
        let Segment { payload_at, len, window, .. } = *self.segment;
        let tail = u32::from_be(self.frame.read(payload_at + len - 4)?);
        Some(request::is_blank_line(tail) && usize::from(window) > RESPONSE_MAX)
    }

    /// Sends a piece to the agent. `reason` is the outcome if the piece is the last.
    ///
    /// Pieces before the end of the head are acknowledged here, so that the peer sends on. The last is left for the
    /// agent's socket to acknowledge, and nothing after it is taken: the socket starts exactly where the ring ends.
    #[inline(always)]
    fn hand_off(&mut self, scratch: &mut Piece, len: u32, reason: Outcome) -> Step {
        let Self { segment, flow, host, .. } = *self;
        let consumed = flow.consumed + len;
        let may_continue = flow.stage != Stage::HANDED_OFF && consumed < HEAD_MAX;
        let tail = scan::head_continues(host, scratch, len, flow.tail).filter(|_| may_continue);
        scratch.header = PieceHeader {
            tuple: segment.tuple,
            ours: flow.ours,
            seq: flow.theirs.wrapping_add(flow.consumed),
            offset: flow.consumed - flow.request_at,
            window: segment.window,
            last: if tail.is_some() { 0 } else { host.small_mss(flow.ours).unwrap_or(1) },
        };

        // The stage changes first: the agent may have answered before this program ends.
        let next = match tail {
            Some(tail) => Flow { stage: Stage::COLLECTING, consumed, tail, ..flow },
            None => Flow { stage: Stage::HANDED_OFF, ..flow },
        };
        host.remember(&segment.tuple, &next);
        if host.hand_off(scratch, len).is_none() {
            host.remember(&segment.tuple, &flow);
            return Step::Done(Outcome::RingFull);
        }
        self.flow = next;
        if tail.is_some() { Step::AckConsumed } else { Step::Done(reason) }
    }
}

/// Sends a segment without data.
#[inline(never)]
pub(super) fn acknowledge(frame: &mut impl Frame, segment: &Segment, ack: u32, flags: u8, outcome: Outcome) -> Outcome {
    outcome_of(Reply { seq: segment.ack, ack, flags }.write_bare(frame, segment), outcome)
}

/// Sends the acknowledgement, the whole response and our FIN in one segment.
#[inline(never)]
pub(super) fn answer(
    frame: &mut impl Frame,
    segment: &Segment,
    host: &impl Host,
    now: u64,
    response: Response,
) -> Outcome {
    let Some(lease) = host.lease() else { return Outcome::LeaseEnded };
    let answer = match response {
        Response::Whole | Response::Head => host.answer(segment.tuple.port),
        Response::WholeOfLivez | Response::HeadOfLivez => host.livez_answer(segment.tuple.port),
    };
    let Some(answer) = answer else { return Outcome::AnswerChanged };
    let revision = host.revision(answer);
    let port = answer.port;
    let part = if matches!(response, Response::Head | Response::HeadOfLivez) { answer.head } else { answer.whole };
    let success = if answer.status == 200 { Outcome::Healthy } else { Outcome::Unhealthy };

    // A segment that acknowledges any of our data is not answered, so this one names our first byte.
    let reply = Reply { seq: segment.ack, ack: segment.end(), flags: flag::ACK | flag::PSH | flag::FIN };
    // A copy, so that the date and its checksum agree even if the lease is renewed just now.
    let date = lease.date;
    let outcome = outcome_of(reply.write_answer(frame, segment, answer, part, &date), success);
    if outcome != success {
        return outcome;
    }
    if port != segment.tuple.port || host.revision(answer) != revision {
        return Outcome::AnswerChanged;
    }
    host.note_probe(&segment.tuple, now);
    // No drain fails `/livez`, so whoever asks for it is not waited for.
    if matches!(response, Response::Whole | Response::Head) {
        host.note_prober(&segment.tuple, now, success == Outcome::Healthy);
    }
    success
}

//! The mirror's tap: two `cgroup_skb` programs that only watch. Every packet goes on, whatever happens here.

#![no_std]
#![no_main]

mod carries;
mod ring;
mod segment;

use aya_ebpf::{
    Global,
    bindings::BPF_F_NO_PREALLOC,
    macros::{cgroup_skb, map},
    maps::HashMap,
    programs::SkBuffContext,
};
use nodepulse_common::{
    layout::{Destination, Secret, Tuple},
    sample::{self, Carry, Kind, MAX_TAPS, Sample, Start},
};
use segment::{Direction, Segment};

const LET_THROUGH: i32 = 1;

#[map(name = "np_taps")]
static TAPS: HashMap<Destination, u64> = HashMap::with_max_entries(MAX_TAPS, BPF_F_NO_PREALLOC);

#[expect(unsafe_code, reason = "the loader finds it by its name")]
#[unsafe(no_mangle)]
static SECRET: Global<Secret> = Global::new(Secret([0; 2]));

#[cgroup_skb(ingress)]
fn nodepulse_in(context: SkBuffContext) -> i32 {
    request(&context);
    LET_THROUGH
}

#[cgroup_skb(egress)]
fn nodepulse_out(context: SkBuffContext) -> i32 {
    reply(&context);
    LET_THROUGH
}

#[inline(always)]
fn request(context: &SkBuffContext) -> Option<()> {
    let segment = Segment::parse(context, Direction::ToPod)?;
    let threshold = threshold(&segment.tuple)?;
    let carry = carries::resolve(&segment.tuple, segment.ack);
    let sample = sampled(&segment.tuple, carry, threshold, segment.seq, Kind::DATA)?;
    let segment = segment.unread(context)?;
    // Once a part is lost, the rest would only take up room.
    if carry.lost != 0 || ring::copy(context, &segment, sample).is_none() {
        ring::count_loss();
        carries::keep(&segment.tuple, Carry { lost: 1, ..carry })?;
    }
    Some(())
}

#[inline(always)]
fn reply(context: &SkBuffContext) -> Option<()> {
    let segment = Segment::parse(context, Direction::FromPod)?;
    let threshold = threshold(&segment.tuple)?;
    let carry = carries::resolve(&segment.tuple, segment.seq);
    let start = |offset: u32| context.load((segment.payload_at + offset) as usize).map_or(Start::Other, Start::of);
    let kind = match start(0) {
        Start::Final => Some(Kind::RESPONSE),
        // The final response may follow in the same segment.
        Start::Interim => {
            let ends_in_body = segment.len > Start::CONTINUE_LEN
                && context.load((segment.payload_at + segment.len - 4) as usize) != Ok(*b"\r\n\r\n");
            (ends_in_body || start(Start::CONTINUE_LEN) == Start::Final).then_some(Kind::RESPONSE)
        }
        // It may be the rest of a 1xx response.
        Start::Other => (segment.seq == carry.request).then_some(Kind::OTHER_REPLY),
    };
    let Some(kind) = kind else {
        // Sampled or not: the body that follows must never be taken for a request of its own.
        let interim = segment.seq.wrapping_sub(carry.request).wrapping_add(segment.len).max(carry.interim);
        return carries::keep(&segment.tuple, Carry { interim, ..carry });
    };
    let kind = if carry.lost == 0 { kind } else { Kind::REPLY_AFTER_LOSS };
    // Every later segment of a response is an `OTHER_REPLY` too.
    (kind != Kind::OTHER_REPLY || ring::has_room()).then_some(())?;
    ring::announce(&sampled(&segment.tuple, carry, threshold, segment.ack, kind)?);
    Some(())
}

#[inline(always)]
fn sampled(tuple: &Tuple, Carry { request, .. }: Carry, threshold: u64, seq: u32, kind: Kind) -> Option<Sample> {
    let draw = sample::draw(&SECRET.load(), tuple, request);
    (u64::from(draw) < threshold).then_some(Sample { tuple: *tuple, request, draw, seq, len: 0, kind })
}

#[inline(always)]
#[expect(unsafe_code, reason = "a map's value may be replaced while it is read")]
fn threshold(tuple: &Tuple) -> Option<u64> {
    // SAFETY: the value is copied at once, and any bits make a number.
    unsafe { TAPS.get(Destination { address: tuple.local, port: tuple.port }) }.copied()
}

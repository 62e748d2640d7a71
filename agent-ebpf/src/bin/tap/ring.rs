//! Sending samples to the agent.

#![expect(unsafe_code, reason = "records are written in place, through raw pointers")]

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_RB_AVAIL_DATA,
    helpers::bpf_skb_load_bytes,
    macros::map,
    maps::{PerCpuArray, RingBuf},
    programs::SkBuffContext,
};
use nodepulse_common::sample::{RING_BYTES, Sample};
use nodepulse_ebpf::bounded;

use crate::segment::Segment;

/// Data stops this short of a full ring, so that the replies that settle its fate still get through.
const KEPT_FOR_REPLIES: u32 = 1 << 20;
/// A record's size must be a constant, so there are three.
const SMALL: usize = 512;
const MEDIUM: usize = 2048;
const LARGE: usize = 8192;
/// The largest packet that GRO or GSO makes.
const PACKET_MAX: u32 = 512 * 1024;

#[map(name = "np_samples")]
static SAMPLES: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
#[map(name = "np_lost")]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Record<const N: usize> {
    sample: Sample,
    bytes: [u8; N],
}

#[inline(always)]
pub fn has_room() -> bool {
    SAMPLES.query(BPF_RB_AVAIL_DATA.into()) < u64::from(RING_BYTES - KEPT_FOR_REPLIES)
}

/// Copies a segment's payload, in pieces. Fails if the ring has no room for all of it.
#[inline(always)]
pub fn copy(context: &SkBuffContext, segment: &Segment, sample: Sample) -> Option<()> {
    has_room().then_some(())?;
    let (mut at, mut left, mut sample) = (segment.payload_at, segment.len, Sample { seq: segment.seq, ..sample });
    // One path through the loop, since Linux 6.1 walks every combination of its turns' paths.
    for _ in 1..PACKET_MAX / LARGE as u32 {
        // The compiler would work out a count of turns, whose bound the verifier cannot see.
        if core::hint::black_box(left) <= LARGE as u32 {
            break;
        }
        copy_piece::<LARGE>(context, sample, at, LARGE as u32)?;
        (at, left, sample.seq) =
            (at + LARGE as u32, left.wrapping_sub(LARGE as u32), sample.seq.wrapping_add(LARGE as u32));
    }
    match left as usize {
        len if len <= SMALL => copy_piece::<SMALL>(context, sample, at, left),
        len if len <= MEDIUM => copy_piece::<MEDIUM>(context, sample, at, left),
        len if len <= LARGE => copy_piece::<LARGE>(context, sample, at, left),
        _ => None,
    }
}

#[inline(always)]
fn copy_piece<const N: usize>(context: &SkBuffContext, sample: Sample, at: u32, len: u32) -> Option<()> {
    let mut entry = SAMPLES.reserve::<Record<N>>(0)?;
    let record = entry.as_mut_ptr();
    // SAFETY: the record is ours until it is submitted, and the length is at most `N`. What stays unwritten is
    // the ring's own old contents, which the agent skips.
    let failed = unsafe {
        (&raw mut (*record).sample).write(Sample { len: len as u16, ..sample });
        bpf_skb_load_bytes(context.as_ptr(), at, (&raw mut (*record).bytes).cast(), bounded::<N>(len)) != 0
    };
    if failed {
        entry.discard(0);
        return None;
    }
    entry.submit(0);
    Some(())
}

/// Sends a sample that has no bytes.
#[inline(always)]
pub fn announce(sample: &Sample) {
    if SAMPLES.output::<Sample>(sample, 0).is_err() {
        count_loss();
    }
}

#[inline(always)]
pub fn count_loss() {
    if let Some(lost) = LOST.get_ptr_mut(0) {
        // SAFETY: the pointer is to this CPU's value.
        unsafe { *lost += 1 };
    }
}

//! The tap's maps, and the kernel services that it uses.

#![expect(unsafe_code, reason = "map values and the ring's entries are reached through raw pointers")]

use aya_ebpf::{
    EbpfContext, Global,
    bindings::{__sk_buff, BPF_F_NO_PREALLOC, BPF_RB_AVAIL_DATA},
    helpers::{bpf_ktime_get_boot_ns, bpf_skb_load_bytes},
    macros::map,
    maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf},
};
use nodepulse_common::{
    layout::{Destination, Secret, Tuple},
    sample::{Kind, MAX_TAPS, PORT_CLASSES, RING_BYTES, Record, RequestState, Thresholds, port_class},
    tap::{self, Followed, Host, Payload},
};
use nodepulse_ebpf::{bounded, socket_buffer::SocketBuffer};

/// How each tapped pod port is sampled.
#[map(name = "np_taps")]
static THRESHOLDS: HashMap<Destination, Thresholds> = HashMap::with_max_entries(MAX_TAPS, BPF_F_NO_PREALLOC);
/// For each class of port numbers, a bound on the thresholds in it. Zero if none of them is tapped.
#[map(name = "np_tap_classes")]
static HIGHEST_THRESHOLDS: Array<u64> = Array::with_max_entries(PORT_CLASSES, 0);
#[map(name = "np_carries")]
static REQUEST_STATES: LruHashMap<Tuple, RequestState> = LruHashMap::with_max_entries(16384, 0);
/// Not zero once a [`RequestState`] has been stored. Most pods never send a 1xx, and are spared the look-up.
#[map(name = "np_carried")]
static ANY_REQUEST_STATE: Array<u32> = Array::with_max_entries(1, 0);
#[map(name = "np_followed")]
static FOLLOWED: Array<Followed> = Array::with_max_entries(Followed::SLOTS, 0);
/// By a connection's hash, what the agent knows its pod to have acknowledged.
#[map(name = "np_http2")]
static HTTP2_ACKS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(16384, 0);
/// Not zero once there has been an HTTP/2 connection. Until then, HTTP/1 is spared the look-up.
#[map(name = "np_any_http2")]
static ANY_HTTP2: Array<u32> = Array::with_max_entries(1, 0);
#[map(name = "np_samples")]
static RING: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);
#[map(name = "np_lost")]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// The loader finds this by its name, and sets it.
#[unsafe(no_mangle)]
static SECRET: Global<Secret> = Global::new(Secret([0; 2]));

/// An entry in the ring, with room for `N` bytes of data.
#[repr(C)]
struct Entry<const N: usize> {
    record: Record,
    data: [u8; N],
}

// These are exported, which makes them global functions that the verifier checks on their own. Before Linux 5.12 such a
// function can take no pointer but the context.

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn nodepulse_send_request(skb: *mut __sk_buff, kind: u32, request: u32, draw: u32, skipped: u32) -> u32 {
    let payload = Payload { kind: bytemuck::cast(kind as u16), request, draw, skipped };
    tap::send_request_bytes(&SocketBuffer::new(skb), &Kernel, payload).is_some().into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn nodepulse_send_response(skb: *mut __sk_buff, kind: u32, request: u32) -> u32 {
    tap::send_response_bytes(&SocketBuffer::new(skb), &Kernel, bytemuck::cast(kind as u16), request).is_some().into()
}

/// Gives `u64::MAX` for `None`.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn nodepulse_find_final(skb: *mut __sk_buff, payload_at: u32) -> u64 {
    tap::find_final_response(&SocketBuffer::new(skb), payload_at).map_or(u64::MAX, u64::from)
}

/// Gives `u64::MAX` for `None`.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn nodepulse_find(skb: *mut __sk_buff, from: u32, wanted: u32) -> u64 {
    tap::find(&SocketBuffer::new(skb), from, wanted.to_ne_bytes()).map_or(u64::MAX, u64::from)
}

/// The running kernel.
pub struct Kernel;

impl Host for Kernel {
    type Packet = SocketBuffer;

    #[inline(always)]
    fn now(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_ktime_get_boot_ns() }
    }

    #[inline(always)]
    fn secret(&self) -> Secret {
        SECRET.load()
    }

    #[inline(always)]
    fn highest_threshold(&self, number: u16) -> Option<u64> {
        HIGHEST_THRESHOLDS.get(port_class(number)).copied().filter(|highest| *highest != 0)
    }

    #[inline(always)]
    fn thresholds(&self, pod: &Destination) -> Option<Thresholds> {
        // SAFETY: the value may be replaced while it is read, but it is copied at once, and any bits make numbers.
        unsafe { THRESHOLDS.get(pod) }.copied()
    }

    #[inline(always)]
    fn request_state(&self, tuple: &Tuple) -> Option<RequestState> {
        if *ANY_REQUEST_STATE.get(0)? == 0 {
            return None;
        }
        // SAFETY: the value is copied at once. One that was evicted meanwhile fits no number of this connection.
        unsafe { REQUEST_STATES.get(tuple) }.copied()
    }

    #[inline(always)]
    fn store_request_state(&self, tuple: &Tuple, state: RequestState) {
        let Some(any) = ANY_REQUEST_STATE.get_ptr_mut(0) else { return };
        // SAFETY: the pointer is to a map value, and an aligned word is written whole.
        unsafe { *any = 1 };
        // An LRU map makes room rather than fail.
        let _ = REQUEST_STATES.insert(tuple, state, 0);
    }

    #[inline(always)]
    fn followed(&self, slot: u32) -> Option<Followed> {
        FOLLOWED.get(slot).copied()
    }

    #[inline(always)]
    fn store_followed(&self, slot: u32, followed: Followed) {
        if let Some(stored) = FOLLOWED.get_ptr_mut(slot) {
            // SAFETY: the pointer is to a map value. A write that races with another leaves numbers that fit no segment.
            unsafe { *stored = followed };
        }
    }

    #[inline(always)]
    fn http2_ack(&self, connection: u64) -> Option<u32> {
        if *ANY_HTTP2.get(0)? == 0 {
            return None;
        }
        // SAFETY: the value is copied at once, and any bits make a number.
        unsafe { HTTP2_ACKS.get(connection) }.copied()
    }

    #[inline(always)]
    fn store_http2_ack(&self, connection: u64, ack: u32) {
        // Inserting takes locks, and this is done for most of a pod's segments.
        if let Some(stored) = HTTP2_ACKS.get_ptr_mut(connection) {
            // SAFETY: the pointer is to a map value, and an aligned word is written whole.
            unsafe { *stored = ack };
        } else if let Some(any) = ANY_HTTP2.get_ptr_mut(0) {
            // SAFETY: as above.
            unsafe { *any = 1 };
            // An LRU map makes room rather than fail.
            let _ = HTTP2_ACKS.insert(connection, ack, 0);
        }
    }

    #[inline(always)]
    fn forget_http2(&self, connection: u64) {
        // It may have been evicted.
        let _ = HTTP2_ACKS.remove(connection);
    }

    #[inline(always)]
    fn send_request_bytes(
        &self,
        packet: &SocketBuffer,
        Payload { kind, request, draw, skipped }: Payload,
    ) -> Option<()> {
        let kind = bytemuck::cast::<_, u16>(kind).into();
        (nodepulse_send_request(packet.raw(), kind, request, draw, skipped) != 0).then_some(())
    }

    #[inline(always)]
    fn send_response_bytes(&self, packet: &SocketBuffer, kind: Kind, request: u32) -> Option<()> {
        (nodepulse_send_response(packet.raw(), bytemuck::cast::<_, u16>(kind).into(), request) != 0).then_some(())
    }

    #[inline(always)]
    fn find_final_response(&self, packet: &SocketBuffer, payload_at: u32) -> Option<u32> {
        u32::try_from(nodepulse_find_final(packet.raw(), payload_at)).ok()
    }

    #[inline(always)]
    fn find(&self, packet: &SocketBuffer, from: u32, wanted: [u8; 4]) -> Option<u32> {
        u32::try_from(nodepulse_find(packet.raw(), from, u32::from_ne_bytes(wanted))).ok()
    }

    #[inline(always)]
    fn ring_backlog(&self) -> u64 {
        RING.query(BPF_RB_AVAIL_DATA.into())
    }

    #[inline(always)]
    fn send(&self, record: &Record) -> Option<()> {
        RING.output::<Record>(record, 0).ok()
    }

    #[inline(always)]
    fn send_with_data<const N: usize>(
        &self,
        record: Record,
        packet: &SocketBuffer,
        offset: u32,
        len: u32,
    ) -> Option<()> {
        let mut reserved = RING.reserve::<Entry<N>>(0)?;
        let entry = reserved.as_mut_ptr();
        // SAFETY: the entry is ours until it is submitted, and the length is at most `N`. What stays unwritten is
        // the ring's own old contents, which the agent skips.
        let failed = unsafe {
            (&raw mut (*entry).record).write(record);
            bpf_skb_load_bytes(packet.context.as_ptr(), offset, (&raw mut (*entry).data).cast(), bounded::<N>(len)) != 0
        };
        if failed {
            reserved.discard(0);
            return None;
        }
        reserved.submit(0);
        Some(())
    }

    #[inline(always)]
    fn count_loss(&self) {
        if let Some(losses) = LOSSES.get_ptr_mut(0) {
            // SAFETY: the pointer is to this CPU's value.
            unsafe { *losses += 1 };
        }
    }
}

//! The responder's maps, and the kernel services that it uses.

#![expect(unsafe_code, reason = "map values and sockets are reached through raw pointers")]

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_CURRENT_NETNS, BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_TCP_LISTEN},
    helpers::{bpf_ktime_get_boot_ns, bpf_ringbuf_output, bpf_sk_lookup_tcp, bpf_sk_release},
    macros::map,
    maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, RingBuf, lpm_trie::Key},
};
use nodepulse_common::{
    layout::*,
    outcome::{Hook, Outcome},
    respond::{Host, scan},
    route::ReplyRoute,
    wire::Segment,
};
use nodepulse_ebpf::bounded;

use crate::route::{self, Ingress};

/// Slots in the table of connections with a small MSS.
const SMALL_MSS_SLOTS: u32 = 4096;

#[map(name = "np_ports")]
static PORTS: Array<u64> = Array::with_max_entries(Port::BITMAP_WORDS, 0);
#[map(name = "np_answers")]
static ANSWERS: HashMap<Port, Answer> = HashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);
#[map(name = "np_destinations")]
static DESTINATIONS: HashMap<Destination, u8> = HashMap::with_max_entries(MAX_DESTINATIONS, BPF_F_NO_PREALLOC);
#[map(name = "np_sources")]
static SOURCES: LpmTrie<Source, u8> = LpmTrie::with_max_entries(2 * MAX_SOURCES, 0);
#[map(name = "np_lease")]
static LEASE: Array<Lease> = Array::with_max_entries(1, 0);
#[map(name = "np_short_lease")]
static SHORT_LEASE: Array<u64> = Array::with_max_entries(1, 0);
#[map(name = "np_handback")]
static HANDBACK: Array<Handback> = Array::with_max_entries(Port::BITMAP_WORDS, 0);
#[map(name = "np_proxy_headers")]
static PROXY_HEADERS: HashMap<Port, u64> = HashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);
// No program reads these two: one agent leaves them for the next. They are declared here so that they are created and
// pinned with the others.
#[map(name = "np_node")]
static NODE: Array<NodeMemo> = Array::with_max_entries(1, 0);
#[map(name = "np_confirmed")]
static CONFIRMED: HashMap<Destination, u8> = HashMap::with_max_entries(MAX_DESTINATIONS, BPF_F_NO_PREALLOC);
#[map(name = "np_secret")]
static SECRET: Array<Secret> = Array::with_max_entries(1, 0);
#[map(name = "np_cookies")]
static COOKIES: Array<u32> = Array::with_max_entries(RECENT_COOKIES, 0);
/// The sequence number of a connection's first byte of ours in the high half, and its MSS in the low one.
#[map(name = "np_small_mss")]
static SMALL_MSS: Array<u64> = Array::with_max_entries(SMALL_MSS_SLOTS, 0);
#[map(name = "np_flows")]
static FLOWS: LruHashMap<Tuple, Flow> = LruHashMap::with_max_entries(MAX_FLOWS, 0);
#[map(name = "np_handoffs")]
static HANDOFFS: RingBuf = RingBuf::with_byte_size(512 * 1024, 0);
#[map(name = "np_probed")]
static CHECK_STATS: HashMap<Port, CheckStats> = HashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);
#[map(name = "np_counters")]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Outcome::COUNTERS, 0);
#[map(name = "np_scratch")]
static SCRATCH: PerCpuArray<Piece> = PerCpuArray::with_max_entries(1, 0);

/// Runs `work` with a buffer that is too large for the stack.
#[inline(always)]
pub fn with_scratch<T>(work: impl FnOnce(&mut Piece) -> T) -> Option<T> {
    // SAFETY: the buffer is this CPU's, and packet programs do not interrupt each other.
    SCRATCH.get_ptr_mut(0).map(|scratch| work(unsafe { &mut *scratch }))
}

#[inline(always)]
pub fn count(hook: Hook, outcome: Outcome) {
    if let Some(counter) = COUNTERS.get_ptr_mut(outcome.counter(hook)) {
        // SAFETY: as in `with_scratch`.
        unsafe { *counter += 1 };
    }
}

/// Runs [`scan`], and gives `u64::MAX` for `None`. It is exported, which makes it a global function that the verifier
/// checks on its own. A pointer argument of such a function must be allowed to be null.
///
/// # Safety
/// `piece` is null or valid.
#[inline(never)]
#[unsafe(no_mangle)]
unsafe extern "C" fn nodepulse_scan(piece: *const Piece, len: u32, question: u32, tail: u32) -> u64 {
    // SAFETY: the caller guarantees that the pointer is null or valid.
    unsafe { piece.as_ref() }.and_then(|piece| scan(piece, len, question, tail)).map_or(u64::MAX, u64::from)
}

/// `struct bpf_sock_tuple`, for either family.
#[repr(C)]
struct SocketTuple<const WORDS: usize> {
    source: [u32; WORDS],
    destination: [u32; WORDS],
    source_port: u16,
    destination_port: u16,
}

/// The running kernel, seen from one program's context.
pub struct Kernel<'a, C> {
    pub context: &'a C,
}

impl<C: EbpfContext> Kernel<'_, C> {
    /// Whether the stack has a socket, other than a listener, for these addresses and the tuple's ports.
    #[inline(always)]
    fn has_connected_socket<const WORDS: usize>(
        &self,
        source: [u32; WORDS],
        destination: [u32; WORDS],
        tuple: &Tuple,
    ) -> bool {
        let source_port = (tuple.peer_port as u16).to_be();
        let destination_port = tuple.port.number.to_be();
        let mut key = SocketTuple { source, destination, source_port, destination_port };
        let size = size_of_val(&key) as u32;
        // SAFETY: the key has the size given, and the socket is read only while we hold it. This look-up gives
        // full sockets alone, never TIME_WAIT.
        unsafe {
            let socket =
                bpf_sk_lookup_tcp(self.context.as_ptr(), (&raw mut key).cast(), size, BPF_F_CURRENT_NETNS as u64, 0);
            if socket.is_null() {
                return false;
            }
            let state = (*socket).state;
            bpf_sk_release(socket.cast());
            state != BPF_TCP_LISTEN
        }
    }
}

impl<C: Ingress> Host for Kernel<'_, C> {
    #[inline(always)]
    fn now(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_ktime_get_boot_ns() }
    }

    #[inline(always)]
    fn lease(&self) -> Option<&Lease> {
        LEASE.get(0)
    }

    #[inline(always)]
    fn secret(&self) -> Option<&Secret> {
        SECRET.get(0)
    }

    #[inline(always)]
    fn handback(&self, port: Port) -> Option<&Handback> {
        let (word, _) = port.bit();
        HANDBACK.get(word)
    }

    #[inline(always)]
    fn short_lease_deadline(&self) -> u64 {
        SHORT_LEASE.get(0).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn proxy_header_at(&self, port: Port) -> Option<u64> {
        // SAFETY: the value is one word, which is copied at once.
        unsafe { PROXY_HEADERS.get(port) }.copied()
    }

    #[inline(always)]
    fn note_proxy_header(&self, port: Port, now: u64) {
        match PROXY_HEADERS.get_ptr_mut(port) {
            // SAFETY: the pointer is to a map value, and an aligned word is written whole.
            Some(seen_at) => unsafe { *seen_at = now },
            // The map has room for every health port, and a CPU that inserts first writes nearly the same time.
            None => drop(PROXY_HEADERS.insert(port, now, BPF_NOEXIST.into())),
        }
    }

    #[inline(always)]
    fn is_health_port(&self, port: Port) -> bool {
        let (word, mask) = port.bit();
        PORTS.get(word).is_some_and(|word| word & mask != 0)
    }

    #[inline(always)]
    fn is_destination(&self, destination: &Destination) -> bool {
        DESTINATIONS.get_ptr(destination).is_some()
    }

    #[inline(always)]
    fn is_prober(&self, version: IpVersion, address: Address) -> bool {
        SOURCES.get(Key::new(Source::BITS, Source::new(version, address))).is_some()
    }

    #[inline(always)]
    fn answer(&self, port: Port) -> Option<&Answer> {
        // SAFETY: the memory stays an `Answer`, though perhaps another one: `revision` tells.
        unsafe { ANSWERS.get(port) }
    }

    #[inline(always)]
    fn revision(&self, answer: &Answer) -> u64 {
        // SAFETY: the pointer comes from a reference.
        unsafe { core::ptr::read_volatile(&raw const answer.revision) }
    }

    #[inline(always)]
    fn note_probe(&self, tuple: &Tuple, now: u64) {
        let Some(stats) = CHECK_STATS.get_ptr_mut(tuple.port) else {
            // If another CPU is first, or the map is full, one health check goes unrecorded here; the counters have it.
            let _ = CHECK_STATS.insert(
                tuple.port,
                CheckStats { count: 1, last_at: now, last_from: tuple.peer },
                BPF_NOEXIST.into(),
            );
            return;
        };
        // SAFETY: the pointer is to a map value. Other CPUs add to the count too, and `core` has no atomic
        // addition for this target.
        unsafe {
            core::arch::asm!("lock *(u64 *)({count} + 0) += {one}", count = in(reg) &raw mut (*stats).count, one = in(reg) 1_u64);
            (*stats).last_at = now;
            (*stats).last_from = tuple.peer;
        }
    }

    #[inline(always)]
    fn recent_cookie(&self, slot: u32) -> Option<u32> {
        COOKIES.get(slot).copied()
    }

    #[inline(always)]
    fn note_cookie(&self, slot: u32, cookie: u32) {
        if let Some(slot) = COOKIES.get_ptr_mut(slot) {
            // SAFETY: the pointer is to a map value, and an aligned word is written whole.
            unsafe { *slot = cookie };
        }
    }

    #[inline(always)]
    fn reply_route(&self, segment: &Segment, now: u64) -> ReplyRoute {
        route::reply_route(self.context, segment, now)
    }

    #[inline(always)]
    fn small_mss(&self, ours: u32) -> Option<u16> {
        let slot = *SMALL_MSS.get(ours % SMALL_MSS_SLOTS)?;
        let owner = (slot >> 32) as u32;
        let mss = slot as u16;
        (owner == ours && mss != 0).then_some(mss)
    }

    #[inline(always)]
    fn note_small_mss(&self, ours: u32, mss: u16) {
        if let Some(slot) = SMALL_MSS.get_ptr_mut(ours % SMALL_MSS_SLOTS) {
            // SAFETY: the pointer is to a map value, and an aligned word is written whole.
            unsafe { *slot = u64::from(ours) << 32 | u64::from(mss) };
        }
    }

    #[inline(always)]
    fn flow(&self, tuple: &Tuple) -> Option<Flow> {
        // SAFETY: the value is copied at once. One that was evicted meanwhile fits no segment of this tuple.
        unsafe { FLOWS.get(tuple) }.copied()
    }

    /// An LRU map makes room rather than fail.
    #[inline(always)]
    fn remember(&self, tuple: &Tuple, flow: &Flow) {
        let _ = FLOWS.insert(tuple, flow, 0);
    }

    #[inline(always)]
    fn forget(&self, tuple: &Tuple) {
        let _ = FLOWS.remove(tuple);
    }

    #[inline(always)]
    fn has_socket(&self, tuple: &Tuple) -> bool {
        if tuple.port.version == IpVersion::V4 {
            self.has_connected_socket([tuple.peer.0[0]], [tuple.local.0[0]], tuple)
        } else {
            self.has_connected_socket(tuple.peer.0, tuple.local.0, tuple)
        }
    }

    #[inline(always)]
    fn scan(&self, piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32> {
        // SAFETY: the pointer comes from a reference.
        u32::try_from(unsafe { nodepulse_scan(piece, len, question, tail) }).ok()
    }

    #[inline(always)]
    fn hand_off(&self, piece: &Piece, len: u32) -> Option<()> {
        let size = size_of::<PieceHeader>() as u64 + u64::from(bounded::<SEGMENT_MAX>(len));
        let ring = core::ptr::from_ref(&HANDOFFS);
        let piece = core::ptr::from_ref(piece);
        // SAFETY: the size is at most that of a `Piece`, which the helper only reads.
        (unsafe { bpf_ringbuf_output(ring.cast_mut().cast(), piece.cast_mut().cast(), size, 0) } == 0).then_some(())
    }
}

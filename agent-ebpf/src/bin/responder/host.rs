//! The maps and the kernel's services, as the responder's decisions see them.

#![expect(unsafe_code, reason = "map values and sockets are reached through raw pointers")]

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_CURRENT_NETNS, BPF_NOEXIST, BPF_TCP_LISTEN},
    helpers::{bpf_ringbuf_output, bpf_sk_lookup_tcp, bpf_sk_release},
};
use nodepulse_common::{
    cookie::Mac,
    layout::*,
    outcome::{Hook, Outcome},
    prober::Prober,
    respond::{Host, scan},
    route::ReplyRoute,
    slot::Slot,
    wire::Segment,
};
use nodepulse_ebpf::bounded;

use crate::{
    cpu::Cpu,
    maps::*,
    recent,
    route::{self, Ingress},
};

#[inline(always)]
pub fn is_health_port(port: Port) -> bool {
    let (word, mask) = port.bit();
    PORTS.get(word).is_some_and(|word| word & mask != 0)
}

#[inline(always)]
pub fn count(hook: Hook, outcome: Outcome) {
    if let Some(counter) = COUNTERS.get_ptr_mut(outcome.counter(hook)) {
        // SAFETY: the counter is this CPU's, and packet programs do not interrupt each other.
        unsafe { *counter += 1 };
    }
}

/// Runs [`scan`] on this CPU's scratch buffer, and gives `u64::MAX` for `None`. It is exported, which makes it a global
/// function that the verifier checks on its own. Before Linux 5.12 such a function can take no pointer.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn nodepulse_scan(len: u32, question: u32, tail: u32) -> u64 {
    Cpu::current().and_then(|cpu| scan(cpu.scratch_to_read(), len, question, tail)).map_or(u64::MAX, u64::from)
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
    pub cpu: Cpu,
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
        recent::read_clock()
    }

    #[inline(always)]
    fn arrival_time(&self, segment: &Segment) -> u64 {
        self.cpu.recent().arrival_time(segment)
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
    fn mac(&self, tuple: &Tuple, epoch: u32) -> Option<Mac> {
        self.cpu.recent().mac(tuple, epoch)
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
        is_health_port(port)
    }

    #[inline(always)]
    fn is_destination(&self, destination: &Destination) -> bool {
        self.cpu.recent().is_destination(destination)
    }

    #[inline(always)]
    fn is_prober(&self, version: IpVersion, address: Address) -> bool {
        self.cpu.recent().is_source(&Source::new(version, address))
    }

    #[inline(always)]
    fn is_node_port(&self, port: Port) -> bool {
        CONTROL.get(0).is_some_and(|control| control.node_port == u64::from(port.number))
    }

    #[inline(always)]
    fn answer(&self, port: Port) -> Option<&Answer> {
        // SAFETY: the memory stays an `Answer`, though perhaps another one: `revision` tells.
        unsafe { ANSWERS.get(port) }
    }

    #[inline(always)]
    fn livez_answer(&self, port: Port) -> Option<&Answer> {
        // SAFETY: as in `answer`.
        unsafe { LIVEZ.get(port) }
    }

    #[inline(always)]
    fn revision(&self, answer: &Answer) -> u64 {
        // SAFETY: the pointer comes from a reference.
        unsafe { core::ptr::read_volatile(&raw const answer.revision) }
    }

    #[inline(always)]
    fn note_probe(&self, tuple: &Tuple, now: u64) {
        let first = CheckStats { count: 1, last_at: now, last_from: tuple.peer };
        match CHECK_STATS.get_ptr_mut(tuple.port) {
            // SAFETY: the pointer is to this CPU's value.
            Some(stats) => unsafe { *stats = CheckStats { count: (*stats).count + 1, ..first } },
            // If the map is full, one health check goes unrecorded here; the counters have it.
            None => drop(CHECK_STATS.insert(tuple.port, first, 0)),
        }
    }

    #[inline(always)]
    fn note_prober(&self, tuple: &Tuple, now: u64, is_healthy: bool) {
        let source = Destination { address: tuple.peer, port: tuple.port };
        match PROBERS.get_ptr_mut(source) {
            // SAFETY: the pointer is to a map value, and any bytes make a valid `Prober`.
            Some(prober) => unsafe { (*prober).note(now, is_healthy) },
            // An LRU map makes room rather than fail.
            None => drop(PROBERS.insert(source, Prober::new(now, is_healthy), 0)),
        }
    }

    /// Every slot exists. With a `None`, the compiler would compare a register that it never set, which the verifier
    /// refuses.
    #[inline(always)]
    fn recent_cookie(&self, slot: u32) -> Option<u32> {
        Some(COOKIES.get(slot).copied().unwrap_or(0))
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
        let [route] = route::reply_route(self.context, segment, now, self.cpu.next_hop());
        route
    }

    #[inline(always)]
    fn small_mss(&self, ours: u32) -> Option<u16> {
        // Most nodes never see one, and a slot is seldom in the CPU's cache.
        SMALL_MSS.get(SMALL_MSS_SLOTS).filter(|is_used| **is_used != 0)?;
        let slot = *SMALL_MSS.get(ours % SMALL_MSS_SLOTS)?;
        let owner = (slot >> 32) as u32;
        let mss = slot as u16;
        (owner == ours && mss != 0).then_some(mss)
    }

    #[inline(always)]
    fn note_small_mss(&self, ours: u32, mss: u16) {
        for index in [ours % SMALL_MSS_SLOTS, SMALL_MSS_SLOTS] {
            if let Some(entry) = SMALL_MSS.get_ptr_mut(index) {
                // SAFETY: the pointer is to a map value, and an aligned word is written whole.
                unsafe { *entry = u64::from(ours) << 32 | u64::from(mss) };
            }
        }
    }

    /// Linux 5.10 has no compare-and-swap for BPF. Two CPUs that take one free slot within the same few nanoseconds may
    /// therefore both lose it, and their connections are then recognised by their recent cookies alone.
    #[inline(always)]
    fn with_slot<T>(&self, tuple: &Tuple, work: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        // SAFETY: the pointer is to a map value, and any bytes make a valid `Slot`. One that mixes two connections
        // fits the segments of neither.
        ANSWERED.get_ptr_mut(Slot::index(tuple)).map(|slot| work(unsafe { &mut *slot }))
    }

    #[inline(always)]
    fn slots_deadline(&self) -> u64 {
        CONTROL.get(0).map_or(0, |control| control.slots_deadline)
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

    /// The only piece that the responder has is [`Cpu::scratch`].
    #[inline(always)]
    fn scan(&self, _scratch: &Piece, len: u32, question: u32, tail: u32) -> Option<u32> {
        u32::try_from(nodepulse_scan(len, question, tail)).ok()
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

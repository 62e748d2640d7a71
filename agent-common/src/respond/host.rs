//! What the responder needs from the kernel, besides the frame.

use crate::{
    cookie::Mac,
    layout::{Address, Answer, Destination, Flow, Handback, IpVersion, Lease, Piece, Port, Secret, Tuple},
    route::ReplyRoute,
    slot::Slot,
    wire::{Segment, mss},
};

/// The maps and kernel services that the responder consults.
pub trait Host {
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    fn now(&self) -> u64;
    /// When a segment arrived, on that clock. A host may reuse a reading that is a few milliseconds old.
    #[doc(hidden)]
    fn arrival_time(&self, _segment: &Segment) -> u64 {
        self.now()
    }
    fn lease(&self) -> Option<&Lease>;
    /// The key of the cookies.
    fn secret(&self) -> Option<&Secret>;
    /// A connection's MAC under that key. A host may remember the last that it has worked out.
    #[doc(hidden)]
    fn mac(&self, tuple: &Tuple, epoch: u32) -> Option<Mac> {
        Some(Mac::new(self.secret()?, tuple, epoch))
    }

    /// The record that holds this port's bits. A host without one hands no port back.
    #[doc(hidden)]
    fn handback(&self, _port: Port) -> Option<&Handback> {
        None
    }
    /// When the short lease ends, on the clock of [`Host::now`].
    #[doc(hidden)]
    fn short_lease_deadline(&self) -> u64 {
        0
    }
    /// When a connection to this port last began with a PROXY header.
    #[doc(hidden)]
    fn proxy_header_at(&self, _port: Port) -> Option<u64> {
        None
    }
    /// Records that a connection to this port has begun with a PROXY header.
    #[doc(hidden)]
    fn note_proxy_header(&self, _port: Port, _now: u64) {}

    fn is_health_port(&self, port: Port) -> bool;
    /// Whether health checks are answered at this address.
    fn is_destination(&self, destination: &Destination) -> bool;
    /// Whether health checks from this address are answered: see `--probe-sources`.
    fn is_prober(&self, version: IpVersion, address: Address) -> bool;

    /// Whether this is the node-level port, whose answer depends on the request's path.
    #[doc(hidden)]
    fn is_node_port(&self, _port: Port) -> bool {
        false
    }

    /// A port's answer. For the node-level port, it is that of `/healthz`.
    fn answer(&self, port: Port) -> Option<&Answer>;
    /// The node-level port's answer to `/livez`.
    #[doc(hidden)]
    fn livez_answer(&self, _port: Port) -> Option<&Answer> {
        None
    }
    /// An answer's revision as it is in memory now.
    fn revision(&self, answer: &Answer) -> u64;
    /// Counts a health check that has been answered.
    fn note_probe(&self, tuple: &Tuple, now: u64);
    /// Adds a health check to its source's [`Prober`](crate::prober::Prober) record.
    #[doc(hidden)]
    fn note_prober(&self, _tuple: &Tuple, _now: u64, _is_healthy: bool) {}

    /// The cookie that was last issued in this [`Mac::slot`].
    fn recent_cookie(&self, slot: u32) -> Option<u32>;
    fn note_cookie(&self, slot: u32, cookie: u32);

    /// Whether a segment's sender can be replied to. A host without routes sends every reply back as it came.
    #[doc(hidden)]
    fn reply_route(&self, _segment: &Segment, _now: u64) -> ReplyRoute {
        ReplyRoute::Usable { mss: mss::OURS }
    }
    /// The MSS that was noted for the connection whose first byte of ours has this sequence number.
    #[doc(hidden)]
    fn small_mss(&self, _ours: u32) -> Option<u16> {
        None
    }
    /// Notes an MSS below TCP's default, for which a cookie has no room.
    #[doc(hidden)]
    fn note_small_mss(&self, _ours: u32, _mss: u16) {}

    /// Runs `work` on the slot that this connection can have. A host without slots keeps every connection as a flow.
    #[doc(hidden)]
    fn with_slot<T>(&self, _tuple: &Tuple, _work: impl FnOnce(&mut Slot) -> T) -> Option<T>
    where
        Self: Sized,
    {
        None
    }
    /// Until when connections may be put in slots, on the clock of [`Host::now`].
    #[doc(hidden)]
    fn slots_deadline(&self) -> u64 {
        0
    }

    /// The connection's entry in the table of flows.
    fn flow(&self, tuple: &Tuple) -> Option<Flow>;
    /// Adds or replaces an entry in the table of flows.
    fn remember(&self, tuple: &Tuple, flow: &Flow);
    /// Removes an entry from the table of flows.
    fn forget(&self, tuple: &Tuple);

    /// Whether the stack has a socket for this connection. Listeners and TIME_WAIT do not count.
    fn has_socket(&self, tuple: &Tuple) -> bool;
    /// Calls [`scan`](super::scan()) with these arguments. In the kernel, the call is to a global function.
    fn scan(&self, piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32>;
    /// Sends the header and `len` bytes of a piece to the agent. Fails when the ring is full.
    fn hand_off(&self, piece: &Piece, len: u32) -> Option<()>;
}

use crate::layout::{Address, Answer, Destination, Flow, IpVersion, Lease, Piece, Port, Secret, Tuple};

/// The maps and kernel services that the responder consults.
pub trait Host {
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    fn now(&self) -> u64;
    fn lease(&self) -> Option<&Lease>;
    fn secret(&self) -> Option<&Secret>;

    fn is_health_port(&self, port: Port) -> bool;
    fn is_destination(&self, destination: &Destination) -> bool;
    fn is_prober(&self, version: IpVersion, address: Address) -> bool;

    fn answer(&self, port: Port) -> Option<&Answer>;
    /// An answer's revision as it is in memory now.
    fn revision(&self, answer: &Answer) -> u64;
    fn note_probe(&self, tuple: &Tuple, now: u64);

    fn recent_cookie(&self, slot: u32) -> Option<u32>;
    fn note_cookie(&self, slot: u32, cookie: u32);

    fn flow(&self, tuple: &Tuple) -> Option<Flow>;
    fn remember(&self, tuple: &Tuple, flow: &Flow);
    fn forget(&self, tuple: &Tuple);

    /// Whether the stack has a socket for this connection. Listeners and TIME_WAIT do not count.
    fn has_socket(&self, tuple: &Tuple) -> bool;
    /// Calls [`scan`](super::scan()).
    fn scan(&self, piece: &Piece, len: u32, question: u32, tail: u32) -> Option<u32>;
    /// Sends the header and `len` bytes of a piece to the agent. Fails when the ring is full.
    fn hand_off(&self, piece: &Piece, len: u32) -> Option<()>;
}

//! Watching for new connections to a Service's entrances: its node ports, and its ports at load-balancer IPs.

use crate::{
    layout::{Address, Destination, Port},
    wire::{Frame, Segment, flag},
};

/// Entrances that can be watched at once.
pub const MAX_ENTRANCES: u32 = 16384;
/// The address in a node port's key. It stands for every address.
pub const ANY_ADDRESS: Address = Address([0; 4]);

/// Where a frame for `port` opens a connection to, if it is a SYN.
#[inline(always)]
pub fn opened(frame: &impl Frame, port: Port) -> Option<Destination> {
    let segment = Segment::parse(frame, port)?;
    (segment.flags & (flag::SYN | flag::ACK) == flag::SYN).then_some(Destination { address: segment.tuple.local, port })
}

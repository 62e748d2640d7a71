//! How the reading of HTTP/2 is doing, for `explain` and the metrics.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

/// A limit on what a pod's peers can make the tap hold. `docs/grpc.md` gives the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Connections,
    Memory,
    Streams,
    HeaderTable,
    HeaderBlock,
    DecodedHeaders,
}

impl Limit {
    /// Each with its name in metrics.
    pub const ALL: [(Self, &str); 6] = [
        (Self::Connections, "connections"),
        (Self::Memory, "memory"),
        (Self::Streams, "streams"),
        (Self::HeaderTable, "header_table"),
        (Self::HeaderBlock, "header_block"),
        (Self::DecodedHeaders, "decoded_headers"),
    ];
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Statistics {
    /// By pod port.
    pub connections: HashMap<SocketAddr, ConnectionCounts>,
    /// How often each has been met.
    pub limits: BTreeMap<Limit, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ConnectionCounts {
    pub all: usize,
    /// Those whose latest request or response could not be read.
    pub unreadable: usize,
}

impl std::iter::Sum for ConnectionCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, own| Self {
            all: sum.all + own.all,
            unreadable: sum.unreadable + own.unreadable,
        })
    }
}

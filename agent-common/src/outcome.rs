//! The counted reason for everything that happens to a segment sent to a health port.

/// What becomes of the packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The packet goes on to the network stack, unchanged.
    Pass,
    /// The packet is dropped.
    Drop,
    /// The packet has been rewritten as our reply, and goes back out.
    Reply,
}

/// The hook that a program runs at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Xdp,
    Tc,
}

impl Hook {
    pub const ALL: [Self; 2] = [Self::Xdp, Self::Tc];

    /// The hook's label in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Xdp => "xdp",
            Self::Tc => "tc",
        }
    }
}

macro_rules! outcomes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $fate:ident;)*) => {
        /// What the responder did with a segment, and why.
        ///
        /// A variant's position is its index in the counters' map, so a new one goes last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Outcome { $($(#[$doc])* $variant,)* }

        impl Outcome {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The outcome's label in metrics.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            #[inline(always)]
            pub const fn fate(self) -> Fate {
                match self { $(Self::$variant => Fate::$fate,)* }
            }
        }
    };
}

outcomes! {
    /// Not a whole, plain TCP segment for this host.
    Unusual = "unusual", Pass;
    /// To an address that health ports are not answered at, such as a pod's.
    OtherAddress = "other_address", Pass;
    /// From outside `--probe-sources`.
    OtherSource = "other_source", Pass;
    /// The lease has ended, or is too near its end for a new connection.
    LeaseEnded = "lease_ended", Pass;
    /// Nothing proves that the connection is ours.
    NotOurs = "not_ours", Pass;
    /// For a socket that the agent built in a handoff.
    StackOwned = "stack_owned", Pass;
    /// The frame cannot hold the reply. TC takes over from XDP.
    NoRoom = "no_room", Pass;

    /// A bare ACK or an RST on a connection of ours, which needs no reply.
    Absorbed = "absorbed", Drop;
    /// It overtook an earlier segment, or crossed our response. The peer sends it again.
    Early = "early", Drop;
    /// It arrived while the agent was building the socket. The peer sends it again.
    AwaitingSocket = "awaiting_socket", Drop;
    /// The handoff ring is full. The peer sends it again.
    RingFull = "ring_full", Drop;
    /// The answer was replaced or removed while it was being copied. The peer asks again.
    AnswerChanged = "answer_changed", Drop;
    /// A BPF helper failed.
    Failed = "failed", Drop;

    /// Handed off: the request asks for `verbose`.
    HandoffVerbose = "verbose", Drop;
    /// Handed off: the last piece of a request that came in several.
    HandoffSplit = "split", Drop;
    /// Handed off: another method, a body, or anything else odd.
    HandoffOther = "other", Drop;

    /// A new connection was accepted.
    SynAck = "syn_ack", Reply;
    /// Acknowledged: a PROXY header, an early piece of a request, or what follows the response.
    Ack = "ack", Reply;
    /// The peer closed without a request.
    FinAck = "fin_ack", Reply;
    /// A health check was answered with 200.
    Healthy = "200", Reply;
    /// A health check was answered with 503.
    Unhealthy = "503", Reply;

    /// A new connection to a port that has gone back to the service proxy.
    HandedBack = "handed_back", Pass;
    /// A new connection whose replies have no route, or none that the programs can follow.
    #[doc(hidden)]
    NoRoute = "no_route", Pass;
    /// The reply needs another next hop than the frame's sender. TC takes over from XDP.
    #[doc(hidden)]
    OtherNextHop = "other_next_hop", Pass;
    /// A new connection whose segments are smaller than a handoff's socket can be told to send.
    #[doc(hidden)]
    TinyMss = "tiny_mss", Pass;
    /// Handed off: the response may not fit one of this connection's segments.
    #[doc(hidden)]
    HandoffSmallMss = "small_mss", Drop;
}

impl Outcome {
    /// Counters kept for each hook, with room for outcomes to come.
    const SLOTS: u32 = 32;
    /// Entries in the counters' map.
    pub const COUNTERS: u32 = Self::SLOTS * Hook::ALL.len() as u32;

    /// The index of this outcome's counter for one hook.
    #[inline(always)]
    pub const fn counter(self, hook: Hook) -> u32 {
        hook as u32 * Self::SLOTS + self as u32
    }

    pub const fn is_handoff(self) -> bool {
        matches!(self, Self::HandoffVerbose | Self::HandoffSplit | Self::HandoffOther | Self::HandoffSmallMss)
    }
}

const _: () = assert!(Outcome::ALL.len() <= Outcome::SLOTS as usize);

//! The responder's maps. The agent pins all but the table of small MSSs.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, PerCpuHashMap, RingBuf},
};
use nodepulse_common::{
    entrance::MAX_ENTRANCES,
    layout::*,
    outcome::Outcome,
    prober::{MAX_PROBERS, Prober},
    slot::{SLOTS, Slot},
};

/// Slots in the table of connections with a small MSS.
pub const SMALL_MSS_SLOTS: u32 = 4096;
/// The node-level port in each family, and an earlier one that is closing.
const MAX_NODE_PORTS: u32 = 4;

#[map(name = "np_ports")]
pub static PORTS: Array<u64> = Array::with_max_entries(Port::BITMAP_WORDS, 0);
#[map(name = "np_answers")]
pub static ANSWERS: HashMap<Port, Answer> = HashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);
#[map(name = "np_livez")]
pub static LIVEZ: HashMap<Port, Answer> = HashMap::with_max_entries(MAX_NODE_PORTS, BPF_F_NO_PREALLOC);
#[map(name = "np_destinations")]
pub static DESTINATIONS: HashMap<Destination, u8> = HashMap::with_max_entries(MAX_DESTINATIONS, BPF_F_NO_PREALLOC);
#[map(name = "np_sources")]
pub static SOURCES: LpmTrie<Source, u8> = LpmTrie::with_max_entries(2 * MAX_SOURCES, 0);
#[map(name = "np_control")]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, 0);

#[map(name = "np_lease")]
pub static LEASE: Array<Lease> = Array::with_max_entries(1, 0);
#[map(name = "np_short_lease")]
pub static SHORT_LEASE: Array<u64> = Array::with_max_entries(1, 0);
#[map(name = "np_handback")]
pub static HANDBACK: Array<Handback> = Array::with_max_entries(Port::BITMAP_WORDS, 0);
#[map(name = "np_proxy_headers")]
pub static PROXY_HEADERS: HashMap<Port, u64> = HashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);

#[map(name = "np_secret")]
pub static SECRET: Array<Secret> = Array::with_max_entries(1, 0);
#[map(name = "np_cookies")]
pub static COOKIES: Array<u32> = Array::with_max_entries(RECENT_COOKIES, 0);
/// The sequence number of a connection's first byte of ours in the high half, and its MSS in the low one. One more entry
/// follows the slots, and stays zero until any of them is used.
#[map(name = "np_small_mss")]
pub static SMALL_MSS: Array<u64> = Array::with_max_entries(SMALL_MSS_SLOTS + 1, 0);
#[map(name = "np_slots")]
pub static ANSWERED: Array<Slot> = Array::with_max_entries(SLOTS, 0);
#[map(name = "np_flows")]
pub static FLOWS: LruHashMap<Tuple, Flow> = LruHashMap::with_max_entries(MAX_FLOWS, 0);
#[map(name = "np_handoffs")]
pub static HANDOFFS: RingBuf = RingBuf::with_byte_size(512 * 1024, 0);

#[map(name = "np_checks")]
pub static CHECK_STATS: PerCpuHashMap<Port, CheckStats> =
    PerCpuHashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);
#[map(name = "np_counters")]
pub static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Outcome::COUNTERS, 0);

/// By the source's address, and the port that it checks.
#[map(name = "np_probers")]
pub static PROBERS: LruHashMap<Destination, Prober> = LruHashMap::with_max_entries(MAX_PROBERS, 0);
/// Until when new connections are noted in [`ENTRANCES`]. Zero while nobody waits.
#[map(name = "np_watch_until")]
pub static WATCH_UNTIL: Array<u64> = Array::with_max_entries(1, 0);
/// When each entrance that is watched last had a new connection, or zero.
#[map(name = "np_entrances")]
pub static ENTRANCES: HashMap<Destination, u64> = HashMap::with_max_entries(MAX_ENTRANCES, BPF_F_NO_PREALLOC);

// No program reads the rest. They are declared here so that they are created and pinned with the others.

/// Left by one agent for the next.
#[map(name = "np_node")]
static NODE: Array<NodeMemo> = Array::with_max_entries(1, 0);
/// Left by one agent for the next.
#[map(name = "np_confirmed")]
static CONFIRMED: HashMap<Destination, u8> = HashMap::with_max_entries(MAX_DESTINATIONS, BPF_F_NO_PREALLOC);
/// Where release 0.1.0 counts health checks. It takes over no pins that lack this map.
#[map(name = "np_probed")]
static RELEASED_CHECK_STATS: HashMap<Port, CheckStats> = HashMap::with_max_entries(2 * MAX_PORTS, BPF_F_NO_PREALLOC);

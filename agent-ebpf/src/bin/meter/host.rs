//! The meter's maps, and the kernel services that it uses.

#![expect(unsafe_code, reason = "map values are reached through raw pointers")]

use aya_ebpf::{
    Global,
    bindings::BPF_F_NO_PREALLOC,
    helpers::bpf_ktime_get_ns,
    macros::map,
    maps::{Array, HashMap, PerCpuHashMap},
};
use nodepulse_common::{
    layout::{Destination, MAX_DESTINATIONS, Secret, Source},
    meter::{Conversation, Counts, Host, MAX_METERED},
    sample::{PORT_CLASSES, port_class},
};

#[map(name = "np_counts")]
static COUNTS: PerCpuHashMap<Destination, Counts> = PerCpuHashMap::with_max_entries(MAX_METERED, BPF_F_NO_PREALLOC);
/// For each class of port numbers, zero if none of them is metered.
#[map(name = "np_classes")]
static CLASSES: Array<u32> = Array::with_max_entries(PORT_CLASSES, 0);
#[map(name = "np_own")]
static NODE_ADDRESSES: HashMap<Source, u8> = HashMap::with_max_entries(MAX_DESTINATIONS, BPF_F_NO_PREALLOC);
#[map(name = "np_turns")]
static CONVERSATIONS: Array<Conversation> = Array::with_max_entries(Conversation::SLOTS, 0);

/// The loader finds this by its name, and sets it.
#[unsafe(no_mangle)]
static SECRET: Global<Secret> = Global::new(Secret([0; 2]));

/// The running kernel.
pub struct Kernel;

impl Host for Kernel {
    #[inline(always)]
    fn now(&self) -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn secret(&self) -> Secret {
        SECRET.load()
    }

    #[inline(always)]
    fn may_be_metered(&self, number: u16) -> bool {
        CLASSES.get(port_class(number)).is_some_and(|flag| *flag != 0)
    }

    #[inline(always)]
    fn is_nodes_own(&self, address: &Source) -> bool {
        NODE_ADDRESSES.get_ptr(address).is_some()
    }

    #[inline(always)]
    fn count(&self, pod: &Destination, change: impl FnOnce(&mut Counts)) {
        if let Some(counts) = COUNTS.get_ptr_mut(pod) {
            // SAFETY: the pointer is to this CPU's value. If the other program interrupts this one, a count may be lost.
            change(unsafe { &mut *counts });
        }
    }

    #[inline(always)]
    fn with_slot(&self, slot: u32, work: impl FnOnce(&mut Conversation)) {
        if let Some(conversation) = CONVERSATIONS.get_ptr_mut(slot) {
            // SAFETY: the pointer is to a map value, and any bits make one. A race with another CPU mistimes one exchange.
            work(unsafe { &mut *conversation });
        }
    }
}

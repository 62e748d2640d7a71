//! Stand-ins for other software's programs, which the tests put on an interface beside ours and the benchmark compares
//! with. Each does one hash look-up, counts the packet if the key is there, and ends the chain.
//!
//! The `empty` programs do nothing, and show what running any program costs.

#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "a map value is reached through a raw pointer")]

use aya_ebpf::{
    bindings::{TC_ACT_OK, TC_ACT_UNSPEC, xdp_action::XDP_PASS},
    macros::{cgroup_skb, classifier, map, xdp},
    maps::HashMap,
    programs::{SkBuffContext, TcContext, XdpContext},
};
use nodepulse_ebpf as _;

#[map]
static SEEN: HashMap<u32, u64> = HashMap::with_max_entries(1024, 0);

#[inline(always)]
fn count() {
    if let Some(seen) = SEEN.get_ptr_mut(0) {
        // SAFETY: the pointer is to a map value. A count lost between CPUs does no harm.
        unsafe { *seen += 1 };
    }
}

#[classifier]
fn bystander_tc(_: TcContext) -> i32 {
    count();
    TC_ACT_OK
}

#[xdp]
fn bystander_xdp(_: XdpContext) -> u32 {
    count();
    XDP_PASS
}

#[classifier]
fn empty_tc(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

#[xdp]
fn empty_xdp(_: XdpContext) -> u32 {
    XDP_PASS
}

#[cgroup_skb(ingress)]
fn empty_cgroup(_: SkBuffContext) -> i32 {
    1
}

//! The few connections that must be remembered.

#![expect(unsafe_code, reason = "map values are reached through raw pointers")]

use aya_ebpf::{
    macros::map,
    maps::{Array, LruHashMap},
};
use nodepulse_common::{layout::Tuple, sample::Carry};

#[map(name = "np_carries")]
static CARRIES: LruHashMap<Tuple, Carry> = LruHashMap::with_max_entries(16384, 0);
/// Not zero once there has been one. Most pods never send a 1xx, and are spared the look-up.
#[map(name = "np_carried")]
static ANY: Array<u32> = Array::with_max_entries(1, 0);

/// The request that one of the pod's sequence numbers belongs to.
#[inline(always)]
pub fn resolve(tuple: &Tuple, number: u32) -> Carry {
    // SAFETY: the value is copied at once. One that was evicted meanwhile fits no number of this connection.
    let known = ANY.get(0).filter(|any| **any != 0).and_then(|_| unsafe { CARRIES.get(tuple) }.copied());
    Carry::resolve(known, number)
}

#[inline(always)]
pub fn keep(tuple: &Tuple, carry: Carry) -> Option<()> {
    // SAFETY: the pointer is to a map value, and an aligned word is written whole.
    unsafe { *ANY.get_ptr_mut(0)? = 1 };
    CARRIES.insert(tuple, carry, 0).ok()
}

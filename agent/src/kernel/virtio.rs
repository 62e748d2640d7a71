//! What XDP would cost a virtio card.
//!
//! While a program is attached, virtio_net tells the host to turn the guest's receive offloads off, for all traffic
//! (`virtnet_xdp_set`). The host then cuts up and checksums every packet, and `ethtool -k` in the guest does not show it.

use std::fs;

use super::link;

/// The feature bits `VIRTIO_NET_F_GUEST_…` in linux/virtio_net.h: CSUM, TSO4, TSO6, ECN, UFO, USO4 and USO6.
const RECEIVE_OFFLOADS: [usize; 7] = [1, 7, 8, 9, 10, 54, 55];

/// Succeeds if the host gives a card no receive offload. Otherwise it says why the card is better off without XDP.
pub(super) fn has_no_offload_to_lose(index: u32) -> Result<(), String> {
    // Unlike /sys/class/net, this is the same from every network namespace. It has a digit for each bit.
    let read = |device| fs::read(format!("/sys/bus/virtio/devices/{device}/features")).ok();
    match link::device_name(index).ok().flatten().and_then(read) {
        Some(bits) if RECEIVE_OFFLOADS.iter().all(|bit| bits.get(*bit) == Some(&b'0')) => Ok(()),
        Some(_) => Err("it would turn off the card's receive offloads".into()),
        None => Err("it may turn off the card's receive offloads, which /sys/bus/virtio does not show".into()),
    }
}

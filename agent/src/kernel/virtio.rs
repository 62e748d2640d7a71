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
    let features = link::device_name(index).ok().flatten().and_then(read);
    check_features(features.as_deref())
}

/// Succeeds if a device's `features` file could be read, and shows no receive offload.
fn check_features(features: Option<&[u8]>) -> Result<(), String> {
    match features {
        Some(bits) if RECEIVE_OFFLOADS.iter().all(|bit| bits.get(*bit) == Some(&b'0')) => Ok(()),
        Some(_) => Err("it would turn off the card's receive offloads".into()),
        None => Err("it may turn off the card's receive offloads, which /sys/bus/virtio does not show".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_receive_offload_keeps_xdp_off_and_no_other_feature_does() {
        for bit in 0..64 {
            let mut features = [b'0'; 64];
            features[bit] = b'1';
            assert_eq!(
                check_features(Some(features.as_slice())).is_err(),
                matches!(bit, 1 | 7..=10 | 54 | 55),
                "{bit}"
            );
        }
    }

    #[test]
    fn unknown_features_keep_xdp_off() {
        assert!(check_features(None).is_err());
        assert!(check_features(Some([b'0'; 32].as_slice())).is_err());
    }
}

//! The keys of longest-prefix-match tries.

use aya::maps::lpm_trie::Key;
use ipnet::IpNet;
use nodepulse_common::{
    layout::{IpVersion, Source},
    route::Peer,
};

use super::plain::Plain;

/// A key in a trie. Unlike aya's, it can be compared and hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TrieKey<T> {
    /// How many leading bits of `data` must match.
    prefix_len: u32,
    data: T,
}

impl<T: bytemuck::Pod> TrieKey<T> {
    pub fn from_aya(key: &Key<Plain<T>>) -> Self {
        let Plain(data) = key.data();
        Self { prefix_len: key.prefix_len(), data }
    }

    pub fn to_aya(self) -> Key<Plain<T>> {
        Key::new(self.prefix_len, Plain(self.data))
    }
}

/// The key for a range of source addresses.
pub(super) fn source_key(range: IpNet) -> TrieKey<Source> {
    TrieKey {
        prefix_len: Source::FAMILY_BITS + u32::from(range.prefix_len()),
        data: Source::new(IpVersion::of(range.addr()), range.network().into()),
    }
}

/// The key for a range of destinations, in one view of the routes.
pub(super) fn peer_key(view: u32, range: IpNet) -> TrieKey<Peer> {
    TrieKey {
        prefix_len: Peer::VIEW_BITS + u32::from(range.prefix_len()),
        data: Peer { view, address: range.network().into() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(range: &str) -> TrieKey<Source> {
        source_key(range.parse().unwrap())
    }

    #[test]
    fn a_key_covers_the_family_and_the_prefix_but_no_host_bits() {
        assert_eq!(key("10.1.2.3/8"), key("10.0.0.0/8"));
        assert_eq!(key("10.0.0.0/8").prefix_len, 32 + 8);
        assert_ne!(key("0.0.0.0/0"), key("::/0"));
    }

    #[test]
    fn a_key_comes_back_from_aya_unchanged() {
        assert_eq!(TrieKey::from_aya(&key("fd00::/64").to_aya()), key("fd00::/64"));
    }
}

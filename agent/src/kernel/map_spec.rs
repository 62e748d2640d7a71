//! Pinned maps, and the list of the responder's.

use std::path::{Path, PathBuf};

use anyhow::Context;
use aya::maps::{Map, MapData, MapError, MapInfo};
use nodepulse_common::{
    layout::{Answer, CheckStats, Control, Destination, Flow, Handback, Lease, NodeMemo, Port, Secret, Source, Tuple},
    prober::Prober,
    slot::Slot,
};

use super::pins::map_path;

/// A pinned map's name and shape.
#[derive(Clone, Copy)]
pub(super) struct MapSpec {
    pub name: &'static str,
    /// Every layout version uses the same map.
    pub shared: bool,
    /// The map was added to its layout version later. The first release lacks it, and works whatever it holds.
    pub added: bool,
    key_size: usize,
    value_size: usize,
}

impl MapSpec {
    const fn of<K, V>(name: &'static str) -> Self {
        Self { name, shared: false, added: false, key_size: size_of::<K>(), value_size: size_of::<V>() }
    }

    pub const fn added<K, V>(name: &'static str) -> Self {
        Self { added: true, ..Self::of::<K, V>(name) }
    }

    pub const PORTS: Self = Self::of::<u32, u64>("np_ports");
    pub const ANSWERS: Self = Self::of::<Port, Answer>("np_answers");
    pub const DESTINATIONS: Self = Self::of::<Destination, u8>("np_destinations");
    pub const SOURCES: Self = Self::of::<(u32, Source), u8>("np_sources");
    pub const LEASE: Self = Self::of::<u32, Lease>("np_lease");
    pub const COOKIES: Self = Self::of::<u32, u32>("np_cookies");
    pub const HANDOFFS: Self = Self::of::<(), ()>("np_handoffs");
    pub const PROBED: Self = Self::of::<Port, CheckStats>("np_probed");
    pub const COUNTERS: Self = Self::of::<u32, u64>("np_counters");
    pub const SHORT_LEASE: Self = Self::added::<u32, u64>("np_short_lease");
    pub const HANDBACK: Self = Self::added::<u32, Handback>("np_handback");
    pub const PROXY_HEADERS: Self = Self::added::<Port, u64>("np_proxy_headers");
    pub const NODE: Self = Self::added::<u32, NodeMemo>("np_node");
    pub const CONFIRMED: Self = Self::added::<Destination, u8>("np_confirmed");
    pub const CONTROL: Self = Self::added::<u32, Control>("np_control");
    pub const LIVEZ: Self = Self::added::<Port, Answer>("np_livez");
    pub const CHECKS: Self = Self::added::<Port, CheckStats>("np_checks");
    pub const PROBERS: Self = Self::added::<Destination, Prober>("np_probers");
    pub const WATCH_UNTIL: Self = Self::added::<u32, u64>("np_watch_until");
    pub const ENTRANCES: Self = Self::added::<Destination, u64>("np_entrances");
    pub const SLOTS: Self = Self { shared: true, added: true, ..Self::of::<u32, Slot>("np_slots") };
    pub const SECRET: Self = Self { shared: true, ..Self::of::<u32, Secret>("np_secret") };
    pub const FLOWS: Self = Self { shared: true, ..Self::of::<Tuple, Flow>("np_flows") };

    pub const ALL: [Self; 23] = [
        Self::PORTS,
        Self::ANSWERS,
        Self::DESTINATIONS,
        Self::SOURCES,
        Self::LEASE,
        Self::COOKIES,
        Self::HANDOFFS,
        Self::PROBED,
        Self::COUNTERS,
        Self::SHORT_LEASE,
        Self::HANDBACK,
        Self::PROXY_HEADERS,
        Self::NODE,
        Self::CONFIRMED,
        Self::CONTROL,
        Self::LIVEZ,
        Self::CHECKS,
        Self::PROBERS,
        Self::WATCH_UNTIL,
        Self::ENTRANCES,
        Self::SLOTS,
        Self::SECRET,
        Self::FLOWS,
    ];

    /// Where the map is pinned, in the pin directory `root`.
    pub fn path(self, root: &Path) -> PathBuf {
        map_path(root, self.name, self.shared)
    }

    /// Whether a map of this name and shape is pinned. aya would reuse one of any shape.
    pub fn is_pinned(self, root: &Path) -> bool {
        let shape = |info: MapInfo| (info.key_size() as usize, info.value_size() as usize);
        MapInfo::from_pin(self.path(root)).map(shape).ok() == Some((self.key_size, self.value_size))
    }

    pub fn open<T: TryFrom<Map, Error = MapError>>(self, root: &Path) -> anyhow::Result<T> {
        let path = self.path(root);
        let map = MapData::from_pin(&path).and_then(Map::from_map_data).and_then(T::try_from);
        map.with_context(|| format!("cannot open {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_map_has_a_name_of_its_own_that_cleanup_takes_for_ours() {
        let names: std::collections::HashSet<_> = MapSpec::ALL.iter().map(|spec| spec.name).collect();
        assert_eq!(names.len(), MapSpec::ALL.len());
        assert!(names.iter().all(|name| name.starts_with("np_")), "{names:?}");
    }
}

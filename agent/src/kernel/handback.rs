//! The maps by which single ports go back to the service proxy, and by which an agent informs the next one.
//!
//! The first release of layout version 1 has none of them. It can run between two agents that do, and leaves them out of
//! date.

use std::{path::Path, time::Duration};

use aya::maps::{Array, HashMap, MapData};
use nodepulse_common::layout::{Handback, NodeMemo, Port};

use super::{
    clock::{deadline_at, from_stored, since_boot, to_stored},
    destinations::{DestinationMap, Destinations},
    map_spec::MapSpec,
    plain::Plain,
};
use crate::model::{Inheritance, NodeFacts, StoredNodePort};

pub(super) struct HandbackMaps {
    /// Each port's [`PortState`].
    bits: Array<MapData, Plain<Handback>>,
    /// When the short lease ends, in nanoseconds since boot.
    short_lease: Array<MapData, u64>,
    /// When each port last saw a PROXY header.
    proxy_headers: HashMap<MapData, Plain<Port>, u64>,
    node: Array<MapData, Plain<NodeMemo>>,
    /// The endpoints of each port that the service proxy is known to have rules for.
    pub confirmed: DestinationMap,
}

/// Until when a port takes new connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PortState {
    LongLease,
    ShortLease,
    /// It takes none, and finishes those under way.
    Closing,
}

impl PortState {
    /// The state of the port that has this `bit` in the bitmaps' words.
    fn read(words: Handback, bit: u64) -> Self {
        if words.closing & bit != 0 {
            Self::Closing
        } else if words.short_lease & bit != 0 {
            Self::ShortLease
        } else {
            Self::LongLease
        }
    }

    /// The bitmaps' words, with the port that has this `bit` put in this state.
    fn written_to(self, words: Handback, bit: u64) -> Handback {
        let with = |word: u64, on: bool| if on { word | bit } else { word & !bit };
        Handback {
            short_lease: with(words.short_lease, self == Self::ShortLease),
            closing: with(words.closing, self == Self::Closing),
        }
    }
}

impl HandbackMaps {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            bits: MapSpec::HANDBACK.open(root)?,
            short_lease: MapSpec::SHORT_LEASE.open(root)?,
            proxy_headers: MapSpec::PROXY_HEADERS.open(root)?,
            node: MapSpec::NODE.open(root)?,
            confirmed: MapSpec::CONFIRMED.open(root)?,
        })
    }

    /// Whether these maps were written together with the lease that ends at `deadline`.
    pub fn belong_to(&self, deadline: u64) -> bool {
        self.node.get(&0, 0).is_ok_and(|Plain(memo)| memo.lease_deadline == deadline)
    }

    pub fn port_state(&self, port: Port) -> PortState {
        let (index, bit) = port.bit();
        self.bits.get(&index, 0).map_or(PortState::LongLease, |Plain(words)| PortState::read(words, bit))
    }

    pub fn set_port_state(&mut self, port: Port, state: PortState) -> anyhow::Result<()> {
        let (index, bit) = port.bit();
        let Plain(old) = self.bits.get(&index, 0)?;
        let new = state.written_to(old, bit);
        if new != old {
            self.bits.set(index, Plain(new), 0)?;
        }
        Ok(())
    }

    /// Whether a port's new connections go to the service proxy, though the long lease may still run.
    pub fn is_handed_back(&self, port: Port) -> bool {
        let now = since_boot().as_nanos() as u64;
        match self.port_state(port) {
            PortState::LongLease => false,
            PortState::Closing => true,
            PortState::ShortLease => {
                let seen_at = self.proxy_headers.get(&Plain(port), 0).ok();
                self.short_lease.get(&0, 0).is_ok_and(|deadline| now >= deadline)
                    && !Handback::expects_proxy_header(seen_at, now)
            }
        }
    }

    pub fn end_short_lease_at(&mut self, ends_at: Duration) -> anyhow::Result<()> {
        Ok(self.short_lease.set(0, deadline_at(ends_at)?, 0)?)
    }

    pub fn forget_traffic(&mut self, port: Port) {
        // Most ports have never seen a PROXY header.
        let _ = self.proxy_headers.remove(&Plain(port));
    }

    /// Leaves the node's facts for the next agent, marked with the deadline of the lease that they go with.
    pub fn set_node(&mut self, facts: &NodeFacts, lease_deadline: u64) -> anyhow::Result<()> {
        let memo = NodeMemo {
            lease_deadline,
            proxy_heard_at: to_stored(facts.proxy_heard_at),
            updated_at: to_stored(facts.updated_at),
            proxy_healthy: facts.proxy_healthy.into(),
            leaving: facts.leaving.into(),
            drained: facts.drained.into(),
            ignored: facts.ignored.into(),
        };
        Ok(self.node.set(0, Plain(memo), 0)?)
    }

    /// What the last agent left, given the `ports` that it left answers for.
    pub fn inheritance(
        &self,
        ports: impl Iterator<Item = Port>,
        node_port: Option<StoredNodePort>,
    ) -> Option<Inheritance> {
        let Plain(memo) = self.node.get(&0, 0).ok()?;
        Some(Inheritance {
            node: NodeFacts {
                proxy_healthy: memo.proxy_healthy != 0,
                proxy_heard_at: from_stored(memo.proxy_heard_at),
                updated_at: from_stored(memo.updated_at),
                leaving: memo.leaving != 0,
                drained: memo.drained != 0,
                ignored: memo.ignored != 0,
            },
            confirmed: Destinations::read(&self.confirmed).by_port,
            handed_back: ports.filter(|port| self.is_handed_back(*port)).collect(),
            node_port,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_goes_from_any_state_to_any_other_and_its_neighbours_stay() {
        const BIT: u64 = 0b100;
        let states = [PortState::LongLease, PortState::ShortLease, PortState::Closing];
        let neighbours = Handback { short_lease: 0b01, closing: 0b10 };
        for from in states {
            for to in states {
                let words = to.written_to(from.written_to(neighbours, BIT), BIT);
                assert_eq!(PortState::read(words, BIT), to);
                assert_eq!(
                    Handback { short_lease: words.short_lease & !BIT, closing: words.closing & !BIT },
                    neighbours
                );
            }
        }
    }

    #[test]
    fn a_new_map_has_every_port_on_the_long_lease() {
        assert_eq!(PortState::read(Handback { short_lease: 0, closing: 0 }, 1), PortState::LongLease);
    }
}

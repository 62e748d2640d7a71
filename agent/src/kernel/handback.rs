//! The maps by which single ports go back to the service proxy, and by which an agent informs the next one.
//!
//! The first release of layout version 1 has none of them. It can run between two agents that do, and leaves them out of
//! date.

use std::{path::Path, time::Duration};

use aya::maps::{Array, HashMap, MapData};
use nodepulse_common::layout::{Handback, NodeMemo, Port};

use super::{
    clock::{from_stored, since_boot, to_stored},
    destinations::{DestinationMap, Destinations},
    maps::{Record, Spec},
};
use crate::model::{Inheritance, NodeFacts};

pub(super) struct HandbackMaps {
    bits: Array<MapData, Record<Handback>>,
    short_lease: Array<MapData, u64>,
    proxy_headers: HashMap<MapData, Record<Port>, u64>,
    node: Array<MapData, Record<NodeMemo>>,
    pub confirmed: DestinationMap,
}

/// Until when a port takes new connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    LongLease,
    ShortLease,
    /// It takes none, and finishes those under way.
    Closing,
}

impl HandbackMaps {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            bits: Spec::HANDBACK.open(root)?,
            short_lease: Spec::SHORT_LEASE.open(root)?,
            proxy_headers: Spec::PROXY_HEADERS.open(root)?,
            node: Spec::NODE.open(root)?,
            confirmed: Spec::CONFIRMED.open(root)?,
        })
    }

    /// Whether they were written together with the lease that ends at `deadline`.
    pub fn belong_to(&self, deadline: u64) -> bool {
        self.node.get(&0, 0).is_ok_and(|Record(memo)| memo.lease_deadline == deadline)
    }

    pub fn term(&self, port: Port) -> Term {
        let (index, bit) = port.bit();
        match self.bits.get(&index, 0) {
            Ok(Record(bits)) if bits.closing & bit != 0 => Term::Closing,
            Ok(Record(bits)) if bits.short_lease & bit != 0 => Term::ShortLease,
            _ => Term::LongLease,
        }
    }

    pub fn set_term(&mut self, port: Port, term: Term) -> anyhow::Result<()> {
        let (index, bit) = port.bit();
        let Record(old) = self.bits.get(&index, 0)?;
        let with = |word: u64, on| if on { word | bit } else { word & !bit };
        let new = Handback {
            short_lease: with(old.short_lease, term == Term::ShortLease),
            closing: with(old.closing, term == Term::Closing),
        };
        if new != old {
            self.bits.set(index, Record(new), 0)?;
        }
        Ok(())
    }

    /// Whether a port's new connections go to the service proxy, though the long lease may still run.
    pub fn is_handed_back(&self, port: Port) -> bool {
        let now = since_boot().as_nanos() as u64;
        match self.term(port) {
            Term::LongLease => false,
            Term::Closing => true,
            Term::ShortLease => {
                let seen_at = self.proxy_headers.get(&Record(port), 0).ok();
                self.short_lease.get(&0, 0).is_ok_and(|deadline| now >= deadline)
                    && !Handback::expects_proxy_header(seen_at, now)
            }
        }
    }

    pub fn set_short_lease(&mut self, length: Duration) -> anyhow::Result<()> {
        Ok(self.short_lease.set(0, u64::try_from((since_boot() + length).as_nanos())?, 0)?)
    }

    pub fn forget_probers(&mut self, port: Port) {
        // Most ports have never seen a PROXY header.
        let _ = self.proxy_headers.remove(&Record(port));
    }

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
        Ok(self.node.set(0, Record(memo), 0)?)
    }

    pub fn inheritance(&self, ports: impl Iterator<Item = Port>) -> Option<Inheritance> {
        let Record(memo) = self.node.get(&0, 0).ok()?;
        Some(Inheritance {
            node: NodeFacts {
                proxy_healthy: memo.proxy_healthy != 0,
                proxy_heard_at: from_stored(memo.proxy_heard_at),
                updated_at: from_stored(memo.updated_at),
                leaving: memo.leaving != 0,
                drained: memo.drained != 0,
                ignored: memo.ignored != 0,
            },
            confirmed: Destinations::read(&self.confirmed).0,
            handed_back: ports.filter(|port| self.is_handed_back(*port)).collect(),
        })
    }
}

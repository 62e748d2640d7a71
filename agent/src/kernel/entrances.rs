//! Having the TC program note new connections to some entrances, for as long as somebody waits for them to fall quiet.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::{Duration, Instant},
};

use aya::maps::{Array, HashMap, MapData};
use nodepulse_common::{entrance::ANY_ADDRESS, layout::Destination};

use super::{
    clock::{deadline_after, from_stored},
    map_spec::MapSpec,
    plain::Plain,
};
use crate::model::{Entrance, EntranceTraffic};

/// How long the program goes on watching for an agent that has gone.
const LEASE: Duration = Duration::from_secs(10);

pub(crate) struct EntranceWatch {
    until: Array<MapData, u64>,
    last_connections: HashMap<MapData, Plain<Destination>, u64>,
    /// The entrances in the map, and since when each has been watched without a break.
    watched: BTreeMap<Entrance, Instant>,
    renewed_at: Instant,
}

impl EntranceWatch {
    /// Ends any watch that an earlier agent has left.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut watch = Self {
            until: MapSpec::WATCH_UNTIL.open(root)?,
            last_connections: MapSpec::ENTRANCES.open(root)?,
            watched: BTreeMap::new(),
            renewed_at: Instant::now(),
        };
        watch.until.set(0, 0, 0)?;
        let left: Vec<_> = watch.last_connections.keys().flatten().collect();
        left.iter().try_for_each(|key| watch.last_connections.remove(key))?;
        Ok(watch)
    }

    /// Watches these entrances and no others, and gives the traffic of those that the map has room for.
    pub fn watch(&mut self, wanted: &BTreeSet<Entrance>) -> anyhow::Result<BTreeMap<Entrance, EntranceTraffic>> {
        for (entrance, _) in self.watched.extract_if(.., |entrance, _| !wanted.contains(entrance)) {
            self.last_connections.remove(&key(entrance))?;
        }
        self.until.set(0, if wanted.is_empty() { 0 } else { deadline_after(LEASE)? }, 0)?;
        let now = Instant::now();
        if self.renewed_at + LEASE / 2 < now {
            self.watched.values_mut().for_each(|since| *since = now);
        }
        self.renewed_at = now;

        for &entrance in wanted {
            if !self.watched.contains_key(&entrance) && self.last_connections.insert(key(entrance), 0, 0).is_ok() {
                self.watched.insert(entrance, Instant::now());
            }
        }
        let traffic = |(&entrance, &watched_since)| {
            let last_connection = from_stored(self.last_connections.get(&key(entrance), 0)?);
            Ok((entrance, EntranceTraffic { watched_since, last_connection }))
        };
        self.watched.iter().map(traffic).collect()
    }
}

fn key(Entrance { address, port }: Entrance) -> Plain<Destination> {
    Plain(Destination { address: address.map_or(ANY_ADDRESS, Into::into), port })
}

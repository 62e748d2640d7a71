//! The sources whose health checks the responder has answered.

use std::{net::IpAddr, path::Path, time::Duration};

use aya::maps::{HashMap, MapData};
use nodepulse_common::{
    layout::{Destination, Port},
    prober::{MAX_PROBERS, Prober},
};

use super::{clock::from_stored, map_spec::MapSpec, plain::Plain};
use crate::model::SeenProber;

pub(crate) struct ProberTable {
    map: HashMap<MapData, Plain<Destination>, Plain<Prober>>,
}

impl ProberTable {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self { map: MapSpec::PROBERS.open(root)? })
    }

    /// Every source of every port. One may come twice, since the listing starts again when its place is evicted.
    pub fn all(&self) -> impl Iterator<Item = SeenProber> {
        let records = self.map.iter().take(2 * MAX_PROBERS as usize).flatten();
        records.filter_map(|(Plain(Destination { address, port }), Plain(record))| {
            seen_prober(port, address.to_ip(port.version), &record)
        })
    }
}

/// A record, with its times on the agent's clock.
pub(crate) fn seen_prober(port: Port, source: IpAddr, record: &Prober) -> Option<SeenProber> {
    Some(SeenProber {
        port,
        source,
        first_at: from_stored(record.first_at)?,
        last_at: from_stored(record.last_at)?,
        interval: (record.interval != 0).then(|| Duration::from_nanos(record.interval)),
        failures: record.failures,
    })
}

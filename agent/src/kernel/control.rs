//! The record by which the agent steers the programs, and the map for the node-level port's second answer.
//!
//! The first release of layout version 1 has neither. It finds the answer to `/healthz` among those of the Services,
//! takes it for that of a Service that has gone, and removes it.

use std::path::Path;

use aya::maps::{Array, HashMap, MapData};
use nodepulse_common::layout::{Answer, Control, Port};

use super::{map_spec::MapSpec, plain::Plain};

pub(super) struct ControlMaps {
    control: Array<MapData, Plain<Control>>,
    pub livez: HashMap<MapData, Plain<Port>, Plain<Answer>>,
}

impl ControlMaps {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self { control: MapSpec::CONTROL.open(root)?, livez: MapSpec::LIVEZ.open(root)? })
    }

    /// The number of the node-level port, if there is one.
    pub fn node_port(&self) -> Option<u16> {
        let Plain(control) = self.control.get(&0, 0).ok()?;
        u16::try_from(control.node_port).ok().filter(|number| *number != 0)
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Control)) -> anyhow::Result<()> {
        let Plain(old) = self.control.get(&0, 0)?;
        let mut new = old;
        change(&mut new);
        if new != old {
            self.control.set(0, Plain(new), 0)?;
        }
        Ok(())
    }
}

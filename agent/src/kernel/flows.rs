//! The responder's tables of connections. The programs fill them, and the agent steps in on two occasions.

use std::path::Path;

use aya::maps::{Array, HashMap, MapData};
use nodepulse_common::{
    cookie,
    layout::{Flow, Stage, Tuple},
    slot::Slot,
};

use super::{map_spec::MapSpec, plain::Plain, since_boot};

pub(crate) struct Flows {
    slots: Array<MapData, Plain<Slot>>,
    flows: HashMap<MapData, Plain<Tuple>, Plain<Flow>>,
}

impl Flows {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        Ok(Self { slots: MapSpec::SLOTS.open(root)?, flows: MapSpec::FLOWS.open(root)? })
    }

    /// Copies the connections from their slots to the table of flows, which is the only one that the programs of
    /// release 0.1.0 read. After a rollback, a FIN that comes late or is sent again would otherwise get a reset.
    pub(super) fn copy_slots(&mut self) -> anyhow::Result<()> {
        let epoch = cookie::epoch(since_boot().as_nanos() as u64);
        for slot in self.slots.iter() {
            let Plain(slot) = slot?;
            if slot.tuple.port.number != 0 && slot.flow.is_valid_in(epoch) {
                self.flows.insert(Plain(slot.tuple), Plain(slot.flow), 0)?;
            }
        }
        Ok(())
    }

    /// Leaves a connection to its socket, though the responder has not seen its request's head end.
    pub fn stop_collecting(&mut self, tuple: Tuple, ours: u32) -> anyhow::Result<()> {
        let Plain(flow) = self.flows.get(&Plain(tuple), 0)?;
        if flow.ours == ours && flow.stage == Stage::COLLECTING {
            self.flows.insert(Plain(tuple), Plain(Flow { stage: Stage::HANDED_OFF, ..flow }), 0)?;
        }
        Ok(())
    }

    /// Takes a handoff back: when the peer sends its request's last piece again, the responder gives the plain answer.
    pub fn answer_in_kernel(&mut self, tuple: Tuple, ours: u32, is_head: bool, is_livez: bool) -> anyhow::Result<()> {
        let Plain(flow) = self.flows.get(&Plain(tuple), 0)?;
        if flow.ours == ours && flow.stage == Stage::HANDED_OFF {
            self.flows.insert(Plain(tuple), Plain(flow.answered(is_head, is_livez)), 0)?;
        }
        Ok(())
    }
}

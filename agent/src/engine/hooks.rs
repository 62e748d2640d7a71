//! Keeping the programs on the interfaces. A driver can take seconds over that, so the engine only hears how it went.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use tokio::time::timeout;
use tracing::warn;

use crate::{
    kernel::Attacher,
    model::{HookStatus, Input, Network},
    snapshot::{Snapshot, Snapshots},
    source::Inputs,
    telemetry::Telemetry,
};

/// How often the hooks are looked at, and an interface that could not be attached to is tried again.
const PERIOD: Duration = Duration::from_secs(2);

/// What decides which interfaces get the programs.
#[derive(PartialEq)]
struct Inventory {
    network: Arc<Network>,
    /// `None` while the Node has not been seen.
    node_addresses: Option<Vec<IpAddr>>,
}

impl Inventory {
    /// `None` unless the maps are complete and the lease runs, since our programs replace those of an earlier agent.
    fn of(Snapshot { state, .. }: &Snapshot) -> Option<Self> {
        if !state.datapath.is_publishing() {
            return None;
        }
        let network = state.addresses.network()?.clone();
        Some(Self { network, node_addresses: state.freshness.has_synced().then(|| state.node_addresses().to_vec()) })
    }
}

/// Attaches the responder to the interfaces that should have it, and puts back what somebody else removes.
pub async fn run(
    mut attacher: Attacher,
    mut snapshots: Snapshots,
    inputs: Inputs,
    telemetry: Telemetry,
) -> anyhow::Result<Infallible> {
    let mut reported = None;
    loop {
        let (_, inventory) = snapshots.wait_for_some(Inventory::of).await;
        let lost = attacher.forget_lost();
        if !lost.is_empty() {
            warn!(lost = lost.join("; "), "somebody else has taken a program off its hook; putting it back");
            telemetry.hook_repairs.inc_by(lost.len() as u64);
            let hooks = reported.insert(HookStatus { attachments: attacher.attachments(), obstacles: lost });
            inputs.send(Input::Hooks(hooks.clone())).await;
        }

        attacher.attach(&inventory.network, inventory.node_addresses.as_deref())?;
        let hooks = HookStatus {
            attachments: attacher.attachments(),
            obstacles: attacher.obstacles().unwrap_or_default().to_vec(),
        };
        if reported.as_ref() != Some(&hooks) {
            inputs.send(Input::Hooks(reported.insert(hooks).clone())).await;
        }
        let _ =
            timeout(PERIOD, snapshots.wait_for(|snapshot| Inventory::of(snapshot).as_ref() != Some(&inventory))).await;
    }
}

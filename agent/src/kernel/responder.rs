//! The responder as a whole: its programs and its maps.

use std::net::IpAddr;

use anyhow::Context;

use super::{Attacher, PinDir, Tables, hooks, pins, targets::Policy};
use crate::model::{Attachment, Network};

/// The loaded responder: what attaches its programs, and what writes its maps.
pub struct Responder {
    pub(crate) attacher: Attacher,
    pub tables: Tables,
}

impl Responder {
    /// Loads the programs. Nothing that is running is touched yet, so a failure here costs no health check.
    pub fn load(pins: PinDir, policy: Policy) -> anyhow::Result<Self> {
        let root = pins.root().to_owned();
        Ok(Self { attacher: Attacher::load(pins, policy)?, tables: Tables::open(&root)? })
    }

    pub fn attachments(&self) -> Vec<Attachment> {
        self.attacher.attachments()
    }

    /// What keeps the programs off some interfaces. `None` before the first attempt.
    pub fn obstacles(&self) -> Option<&[String]> {
        self.attacher.obstacles()
    }

    /// Brings the attachments in line with the node's interfaces. `node_addresses` is `None` while the Node has not
    /// been seen.
    pub fn attach(&mut self, network: &Network, node_addresses: Option<&[IpAddr]>) -> anyhow::Result<()> {
        self.attacher.forget_lost();
        self.attacher.attach(network, node_addresses)
    }
}

/// Detaches every program and unpins every map, of any layout version. Gives the number of hooks freed.
pub fn cleanup(pins: PinDir) -> anyhow::Result<usize> {
    let pinned = pins::pinned_hooks(pins.root());
    if let Ok(mut tables) = Tables::open(pins.root()) {
        tables.wind_down()?;
        std::thread::sleep(tables.maps().lease_left());
    }
    for hook in &pinned {
        hooks::detach(&pins, *hook)?;
    }
    pins.remove().context("cannot unpin the maps")?;
    Ok(pinned.len())
}

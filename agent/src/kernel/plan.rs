//! Which interfaces get which programs.

use std::net::IpAddr;

use super::virtio;
use crate::model::{Link, LinkKind, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Datapath {
    /// TC, with native XDP in front where that costs other traffic nothing
    Auto,
    /// TC, with native XDP in front on every interface
    Xdp,
    /// TC alone
    Tc,
    /// No kernel programs: hyper answers everything (standalone mode only)
    Userspace,
}

/// An interface that gets the TC program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub index: u32,
    pub name: String,
    /// Whether it gets the XDP program too, or why not.
    pub xdp: Result<(), String>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub datapath: Datapath,
    /// Empty for the uplinks.
    pub interfaces: Vec<String>,
}

impl Policy {
    /// The interfaces to attach to, and what stands in the way of others.
    pub fn targets(&self, network: &Network, node_addresses: &[IpAddr]) -> (Vec<Target>, Vec<String>) {
        let chosen = |link: &&Link| match self.interfaces.as_slice() {
            [] => link.is_uplink(node_addresses),
            names => link.ethernet && names.contains(&link.name),
        };
        let target = |link: &Link| Target { index: link.index, name: link.name.clone(), xdp: self.xdp(link, network) };
        let targets: Vec<_> = network.links.iter().filter(chosen).map(target).collect();

        let unmet = self.interfaces.iter().filter(|name| !targets.iter().any(|target| target.name == **name));
        let mut obstacles: Vec<_> =
            unmet.map(|name| format!("there is no Ethernet interface named {name:?}")).collect();
        if self.interfaces.is_empty() && targets.is_empty() {
            obstacles.push("found no Ethernet uplink: name one with --interface".into());
        }
        (targets, obstacles)
    }

    fn xdp(&self, link: &Link, network: &Network) -> Result<(), String> {
        match self.datapath {
            Datapath::Xdp => Ok(()),
            Datapath::Tc | Datapath::Userspace => Err("turned off by --datapath".into()),
            Datapath::Auto => match (link.kind, network.xdp_rival()) {
                (LinkKind::Virtual, _) => Err("on a virtual link its replies can vanish without an error".into()),
                _ if !link.virtio => Err("only virtio_net is known to take it without harm".into()),
                (_, Some(rival)) => Err(format!("{rival} may want the hook")),
                (_, None) => virtio::has_no_offload_to_lose(link.index),
            },
        }
    }
}

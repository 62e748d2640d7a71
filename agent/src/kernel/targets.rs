//! Which interfaces get which programs.

use std::net::IpAddr;

use super::virtio;
use crate::model::{Link, LinkKind, Network};

/// Where health checks are answered: the value of `--datapath`.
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

/// The operator's choice of programs and interfaces.
#[derive(Clone, Debug)]
pub struct Policy {
    pub datapath: Datapath,
    /// The names of the interfaces to attach to. With none, the uplinks are chosen.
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

    /// Succeeds if an interface gets the XDP program. Otherwise it says why not.
    fn xdp(&self, link: &Link, network: &Network) -> Result<(), String> {
        match self.datapath {
            Datapath::Xdp => Ok(()),
            Datapath::Tc | Datapath::Userspace => Err("turned off by --datapath".into()),
            Datapath::Auto => xdp_is_harmless(link, network),
        }
    }
}

/// Succeeds if XDP on an interface costs other traffic nothing. Otherwise it says what it might cost.
fn xdp_is_harmless(link: &Link, network: &Network) -> Result<(), String> {
    if link.kind == LinkKind::Virtual {
        return Err("on a virtual link its replies can vanish without an error".into());
    }
    if !link.virtio {
        return Err("only virtio_net is known to take it without harm".into());
    }
    if let Some(cni) = network.xdp_capable_cni() {
        return Err(format!("{cni} may want the hook"));
    }
    virtio::has_no_offload_to_lose(link.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(name: &str, kind: LinkKind) -> Link {
        Link {
            index: 2,
            name: name.into(),
            kind,
            ethernet: true,
            enslaved: false,
            virtio: false,
            addresses: Vec::new(),
        }
    }

    fn choose(datapath: Datapath, interfaces: &[&str], links: &[Link]) -> (Vec<Target>, Vec<String>) {
        let policy = Policy { datapath, interfaces: interfaces.iter().map(|name| name.to_string()).collect() };
        policy.targets(&Network { links: links.to_vec(), local_routes: Vec::new() }, &[])
    }

    fn names(targets: &[Target]) -> Vec<&str> {
        targets.iter().map(|target| target.name.as_str()).collect()
    }

    #[test]
    fn without_names_the_uplinks_are_chosen() {
        let links = [link("eth0", LinkKind::Nic), link("veth1", LinkKind::Virtual), link("br0", LinkKind::Other)];
        let (targets, obstacles) = choose(Datapath::Tc, &[], &links);
        assert_eq!(names(&targets), ["eth0"]);
        assert!(obstacles.is_empty());

        let (targets, obstacles) = choose(Datapath::Tc, &[], &links[1..]);
        assert!(targets.is_empty());
        assert_eq!(obstacles, ["found no Ethernet uplink: name one with --interface"]);
    }

    #[test]
    fn named_interfaces_replace_the_uplinks_and_must_be_ethernet() {
        let tunnel = Link { ethernet: false, ..link("wg0", LinkKind::Other) };
        let links = [link("eth0", LinkKind::Nic), link("br0", LinkKind::Other), tunnel];
        let (targets, obstacles) = choose(Datapath::Tc, &["br0", "wg0"], &links);
        assert_eq!(names(&targets), ["br0"]);
        assert_eq!(obstacles, ["there is no Ethernet interface named \"wg0\""]);
    }

    #[test]
    fn xdp_is_left_off_where_it_may_do_harm_unless_it_is_asked_for() {
        let virtio = Link { virtio: true, ..link("eth0", LinkKind::Nic) };
        for (links, reason) in [
            (vec![link("eth0", LinkKind::Virtual)], "on a virtual link"),
            (vec![link("eth0", LinkKind::Nic)], "only virtio_net"),
            (vec![virtio, link("cilium_host", LinkKind::Virtual)], "Cilium may want the hook"),
        ] {
            let xdp = |datapath| choose(datapath, &["eth0"], &links).0.remove(0).xdp;
            assert!(xdp(Datapath::Auto).unwrap_err().starts_with(reason), "{reason}");
            assert_eq!(xdp(Datapath::Xdp), Ok(()));
            assert_eq!(xdp(Datapath::Tc).unwrap_err(), "turned off by --datapath");
        }
    }
}

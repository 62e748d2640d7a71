//! The agent's own Node, and the other Nodes that a drain depends on.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use super::{State, Touched};
use crate::model::Node;

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    own: Option<Node>,
    peers: Arc<HashMap<Box<str>, Peer>>,
}

/// Another node, whose Node is being watched.
#[derive(Clone, PartialEq)]
pub(crate) enum Peer {
    /// Its Node as it was last seen.
    Seen(Node),
    /// No Node has had this name since the watch began.
    Absent,
}

impl Nodes {
    /// The agent's Node as it was last seen. It stays when the object is deleted, since traffic still arrives.
    pub fn own(&self) -> Option<&Node> {
        self.own.as_ref()
    }

    /// `None` unless the Node of this name is being watched, and the watch has reported.
    pub fn peer(&self, name: &str) -> Option<&Peer> {
        self.peers.get(name)
    }

    /// `node` is `None` if there is no such object.
    pub(super) fn apply_own(&mut self, node: Option<Node>) -> Touched {
        let node = node.or_else(|| self.own().map(Node::deleted));
        let changed = node != self.own;
        self.own = node;
        Touched::every_health_port().only_if(changed)
    }

    /// `node` is `None` if there is no such object.
    pub(super) fn apply_peer(&mut self, name: Box<str>, node: Option<Node>) -> Touched {
        let peer = match (node, self.peer(&name)) {
            (Some(node), _) => Peer::Seen(node),
            (None, Some(Peer::Seen(last))) => Peer::Seen(last.deleted()),
            (None, Some(Peer::Absent) | None) => Peer::Absent,
        };
        if self.peer(&name) == Some(&peer) {
            return Touched::nothing();
        }
        Arc::make_mut(&mut self.peers).insert(name, peer);
        Touched::every_health_port()
    }

    pub(super) fn forget_peer(&mut self, name: &str) -> Touched {
        Arc::make_mut(&mut self.peers).remove(name);
        Touched::every_health_port()
    }
}

impl State {
    /// The addresses in the status of the agent's Node.
    pub fn node_addresses(&self) -> &[IpAddr] {
        self.nodes.own().map_or(&[], |node| &node.addresses)
    }

    /// Whether the Node's `ignore` annotation has ended the agent's part. Standalone there is nobody to hand it to.
    pub(crate) fn is_ignored(&self) -> bool {
        let annotated = match self.takeover.inherited() {
            Some(inherited) => inherited.node().ignored,
            None => self.nodes.own().is_some_and(|node| node.options.ignore),
        };
        annotated && self.settings.is_beside_proxy()
    }
}

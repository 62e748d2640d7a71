//! The lab's layout. No namespace has a route out of it.
//!
//! ```text
//!  lb  198.18.0.1 (the API server)
//!   └─ nodeN 198.18.N.1 ─── eth0 198.18.N.2  node N
//!            fd18:N::1           fd18:N::2    └─ podM ─── eth0 198.19.N.M  pod M
//! ```

use std::{
    cell::{Cell, OnceCell},
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::resource::{Resource, getrlimit, setrlimit},
};
use serde_json::Value;

use crate::{
    Host,
    cgroup::Cgroup,
    host::{FILES, fresh_path},
};

/// The name of every lab node that is not renamed. Nodes that share it see the same endpoints, and can be compared.
pub const NODE_NAME: &str = "worker-1";

/// A load balancer's host, to which nodes are joined.
pub struct Lab {
    /// The load balancer's host, which also runs the control plane.
    pub lb: Host,
    /// How many nodes have been made.
    nodes: Cell<u8>,
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    /// Gives the calling thread, and those that it starts, a `/run` and a BPF file system of their own.
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNS).expect("the lab needs root: use `cargo xtask test`");
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
            .expect("private mounts");
        for (kind, path) in [("tmpfs", FILES), ("bpf", "/sys/fs/bpf")] {
            mount(Some(kind), path, Some(kind), MsFlags::empty(), None::<&str>)
                .unwrap_or_else(|error| panic!("{path}: {error}"));
        }
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit on descriptors");
        setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raising the limit on descriptors");

        let lb = Host::new();
        lb.sh("ip address add 198.18.0.1/32 dev lo");
        // No client may take a number that a server of the lab is about to listen on.
        lb.sysctl("ipv4/ip_local_port_range", "33000 60999");
        Self { lb, nodes: Cell::new(0) }
    }

    /// A node, joined to the load balancer by a veth.
    pub fn node(&self) -> Node {
        let node = self.unplugged_node();
        node.plug();
        node
    }

    /// A node without any link.
    pub fn unplugged_node(&self) -> Node {
        let index = self.nodes.get() + 1;
        self.nodes.set(index);
        Node {
            host: Host::new(),
            lb: self.lb.clone(),
            name: NODE_NAME.into(),
            index,
            pin_dir: format!("/sys/fs/bpf/node{index}").into(),
            manifests: fresh_path("manifests.json"),
            pods: Cell::new(0),
            cgroup: OnceCell::new(),
        }
    }

    /// A client on the far side of the load balancer's host, which routes for it.
    pub fn remote(&self) -> Host {
        let remote = Host::new();
        self.lb.sysctl("ipv4/ip_forward", "1");
        self.lb.sh(&format!("ip link add remote up type veth peer name eth0 netns {}", remote.path()));
        self.lb.sh("ip address add 198.18.100.1/24 dev remote");
        for command in
            ["address add 198.18.100.2/24 dev eth0", "link set eth0 up", "route add default via 198.18.100.1"]
        {
            remote.sh(&format!("ip {command}"));
        }
        remote
    }

    /// Writes a file that lasts as long as the lab.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        write_file(name, contents)
    }

    /// Writes a program that can be run at once.
    ///
    /// Another process makes the file. A child that any test starts while this one has it open would inherit the
    /// descriptor, and the kernel runs no file that is open for writing.
    #[doc(hidden)]
    pub fn program(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder("bin").join(name);
        self.lb.sh(&format!("install {} {}", write_file(name, contents).display(), path.display()));
        path
    }

    /// Makes a folder that lasts as long as the lab.
    pub fn folder(&self, name: &str) -> PathBuf {
        let path = fresh_path(name);
        fs::create_dir(&path).expect("making a folder");
        path
    }
}

pub(crate) fn write_file(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = fresh_path(name);
    fs::write(&path, contents).expect("writing a file");
    path
}

/// A node's network and files. Its Node object is made by [`crate::objects::node`].
pub struct Node {
    pub host: Host,
    /// The load balancer's host.
    pub lb: Host,
    pub name: String,
    /// The `N` in its addresses, from 1.
    pub index: u8,
    pub pin_dir: PathBuf,
    /// The file that [`Node::set_manifests`] writes.
    pub manifests: PathBuf,
    /// How many pods have been made.
    pods: Cell<u8>,
    cgroup: OnceCell<Arc<Cgroup>>,
}

/// A pod's network. Its Pod object is made by [`crate::objects::pod_object`].
pub struct Pod {
    pub host: Host,
    pub v4: IpAddr,
    pub v6: IpAddr,
}

impl Node {
    /// Makes the link to the load balancer.
    pub fn plug(&self) {
        let far = self.far_end();
        self.lb.sh(&format!("ip link add {far} type veth peer name eth0 netns {}", self.host.path()));
        // What XDP sends back over a veth is lost unless the far end polls, which GRO makes it do.
        self.lb.sh(&format!("ethtool -K {far} gro on"));
        self.configure(&far, "eth0");
    }

    /// Gives the two ends of a link their addresses, and brings them up.
    pub fn configure(&self, far: &str, near: &str) {
        let index = self.index;
        for (host, link, last) in [(&self.lb, far, 1), (&self.host, near, 2)] {
            host.sh(&format!("ip address replace 198.18.{index}.{last}/24 dev {link}"));
            host.sh(&format!("ip address replace fd18:{index}::{last}/64 dev {link} nodad"));
            host.sh(&format!("ip link set {link} up"));
        }
        self.host.sh(&format!("ip route replace default via 198.18.{index}.1"));
        self.host.sh(&format!("ip route replace default via fd18:{index}::1"));
    }

    /// The name of this node's link at the load balancer.
    pub fn far_end(&self) -> String {
        format!("node{}", self.index)
    }

    pub fn v4(&self, port: u16) -> SocketAddr {
        ([198, 18, self.index, 2], port).into()
    }

    pub fn v6(&self, port: u16) -> SocketAddr {
        format!("[fd18:{}::2]:{port}", self.index).parse().expect("an address")
    }

    /// The load balancer's address on this node's link.
    pub fn lb_v4(&self, port: u16) -> SocketAddr {
        ([198, 18, self.index, 1], port).into()
    }

    /// Replaces the node's manifests in one step.
    pub fn set_manifests(&self, objects: &[Value]) {
        let list = serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        fs::rename(write_file("staged.json", list.to_string()), &self.manifests).expect("replacing the manifests");
    }

    /// The cgroup that the programs in this node's pods run in.
    pub fn cgroup(&self) -> &Path {
        self.pods_cgroup().path()
    }

    fn pods_cgroup(&self) -> &Arc<Cgroup> {
        self.cgroup.get_or_init(|| Cgroup::new().into())
    }

    /// A pod's network, routed through this node.
    pub fn pod(&self) -> Pod {
        let index = self.index;
        let number = self.pods.get() + 1;
        self.pods.set(number);
        let v4 = format!("198.19.{index}.{number}");
        let v6 = format!("fd19:{index}::{number}");
        let mut pod = Host::new();
        let link = format!("pod{number}");
        if number == 1 {
            self.host.sysctl("ipv4/ip_forward", "1");
            self.host.sysctl("ipv6/conf/all/forwarding", "1");
            self.lb.sh(&format!("ip route add 198.19.{index}.0/24 via 198.18.{index}.2"));
            self.lb.sh(&format!("ip route add fd19:{index}::/64 via fd18:{index}::2"));
        }
        self.host.sh(&format!("ip link add {link} up type veth peer name eth0 netns {}", pod.path()));
        self.host.sh(&format!("ip address add fe80::1/64 dev {link} nodad"));
        pod.sh("ip link set eth0 up");
        for (address, gateway) in [(&v4, format!("198.18.{index}.2 onlink")), (&v6, "fe80::1".into())] {
            pod.sh(&format!("ip address add {address} dev eth0"));
            pod.sh(&format!("ip route add default dev eth0 via {gateway}"));
            self.host.sh(&format!("ip route add {address} dev {link}"));
        }
        pod.cgroup = Some(self.pods_cgroup().clone());
        Pod { host: pod, v4: v4.parse().expect("an address"), v6: v6.parse().expect("an address") }
    }
}

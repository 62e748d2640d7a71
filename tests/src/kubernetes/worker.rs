//! A node that runs pods.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use nix::{
    sys::{
        resource::{Resource, getrlimit},
        signal::{Signal, kill},
    },
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{eventually_slowly, hierarchies::Hierarchies, image};
use crate::{Cluster, KubeProxy, Lab, Node, Process, run, tool};

/// Where Debian's `containernetworking-plugins` are.
const CNI_PLUGINS: &str = "/usr/lib/cni";

pub struct Worker {
    /// The node's kube-proxy, or `None` while that is stopped.
    pub proxy: Option<KubeProxy>,
    /// The parent of the node's first process. Its log has containerd's and kubelet's.
    machine: Process,
    /// Dropped after `machine`, since only empty cgroups can be removed.
    hierarchies: Hierarchies,
    folder: PathBuf,
    node: Node,
}

impl Worker {
    /// Starts containerd and kubelet on a new node, and does not wait for them.
    pub(super) fn boot(lab: &Lab, api: &Cluster) -> Self {
        for program in ["containerd", "runc", "kubelet", &format!("{CNI_PLUGINS}/ptp")] {
            tool(program);
        }
        let mut node = lab.node();
        node.name = format!("worker-{}", node.index);
        let folder = lab.folder(&node.name);
        let hierarchies = Hierarchies::new();
        let pod_range = format!("198.19.{}.0/24", node.index);
        lab.lb.sh(&format!("ip route add {pod_range} via {}", node.v4(0).ip()));
        node.host.sysctl("ipv4/ip_forward", "1");
        node.host.sysctl("ipv4/ip_local_port_range", "33000 60999");

        fs::create_dir(folder.join("cni")).expect("a folder");
        for (file, contents) in [
            ("node.sh", include_str!("node.sh").into()),
            ("hierarchies", hierarchies.table()),
            ("containerd.toml", containerd_config(&folder)),
            ("cni/lab.conflist", cni_config(&pod_range).to_string()),
            ("kubelet.json", kubelet_config(&folder).to_string()),
            ("kubeconfig", fs::read_to_string(&api.kubeconfig).expect("the kubeconfig")),
            ("resolv.conf", "nameserver 198.18.0.1\n".into()),
        ] {
            fs::write(folder.join(file), contents).expect("writing a file");
        }
        let mut script = node.host.command(tool("sh"));
        script.arg(folder.join("node.sh")).arg("join_cgroups").arg(&folder).arg(&node.name);
        script.env("NODE_IP", node.v4(0).ip().to_string()).env("NO_PROXY", "*");
        let machine = node.host.spawn(&node.name, &mut script);
        Self { proxy: None, machine, hierarchies, folder, node }
    }

    /// Starts kube-proxy with its defaults, and waits until it answers.
    pub fn start_proxy(&mut self, api: &Cluster) {
        self.proxy = None;
        self.proxy = Some(KubeProxy::start(&self.node, api, "iptables", ""));
    }

    /// Loads an image archive.
    pub fn import(&mut self, archive: &Path) {
        eventually_slowly("containerd listens", true, || {
            assert_eq!(self.machine.exited(), None, "{} has ended", self.node.name);
            self.folder.join("containerd.sock").exists()
        });
        // kubelet has it unpacked on first use, in the node's own mount namespace.
        run(self.ctr().args(["images", "import", "--no-unpack"]).arg(archive));
    }

    /// Gives an image a second name.
    pub fn tag(&self, image: &str, name: &str) {
        run(self.ctr().args(["images", "tag", image, name]));
    }

    fn ctr(&self) -> Command {
        let mut ctr = self.host.command(tool("ctr"));
        ctr.args(["--namespace=k8s.io", "--address"]).arg(self.folder.join("containerd.sock"));
        ctr
    }

    /// Where the lab finds a file of the node's, such as `/sys/fs/bpf/nodepulse`.
    pub fn file(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.machine.pid()).into()
    }

    /// The node's processes whose command line starts with these words.
    pub fn processes(&self, command: &[&str]) -> Vec<Pid> {
        let start = command.join("\0") + "\0";
        let matches =
            |pid: &i32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(start.as_bytes()));
        self.hierarchies.processes().into_iter().filter(matches).map(Pid::from_raw).collect()
    }

    /// The agent's process, if one runs here.
    pub fn agent(&self) -> Option<Pid> {
        self.processes(&[image::AGENT_PROGRAM, "run"]).pop()
    }

    /// Signals the agent, once one runs here, and gives its id.
    pub fn signal_agent(&self, signal: Signal) -> Pid {
        let mut signalled = None;
        eventually_slowly("an agent runs", true, || {
            signalled = self.agent().filter(|pid| kill(*pid, signal).is_ok());
            signalled.is_some()
        });
        signalled.expect("the agent")
    }
}

impl Deref for Worker {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

fn containerd_config(folder: &Path) -> String {
    let at = folder.display();
    let sandbox = image::LAB;
    format!(
        r#"version = 2
# Some of these would load kernel modules, or write to the machine's /opt.
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs",
]
grpc.address = "{at}/containerd.sock"
debug.level = "warn"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "{CNI_PLUGINS}"
cni.conf_dir = "{at}/cni"
"#
    )
}

fn cni_config(pod_range: &str) -> Value {
    let addresses = json!({ "type": "host-local", "subnet": pod_range, "routes": [{ "dst": "0.0.0.0/0" }] });
    json!({ "cniVersion": "1.0.0", "name": "lab", "plugins": [{ "type": "ptp", "ipam": addresses }] })
}

fn kubelet_config(folder: &Path) -> Value {
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit on descriptors");
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}/containerd.sock", folder.display()),
        // Only the lab's own namespaces can reach it.
        "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        "resolvConf": folder.join("resolv.conf"), "volumePluginDir": folder.join("volume-plugins"),
        "cgroupDriver": "cgroupfs", "oomScoreAdj": 0, "maxOpenFiles": descriptors, "failSwapOn": false,
        // How full the machine is must evict no pod and remove no image.
        "imageGCHighThresholdPercent": 100, "evictionHard": { "memory.available": "0%" },
        "localStorageCapacityIsolation": false,
    })
}

//! A node's own cgroup in every hierarchy that the machine has, since kubelet and runc write to all of them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::cgroup::Cgroup;

/// The controllers that kubelet uses for every pod.
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

pub(super) struct Hierarchies(Vec<Hierarchy>);

struct Hierarchy {
    mount_point: PathBuf,
    /// Its controllers, such as `cpu,cpuacct` or `name=systemd`. Empty for version 2.
    controllers: String,
    cgroup: Cgroup,
}

impl Hierarchies {
    pub fn new() -> Self {
        let [memberships, mounts] = ["cgroup", "mountinfo"]
            .map(|file| fs::read_to_string(format!("/proc/thread-self/{file}")).expect("reading /proc"));
        let hierarchy = |membership: &str| {
            let (_id, rest) = membership.split_once(':')?;
            let (controllers, own) = rest.split_once(':')?;
            let (root, mount_point) = find_mount(&mounts, controllers)?;
            let own = mount_point.join(Path::new(own).strip_prefix(root).ok()?);
            let is_only_hierarchy = controllers.is_empty() && mount_point == Path::new("/sys/fs/cgroup");
            let parent = if is_only_hierarchy { with_controllers(&own) } else { &own };
            let cgroup = Cgroup::below(parent);
            if controllers.split(',').any(|name| name == "cpuset") {
                // In version 1 these start empty, and no process can join until they are set.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    let inherited = fs::read(parent.join(file)).expect("reading a cpuset");
                    fs::write(cgroup.path().join(file), inherited).expect("writing a cpuset");
                }
            }
            Some(Hierarchy { mount_point, controllers: controllers.into(), cgroup })
        };
        Self(memberships.lines().filter_map(hierarchy).collect())
    }

    /// A line for each hierarchy, as `node.sh` reads them: the node's cgroup, the mount point, and the controllers.
    pub fn table(&self) -> String {
        let line = |Hierarchy { mount_point, controllers, cgroup }: &Hierarchy| {
            format!("{} {} {controllers}\n", cgroup.path().display(), mount_point.display())
        };
        self.0.iter().map(line).collect()
    }

    /// The ids of all the node's processes, those of its pods included.
    pub fn processes(&self) -> Vec<i32> {
        self.0.first().expect("the lab needs cgroups").cgroup.processes()
    }
}

impl Drop for Hierarchies {
    fn drop(&mut self) {
        for hierarchy in &self.0 {
            hierarchy.cgroup.remove_once_empty();
        }
    }
}

/// Which cgroup of a hierarchy is mounted, and where.
fn find_mount<'a>(mountinfo: &'a str, controllers: &str) -> Option<(&'a str, PathBuf)> {
    mountinfo.lines().find_map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        let [_id, _parent, _device, root, mount_point, .., kind, _source, options] = fields[..] else { return None };
        let has = |controller| options.split(',').any(|option| option == controller);
        let matches = match kind {
            "cgroup2" => controllers.is_empty(),
            "cgroup" => controllers.split(',').all(has),
            _ => false,
        };
        (matches && mount_point.starts_with("/sys/fs/cgroup")).then(|| (root, mount_point.into()))
    })
}

/// The nearest cgroup, from our own upwards, whose children get [`CONTROLLERS`]. In version 2 a cgroup that holds
/// processes hands down none, unless it is the machine's root.
fn with_controllers(own: &Path) -> &Path {
    let hands_down = |cgroup: &&Path| {
        let enabled = fs::read_to_string(cgroup.join("cgroup.subtree_control")).unwrap_or_default();
        CONTROLLERS.iter().all(|needed| enabled.split_whitespace().any(|name| name == *needed))
    };
    own.ancestors().find(hands_down).unwrap_or_else(|| {
        panic!(
            "kubelet needs {CONTROLLERS:?} in the cgroup.subtree_control of a cgroup above {}. \
             .github/workflows/ci.yaml shows how to enable them in a container",
            own.display()
        )
    })
}

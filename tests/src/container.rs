//! The image under podman, run as kubelet would run it from a pod's spec.

use std::{fs, path::PathBuf, process::Command};

use nix::sys::resource::{Resource, getrlimit};
use serde_json::{Value, json};

use crate::{Artefact, Cluster, Host, Lab, Node, Process, host::fresh_path, tool};

/// podman on one node, with an image store of the lab's own.
#[derive(Clone)]
pub struct Podman {
    store: PathBuf,
    host: Host,
}

pub struct Container {
    pub process: Process,
    name: String,
    podman: Podman,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

impl Podman {
    pub fn new(lab: &Lab, node: &Node) -> Self {
        let podman = Self { store: lab.folder("podman"), host: node.host.clone() };
        crate::run(podman.command().args(["load", "--quiet", "--input"]).arg(Artefact::Image.path()));
        podman
    }

    fn command(&self) -> Command {
        let mut podman = self.host.command(tool("podman"));
        for (flag, folder) in
            [("--root", "root"), ("--runroot", "run"), ("--tmpdir", "tmp"), ("--network-config-dir", "net")]
        {
            podman.arg(flag).arg(self.store.join(folder));
        }
        podman.args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--runtime=runc", "--events-backend=none"]);
        podman
    }

    /// The image's size in bytes, unpacked.
    pub fn image_size(&self) -> u64 {
        let images = crate::run(self.command().args(["images", "--format=json"]));
        serde_json::from_str::<Value>(&images).expect("JSON")[0]["Size"].as_u64().expect("a size")
    }

    /// Starts the first of a stored workload's `containers` or `initContainers`.
    pub fn start(&self, node: &Node, cluster: &Cluster, workload: &Value, list: &str) -> Container {
        let pod = &workload["spec"]["template"]["spec"];
        let spec = &pod[list][0];
        let name = fresh_path("container").file_name().expect("a name").display().to_string();
        let security = &spec["securityContext"];
        let mut podman = self.command();
        // Its cgroup goes below our own, and it ends by itself if the lab is killed.
        podman.args(["run", "--rm", "--name", &name, "--cgroups=no-conmon", "--cgroup-parent=.", "--timeout=900"]);
        podman.args(["--pull=never", "--network=host", "--no-hosts", "--dns=198.18.0.1", "--http-proxy=false"]);
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE).expect("a limit");
        podman.args([format!("--ulimit=nofile={descriptors}:{descriptors}"), "--ulimit=nproc=1024:1024".into()]);

        podman.arg(format!("--user={}", security["runAsUser"]));
        for (is_asked_for, flags) in [
            (security["privileged"] == true, "--privileged"),
            (security["readOnlyRootFilesystem"] == true, "--read-only --read-only-tmpfs=false"),
            (security["allowPrivilegeEscalation"] == false, "--security-opt=no-new-privileges"),
            (security["seccompProfile"].is_null(), "--security-opt=seccomp=unconfined"),
        ] {
            if is_asked_for {
                podman.args(flags.split(' '));
            }
        }
        for change in ["drop", "add"] {
            podman.args(items(&security["capabilities"][change]).map(|name| format!("--cap-{change}={}", text(name))));
        }

        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).expect("the volume");
            let access = if mount["readOnly"] == true { "ro" } else { "rw" };
            podman.arg(format!(
                "--volume={}:{}:{access}",
                text(&volume["hostPath"]["path"]),
                text(&mount["mountPath"])
            ));
        }
        if pod["automountServiceAccountToken"] != false {
            let secrets = account(cluster, text(&workload["metadata"]["namespace"]), text(&pod["serviceAccountName"]));
            podman.arg(format!("--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro", secrets.display()));
        }

        let value = |variable: &Value| match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            None => text(&variable["value"]).into(),
            Some("spec.nodeName") => node.name.clone(),
            Some("status.hostIP") => node.v4(0).ip().to_string(),
            Some(other) => panic!("the lab has no {other}"),
        };
        let variables: Vec<_> =
            items(&spec["env"]).map(|variable| (text(&variable["name"]), value(variable))).collect();
        podman.args(variables.iter().map(|(name, value)| format!("--env={name}={value}"))).arg(text(&spec["image"]));
        let expand = |argument: &Value| {
            variables
                .iter()
                .fold(text(argument).to_owned(), |done, (name, value)| done.replace(&format!("$({name})"), value))
        };
        podman.args(items(&spec["args"]).map(expand));
        Container { process: self.host.spawn("container", &mut podman), name, podman: self.clone() }
    }
}

/// A folder with the files that kubelet gives a pod for its ServiceAccount.
fn account(cluster: &Cluster, namespace: &str, name: &str) -> PathBuf {
    let request = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {} });
    let granted =
        cluster.must("POST", &format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"), &request);
    let folder = fresh_path("account");
    let certificate = fs::read_to_string(&cluster.certificate).expect("the certificate");
    fs::create_dir(&folder).expect("a folder");
    for (file, contents) in
        [("token", text(&granted["status"]["token"])), ("namespace", namespace), ("ca.crt", &certificate)]
    {
        fs::write(folder.join(file), contents).expect("writing a file");
    }
    folder
}

impl Container {
    /// The output of a command in the container, as `kubectl exec` would give.
    #[track_caller]
    pub fn exec(&self, line: &str) -> String {
        crate::run(self.podman.command().args(["exec", &self.name]).args(line.split(' ')))
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(mut self) {
        crate::run(self.podman.command().args(["stop", "--time=60", &self.name]));
        assert!(self.process.wait().success(), "it did not end by itself");
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.podman.command().args(["rm", "--force", "--time=0", &self.name]).output();
    }
}

//! A real control plane: etcd and kube-apiserver, on the load balancer's host.

use std::{
    env,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    Artefact, Host, Lab, Node, Process, checkout, eventually,
    lab::write_file,
    objects::{self, Edit},
    run, tool,
};

const SERVER: &str = "https://198.18.0.1:6443";
const TOKENS: &str = "admin,admin,1,system:masters\nagent,nodepulse,2\n";

pub struct Cluster {
    host: Host,
    api_server: Process,
    api_command: String,
    _etcd: Process,
    client: kube::Client,
    runtime: Runtime,
    /// The kubeconfig of an administrator.
    pub kubeconfig: PathBuf,
    /// A kubeconfig with the permissions of [`Cluster::agent_role`] alone.
    agent_kubeconfig: PathBuf,
    /// The API server's certificate, which is its own authority.
    pub certificate: PathBuf,
}

impl Cluster {
    /// A cluster that knows this node.
    pub fn start(lab: &Lab, node: &Node) -> Self {
        Self::start_with(lab, node, "")
    }

    /// A cluster that knows this node, with more flags for its API server.
    pub fn start_with(lab: &Lab, node: &Node, flags: &str) -> Self {
        // No controller manager makes the ServiceAccounts that this plugin asks for.
        let cluster = Self::start_empty(lab, &format!("--disable-admission-plugins ServiceAccount {flags}"));
        cluster.apply(&[Self::agent_role(), Self::agent_binding(), objects::node(node)]);
        cluster.await_agent_may_list("", "services", true);
        cluster
    }

    /// A cluster with no node and no role of ours.
    pub(crate) fn start_empty(lab: &Lab, flags: &str) -> Self {
        let host = lab.lb.clone();
        let folder = lab.folder("cluster");
        let at = folder.display();
        let tokens = write_file("tokens.csv", TOKENS);
        // An API server cannot ask Debian's etcd how far it has got. Unless it is told often, its caches lag after a
        // restart, and its clients' watches stall for minutes.
        let etcd = host.start(&format!(
            "etcd --data-dir {at}/etcd --unsafe-no-fsync --log-level error \
             --experimental-watch-progress-notify-interval 1s"
        ));
        host.sh(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=lab \
             -addext subjectAltName=IP:198.18.0.1,IP:198.18.128.1,DNS:api.lab.test,DNS:api.example.com \
             -addext basicConstraints=CA:FALSE \
             -keyout {at}/key.pem -out {at}/certificate.pem"
        ));
        let api_command = format!(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 198.18.0.1 \
             --tls-cert-file {at}/certificate.pem --tls-private-key-file {at}/key.pem --token-auth-file {} \
             --service-account-key-file {at}/key.pem --service-account-signing-key-file {at}/key.pem \
             --service-account-issuer {SERVER} --authorization-mode RBAC --allow-privileged \
             --service-cluster-ip-range 198.18.128.0/17,fd18:ffff::/112 --service-node-port-range 20000-32767 \
             --enable-priority-and-fairness=false {flags}",
            tokens.display()
        );
        let certificate = folder.join("certificate.pem");
        let kubeconfig = write_kubeconfig("admin", &certificate);
        let agent_kubeconfig = write_kubeconfig("agent", &certificate);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(&kubeconfig).expect("the kubeconfig");
            let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            let mut config = config.expect("the kubeconfig");
            config.default_retry = false;
            config.proxy_url = None;
            kube::Client::try_from(config).expect("a client")
        });
        let api_server = host.start(&api_command);
        let cluster = Self {
            host,
            api_server,
            api_command,
            _etcd: etcd,
            client,
            runtime,
            kubeconfig,
            agent_kubeconfig,
            certificate,
        };
        cluster.await_api();
        cluster
    }

    /// The ClusterRole that the lab's agents have.
    pub fn agent_role() -> Value {
        let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({ "apiGroups": [group], "resources": resources, "verbs": verbs });
        let rules = [
            rule("", &["services", "nodes"], &["list", "watch"]),
            rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"]),
            rule("", &["events"], &["create"]),
            rule("", &["pods"], &["list", "watch"]),
            rule("gateway.networking.k8s.io", &["httproutes", "grpcroutes", "referencegrants"], &["list", "watch"]),
            rule("apiextensions.k8s.io", &["customresourcedefinitions"], &["get"]),
        ];
        json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": "lab-agent" }, "rules": rules })
    }

    pub fn agent_binding() -> Value {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": { "name": "lab-agent" },
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "lab-agent" },
            "subjects": [{ "apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "nodepulse" }],
        })
    }

    /// Waits until the lab's agents may list a resource, or may not. A stored role takes a moment to come into force.
    #[doc(hidden)]
    #[track_caller]
    pub fn await_agent_may_list(&self, group: &str, resource: &str, allowed: bool) {
        let attributes = json!({ "verb": "list", "group": group, "resource": resource });
        let review = json!({ "spec": { "user": "nodepulse", "resourceAttributes": attributes } });
        eventually(&format!("the agent may list {resource}"), json!(allowed), || {
            self.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"].take()
        });
    }

    /// The flag that makes an agent watch this cluster.
    pub fn agent_flag(&self) -> String {
        format!("--kubeconfig {}", self.agent_kubeconfig.display())
    }

    /// Runs a line of shell in the checkout, as an administrator of the cluster.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        let mut shell = self.host.command(tool("sh"));
        shell.env("KUBECONFIG", &self.kubeconfig).env("HOME", crate::host::FILES).env("NO_PROXY", "*");
        // kubectl finds the plugin among the artefacts.
        shell.env("PATH", format!("{}:{}", Artefact::folder().display(), env::var("PATH").unwrap_or_default()));
        run(shell.current_dir(checkout()).args(["-c", line]))
    }

    pub fn kill_api(&mut self) {
        self.api_server.kill();
    }

    pub fn restart_api(&mut self) {
        self.api_server.kill();
        self.api_server = self.host.start(&self.api_command);
        self.await_api();
    }

    fn await_api(&self) {
        for path in ["/readyz", "/api/v1/namespaces/default/services/kubernetes"] {
            eventually("the API server is ready", Ok(()), || self.request("GET", path, &Value::Null).map(drop));
        }
    }

    /// Creates or updates each object, in order. A `status` is applied too.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        for object in objects {
            let path = path(object);
            self.must(
                "PATCH",
                &format!("{path}?fieldManager=lab&force=true"),
                &object.clone().with("status", Value::Null),
            );
            if let Some(status) = object.get("status") {
                self.must("PATCH", &format!("{path}/status"), &json!({ "status": status }));
            }
        }
    }

    /// Creates many objects, several at a time.
    pub fn create_all(&self, objects: &[Value]) {
        let create = async |object: &Value| {
            let path = path(object);
            let collection = path.rsplit_once('/').map_or("", |(collection, _)| collection);
            self.send("POST", collection, object).await.unwrap_or_else(|error| panic!("{path}: {error}"));
        };
        self.host.run(|| self.runtime.block_on(stream::iter(objects).for_each_concurrent(8, create)));
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.must("DELETE", &format!("{}?gracePeriodSeconds=0", path(object)), &Value::Null);
    }

    /// The stored form of an object.
    #[track_caller]
    pub fn fetch(&self, object: &Value) -> Value {
        self.must("GET", &path(object), &Value::Null)
    }

    /// The requests that the API server has finished, of those whose series in its metrics have all of these labels.
    #[doc(hidden)]
    pub fn served(&self, labels: &[&str]) -> u32 {
        let metrics = self.request("GET", "/metrics", &Value::Null).expect("the API server's metrics");
        let series = metrics.lines().filter(|line| line.starts_with("apiserver_request_total"));
        let matching = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        matching.map(|line| line.rsplit(' ').next().and_then(|count| count.parse::<u32>().ok()).expect("a count")).sum()
    }

    /// An administrator's request that must succeed, and the JSON of its response.
    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let text = self.request(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"));
        serde_json::from_str(&text).expect("JSON from the API server")
    }

    /// An administrator's request, and the body of its response or the error.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        self.host.run(|| self.runtime.block_on(self.send(method, path, body)))
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        let content_type = match method {
            "PATCH" if path.ends_with("/status") => "application/merge-patch+json",
            "PATCH" => "application/apply-patch+yaml",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            hyper::Request::builder().method(method).uri(path).header("content-type", content_type).body(body);
        self.client.request_text(request.expect("a request")).await.map_err(|error| error.to_string())
    }
}

/// An object's path in the API.
fn path(object: &Value) -> String {
    let text = |value: &Value| value.as_str().map(String::from);
    let version = text(&object["apiVersion"]).expect("apiVersion");
    let kind = text(&object["kind"]).expect("kind");
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace =
        text(&object["metadata"]["namespace"]).map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    format!(
        "/{root}/{version}{namespace}/{}s/{}",
        kind.to_lowercase(),
        text(&object["metadata"]["name"]).expect("a name")
    )
}

fn write_kubeconfig(token: &str, certificate: &Path) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{ "name": "lab", "cluster": { "server": SERVER, "certificate-authority": certificate } }],
        "users": [{ "name": "lab", "user": { "token": token } }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
    });
    write_file("kubeconfig", config.to_string())
}

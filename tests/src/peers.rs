//! Other people's programs: kube-proxy, and load balancers.

use std::{
    collections::HashMap,
    fs,
    ops::{Deref, DerefMut},
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use crate::{Cluster, Host, Node, Process, eventually, host::fresh_path, lab::write_file, tool};

pub struct KubeProxy {
    process: Process,
    /// While this file exists, kube-proxy's `iptables-restore` fails.
    fault: PathBuf,
}

impl KubeProxy {
    /// Flags that make kube-proxy sync at once and often, so that tests need not wait for it.
    pub const EAGER: &str = "--iptables-min-sync-period 0s --iptables-sync-period 2s";

    /// Starts kube-proxy in `iptables` or `nftables` mode, and waits until it answers.
    pub fn start(node: &Node, cluster: &Cluster, mode: &str, flags: &str) -> Self {
        let shims = fresh_path("shims");
        let fault = fresh_path("fault");
        fs::create_dir(&shims).expect("a folder");
        for name in ["iptables-restore", "ip6tables-restore"] {
            let shim = write_file(
                name,
                format!("#!/bin/sh\n[ ! -e {} ] && exec {} \"$@\"\n", fault.display(), tool(name).display()),
            );
            fs::set_permissions(&shim, fs::Permissions::from_mode(0o755)).expect("making the shim runnable");
            symlink(shim, shims.join(name)).expect("placing the shim");
        }
        let mut command = node.host.command(tool("kube-proxy"));
        command
            .args(["--proxy-mode", mode, "--hostname-override", &node.name, "--kubeconfig"])
            .arg(&cluster.kubeconfig)
            // These settings are the machine's, not the namespace's, so they stay as they are.
            .args(["--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0"])
            .args(["--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0"])
            .args(flags.split_whitespace())
            .env("PATH", format!("{}:{}", shims.display(), std::env::var("PATH").unwrap_or_default()));
        let proxy = Self { process: node.host.spawn("kube-proxy", &mut command), fault };
        eventually("kube-proxy answers", Some(200), || Self::livez(node));
        proxy
    }

    /// The status of kube-proxy's own `/livez` on a node, if it answers.
    pub fn livez(node: &Node) -> Option<u16> {
        node.host.get(([127, 0, 0, 1], 10256).into(), "/livez").ok().map(|reply| reply.status)
    }

    /// Makes kube-proxy's rule writes fail, or work again. It turns unhealthy after twice its sync period.
    pub fn break_rules(&self, broken: bool) {
        if broken { fs::write(&self.fault, "") } else { fs::remove_file(&self.fault) }.expect("switching the fault");
    }
}

impl Deref for KubeProxy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for KubeProxy {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// One nginx process, with these directives in its `http` block.
pub fn nginx(host: &Host, http: &str) -> Process {
    let folder = fresh_path("nginx");
    fs::create_dir(&folder).expect("a folder");
    let at = folder.display();
    let paths: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {at}/{kind};\n"))
        .concat();
    let config = format!(
        "daemon off; master_process off; user root; pid {at}/pid; error_log stderr;\n\
         events {{ worker_connections 4096; }}\nhttp {{ access_log off;\n{paths}{http}\n}}\n"
    );
    let mut process = host.start(&format!("nginx -e stderr -c {}", write_file("nginx.conf", config).display()));
    // nginx writes its pid file once it listens.
    eventually("nginx starts", true, || {
        assert_eq!(process.exited(), None, "nginx has exited");
        folder.join("pid").exists()
    });
    process
}

/// The directives that give an nginx server a new certificate, for a name that nothing has.
pub fn tls_directives(host: &Host) -> String {
    let key = fresh_path("key.pem");
    let certificate = fresh_path("certificate.pem");
    let key = key.display();
    let certificate = certificate.display();
    host.sh(&format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=nobody -keyout {key} -out {certificate}"));
    format!("ssl_certificate {certificate}; ssl_certificate_key {key};")
}

pub fn haproxy(host: &Host, config: &str) -> Process {
    host.start(&format!("haproxy -db -f {}", write_file("haproxy.cfg", config).display()))
}

/// The section of a configuration that [`servers_up`] needs.
pub(crate) const HAPROXY_STATS: &str = "listen stats\n mode http\n bind 127.0.0.1:8404\n stats enable\n stats uri /\n";

/// The servers that the HAProxy on a host sends requests to, by backend.
pub(crate) fn servers_up(host: &Host) -> HashMap<String, Vec<String>> {
    let mut servers = HashMap::<_, Vec<_>>::new();
    let Ok(reply) = host.get(([127, 0, 0, 1], 8404).into(), "/;csv") else { return servers };
    let status = reply.body.split(',').position(|title| title == "status").expect("HAProxy's statistics");
    let rows = reply.body.lines().map(|line| line.split(',').collect::<Vec<_>>());
    for row in rows.filter(|row| row.len() > status && !row[1].ends_with("END") && row[status].starts_with("UP")) {
        servers.entry(row[0].into()).or_default().push(row[1].into());
    }
    servers
}

/// keepalived, with its checkers alone.
pub fn keepalived(host: &Host, config: &str) -> Process {
    let config = write_file("keepalived.conf", config);
    let pid = fresh_path("keepalived");
    let pid = pid.display();
    host.start(&format!(
        "keepalived --dont-fork --log-console --log-detail --check -f {} -p {pid}.pid -c {pid}.checker",
        config.display()
    ))
}

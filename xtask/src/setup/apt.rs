//! Packages of Debian and Ubuntu.

use std::{process::Stdio, sync::Once};

use anyhow::ensure;

use crate::shell::{self, has, step};

/// Packages that start a service when they are installed, each with its service. The lab starts its own servers.
const SERVICES: &[(&str, &str)] = &[
    ("containerd", "containerd"),
    ("etcd-server", "etcd"),
    ("nginx-light", "nginx"),
    ("nghttp2-proxy", "nghttpx"),
    ("haproxy", "haproxy"),
    ("keepalived", "keepalived"),
    ("prometheus", "prometheus"),
];

fn update() -> anyhow::Result<()> {
    static UPDATED: Once = Once::new();
    ensure!(has("apt-get"), "this machine has no apt");
    let mut update = shell::root_command(&[])?;
    // One unreachable repository fails this, though the others' lists are good.
    UPDATED.call_once(|| drop(update.args(["apt-get", "update", "-qq"]).status()));
    Ok(())
}

pub fn install(packages: &[&str]) -> anyhow::Result<()> {
    step(&format!("Installing with apt: {}", packages.join(" ")));
    update()?;
    let mut apt = shell::root_command(&[("DEBIAN_FRONTEND", "noninteractive".into())])?;
    shell::run(apt.args(["apt-get", "install", "-y", "--no-install-recommends"]).args(packages))?;
    for (_, service) in SERVICES.iter().filter(|(package, _)| packages.contains(package)) {
        step(&format!("Turning off the {service} service, which the lab does not use"));
        // Without systemd this fails, and nothing was started either.
        let _ =
            shell::root_command(&[])?.args(["systemctl", "disable", "--now", service]).stderr(Stdio::null()).status();
    }
    Ok(())
}

/// The address of the machine's repository that has this label, if it has one.
pub fn mirror(label: &str) -> anyhow::Result<Option<String>> {
    update()?;
    let arguments = ["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")];
    Ok(shell::output(shell::command("apt-get").args(arguments))?.lines().next().map(Into::into))
}

//! Packages of Debian and Ubuntu.

use std::{path::Path, process::Stdio, sync::Once};

use anyhow::ensure;

use crate::shell::{self, has, step};

/// Packages that start a service when they are installed, each with its service. The lab starts its own servers.
const SERVICES: &[(&str, &str)] = &[
    ("containerd", "containerd"),
    ("etcd-server", "etcd"),
    ("nginx-light", "nginx"),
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

/// The names of the packages that match a regular expression.
pub fn search(pattern: &str) -> anyhow::Result<Vec<String>> {
    update()?;
    let found = shell::output(shell::command("apt-cache").args(["search", "--names-only", pattern]))?;
    Ok(found.lines().filter_map(|line| line.split(' ').next()).map(Into::into).collect())
}

/// Fetches a package's file into a directory, without installing it.
pub fn download(package: &str, directory: &Path) -> anyhow::Result<()> {
    shell::run(shell::command("apt-get").args(["download", package]).current_dir(directory))
}

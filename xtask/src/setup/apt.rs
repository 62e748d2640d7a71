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

/// An upgrade of one of the user's packages would restart its service.
const INSTALL: [&str; 4] = ["install", "-y", "--no-install-recommends", "--no-upgrade"];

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
    refuse_to_remove_services(packages)?;
    let new_services = new_services(packages, is_service);
    let mut apt = shell::root_command(&[("DEBIAN_FRONTEND", "noninteractive".into())])?;
    shell::run(apt.arg("apt-get").args(INSTALL).args(packages))?;
    for service in new_services {
        step(&format!("Turning off the {service} service, which the lab does not use"));
        // Without systemd this fails, and nothing was started either.
        let _ =
            shell::root_command(&[])?.args(["systemctl", "disable", "--now", service]).stderr(Stdio::null()).status();
    }
    Ok(())
}

/// apt removes what conflicts with a new package, such as a backport of one of its parts.
fn refuse_to_remove_services(packages: &[&str]) -> anyhow::Result<()> {
    let plan = shell::output(shell::command("apt-get").args(INSTALL).arg("--simulate").args(packages))?;
    for package in plan.lines().filter_map(|line| line.strip_prefix("Remv ")?.split(' ').next()) {
        let files = shell::output(shell::command("dpkg-query").args(["--listfiles", package]))?;
        ensure!(!files.lines().any(|file| file.ends_with(".service")), "apt would remove {package} and its service");
        step(&format!("apt removes {package}, which conflicts with these"));
    }
    Ok(())
}

/// The services that these packages bring, and that the user does not have from any source.
fn new_services(packages: &[&str], exists: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let brought = SERVICES.iter().filter(|(package, _)| packages.contains(package));
    brought.map(|(_, service)| *service).filter(|service| !exists(service)).collect()
}

fn is_service(name: &str) -> bool {
    shell::command("systemctl").args(["cat", name]).output().is_ok_and(|output| output.status.success())
}

/// The address of the machine's repository that has this label, if it has one.
pub fn mirror(label: &str) -> anyhow::Result<Option<String>> {
    update()?;
    let arguments = ["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")];
    Ok(shell::output(shell::command("apt-get").args(arguments))?.lines().next().map(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_that_the_user_had_is_not_turned_off() {
        assert_eq!(new_services(&["prometheus", "haproxy", "git"], |service| service == "prometheus"), ["haproxy"]);
    }
}

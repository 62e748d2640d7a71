//! The agent that runs beside `check`, as it does after `kubectl exec`.

use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Context;

use super::{Finding, Level};
use crate::cli::admin_client::Admin;

const OWN_PROCESS: &str = "/proc/self";

/// Its flags come from `/proc`, and not from the admin port, at which any local user could listen.
pub(super) struct RunningAgent {
    process: PathBuf,
    flags: Vec<OsString>,
}

impl RunningAgent {
    /// Looks for this very program, run by the same user in the same namespaces.
    pub fn find() -> Option<Self> {
        let identity = |process: &Path| {
            let links: Option<Vec<_>> =
                ["exe", "ns/net", "ns/mnt"].iter().map(|link| fs::read_link(process.join(link)).ok()).collect();
            Some((links?, fs::metadata(process).ok()?.uid()))
        };
        let ours = identity(Path::new(OWN_PROCESS))?;
        let mut processes = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path());
        processes.find_map(|process| {
            let words = (identity(&process)? == ours).then(|| words(&process.join("cmdline")))?;
            (words.get(1)? == "run").then(|| Self { flags: words[2..].into(), process })
        })
    }

    pub fn has_our_settings(&self) -> bool {
        env::args_os().skip(2).eq(self.flags.iter().cloned())
            && variables(Path::new(OWN_PROCESS)) == variables(&self.process)
    }

    /// Unless `check` has been given settings of its own, starts it again with the agent's flags, variables and directory.
    pub fn lend_settings(&self) -> anyhow::Result<()> {
        let theirs = variables(&self.process);
        if env::args_os().count() > 2
            || !variables(Path::new(OWN_PROCESS)).is_subset(&theirs)
            || self.has_our_settings()
        {
            return Ok(());
        }
        let mut check = Command::new(env::current_exe()?);
        check.arg("check").args(&self.flags).envs(theirs).current_dir(self.process.join("cwd"));
        Err(check.exec()).context("cannot run again with the running agent's flags")
    }
}

/// Those of a process's variables that are settings of the agent.
fn variables(process: &Path) -> BTreeSet<(String, String)> {
    let setting = |variable: OsString| {
        let (name, value) = variable.to_str()?.split_once('=')?;
        (name.starts_with("NODEPULSE_") || matches!(name, "NODE_NAME" | "KUBECONFIG"))
            .then(|| (name.into(), value.into()))
    };
    words(&process.join("environ")).into_iter().filter_map(setting).collect()
}

/// The strings in a file of `/proc`, each of which ends with a zero.
fn words(file: &Path) -> Vec<OsString> {
    let bytes = fs::read(file).unwrap_or_default();
    bytes.split_inclusive(|byte| *byte == 0).map(|word| OsStr::from_bytes(&word[..word.len() - 1]).into()).collect()
}

pub(super) async fn readiness(admin: &Admin) -> Finding {
    let outcome = match admin.get("/readyz", Duration::from_secs(10)).await {
        Ok(response) if response.status() == 200 => Ok("ready, with the flags that are checked here".into()),
        Ok(response) => {
            let body = String::from_utf8_lossy(response.body());
            Err(body.lines().filter(|line| !line.starts_with("[+]")).rev().collect::<Vec<_>>().join(" "))
        }
        Err(error) => Err(format!("{error:#}")),
    };
    Finding::of("running agent", outcome, Level::Fail)
}

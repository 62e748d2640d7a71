//! The built agent, on a lab node.

use std::{
    net::SocketAddr,
    ops::{Deref, DerefMut},
    path::Path,
    process::{Command, Output},
};

use nodepulse::kernel::Maps;
use nodepulse_common::outcome::{Hook, Outcome};

use crate::{Artefact, Cluster, Host, Node, Process, Reply, eventually, run, tool};

/// The only capabilities that the agent gets in the lab, so that it never comes to need more unnoticed.
const CAPABILITIES: &str = "-all,+bpf,+perfmon,+net_admin";

/// A running agent, which is killed when this is dropped.
pub struct Agent {
    process: Process,
    host: Host,
    admin: SocketAddr,
}

impl Node {
    /// `program ARGUMENTS` on this node, with the node's name and pin directory in its environment.
    /// `capabilities`, as `setpriv` takes them, replace the agent's usual three.
    pub fn nodepulse_with(&self, program: &Path, capabilities: Option<&str>, arguments: &str) -> Command {
        let mut command = self.host.command(tool("setpriv"));
        command
            .args(["--bounding-set", capabilities.unwrap_or(CAPABILITIES)])
            .arg(program)
            .args(arguments.split_whitespace());
        command.env("NODE_NAME", &self.name).env("NODEPULSE_PIN_DIR", &self.pin_dir).env("RUST_BACKTRACE", "1");
        command
    }

    /// Runs a command of the CLI to its end.
    pub fn cli(&self, arguments: &str) -> Output {
        self.nodepulse_with(&Artefact::Agent.path(), None, arguments).output().expect("running nodepulse")
    }

    /// The output of a command of the CLI that must succeed.
    #[track_caller]
    pub fn cli_text(&self, arguments: &str) -> String {
        run(&mut self.nodepulse_with(&Artefact::Agent.path(), None, arguments))
    }

    /// The flag that makes an agent read [`Node::manifests`].
    pub fn manifests_flag(&self) -> String {
        format!("--manifests {}", self.manifests.display())
    }

    /// Starts an agent on the node's manifests, and waits until it is ready.
    pub fn agent(&self, flags: &str) -> Agent {
        self.start_agent(&format!("{} {flags}", self.manifests_flag())).ready()
    }

    /// Starts an agent on a cluster, and waits until it is ready.
    pub fn agent_in(&self, cluster: &Cluster, flags: &str) -> Agent {
        self.start_agent(&format!("{} {flags}", cluster.agent_flag())).ready()
    }

    /// Starts an agent, and does not wait for it.
    pub fn start_agent(&self, flags: &str) -> Agent {
        self.start_build(&Artefact::Agent.path(), None, flags)
    }

    /// Starts any build of the agent, and does not wait for it.
    pub fn start_build(&self, program: &Path, capabilities: Option<&str>, flags: &str) -> Agent {
        let mut command = self.nodepulse_with(program, capabilities, &format!("run {flags}"));
        if flags.contains("--enable-mirroring") || flags.contains("--enable-adaptive-weights") {
            // No program must ever be attached to the machine's own cgroup.
            command.env("NODEPULSE_CGROUP_ROOT", self.cgroup());
        }
        let admin =
            flags.split_whitespace().skip_while(|word| *word != "--admin-addr").nth(1).unwrap_or("127.0.0.1:10290");
        Agent {
            process: self.host.spawn("agent", &mut command),
            host: self.host.clone(),
            admin: admin.parse().expect("an address"),
        }
    }

    /// A counter of the kernel's, read from the pinned maps.
    pub fn count(&self, hook: Hook, outcome: Outcome) -> u64 {
        Maps::open(&self.pin_dir).expect("the pinned maps").count(hook, outcome)
    }
}

impl Agent {
    /// Waits until `/readyz` passes.
    #[track_caller]
    #[must_use]
    pub fn ready(mut self) -> Self {
        eventually("the agent is ready", "ok\n".into(), || {
            assert_eq!(self.process.exited(), None, "the agent has exited");
            self.readiness()
        });
        self
    }

    /// All that the agent has logged so far, with the lines that its `log` thread had yet to write.
    pub fn log(&self) -> String {
        let is_busy = |status: &str| ["State:\tR", "State:\tD"].iter().any(|state| status.contains(state));
        eventually("the log is written", false, || {
            self.process.threads().any(|status| status.starts_with("Name:\tlog\n") && is_busy(&status))
        });
        self.process.log()
    }

    /// The body of `/readyz`, or why there is none.
    pub fn readiness(&self) -> String {
        self.host.get(self.admin, "/readyz").map_or_else(|error| error.to_string(), |reply| reply.body)
    }

    /// Fetches a path of the admin API.
    #[track_caller]
    pub fn admin(&self, path: &str) -> Reply {
        self.host.get(self.admin, path).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// The sum of the series of `nodepulse_NAME` that have all of these labels, given as `name="value"`.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        self.find_metric(name, labels).unwrap_or_else(|| panic!("no series of {name} has {labels:?}"))
    }

    /// The sum of the series of `nodepulse_NAME` that have all of these labels, or `None` if there is no such series.
    pub fn find_metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let metrics = self.admin("/metrics").body;
        let series = metrics.lines().filter_map(|line| line.strip_prefix("nodepulse_")?.strip_prefix(name));
        let matching =
            series.filter(|rest| rest.starts_with(['{', ' ']) && labels.iter().all(|label| rest.contains(label)));
        matching.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
    }

    /// Waits for an agent that must refuse to run, and gives its log.
    #[track_caller]
    pub fn await_failure(mut self) -> String {
        assert!(!self.process.wait().success(), "the agent should have failed");
        self.log()
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

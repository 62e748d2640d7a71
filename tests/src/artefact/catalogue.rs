//! Which artefacts there are, and which tests use them. xtask includes this file too, to build no more than is needed.

/// A file that `cargo xtask` builds for the lab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artefact {
    /// The agent: a debug build, except in the benchmark.
    Agent,
    /// The program that runs in the lab's pods.
    Workload,
    /// The kubectl plugin.
    Plugin,
    /// The agent with the next version of the maps' layout.
    NextLayoutAgent,
    /// The agent of the last release.
    ReleasedAgent,
    /// The Helm chart of the last release.
    ReleasedChart,
    /// The agent as `cargo install --git` leaves it.
    InstalledAgent,
    /// The OCI image that is shipped.
    Image,
    /// A text file with the path of the tarball that is shipped.
    TarballPath,
}

/// How the names of the tests start that run the agent under real kubelets. They use [`Artefact::Image`], unless
/// `LAB_AGENT` names a binary to make an image of.
const KUBELET_TESTS: [&str; 4] =
    ["differential::no_more_requests_fail", "manual::every_recipe", "probes::the_agent_finds", "rollouts::"];

impl Artefact {
    /// Its path within the folder of artefacts.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Agent => "nodepulse",
            Self::Workload => "workload",
            Self::Plugin => "kubectl-nodepulse",
            Self::NextLayoutAgent => "nodepulse-next",
            Self::ReleasedAgent => "nodepulse-released",
            Self::ReleasedChart => "chart-released",
            Self::InstalledAgent => "installed/bin/nodepulse",
            Self::Image => "image.tar",
            Self::TarballPath => "tarball",
        }
    }

    /// Whether the test with this full name cannot run without the artefact.
    pub fn is_needed_by(self, test: &str) -> bool {
        let name_starts: &[&str] = match self {
            // Cargo compiles these along with the tests anyway.
            Self::Agent | Self::Workload => return true,
            Self::Plugin => &["adaptive::top_", "fleet::", "mirror::compare::the_plugin", "manual::every_recipe"],
            Self::NextLayoutAgent => &[
                "old_kernels::",
                "restarts::a_failed_upgrade",
                "restarts::a_restart_an_upgrade_and_a_rollback",
                "restarts::twenty_crashes",
            ],
            Self::ReleasedAgent => &[
                "fleet::releases_may_be_mixed",
                "node_port::standalone_crashes",
                "slots::a_connection_that_is_still_open",
                "upgrade::",
                "weights::what_haproxy_keeps",
            ],
            Self::ReleasedChart => &["deploy::a_release_of_the_released_chart"],
            Self::InstalledAgent => &["install::the_binary_from_cargo_install"],
            Self::Image => &["deploy::the_image_runs"],
            Self::TarballPath => &["deploy::the_tarballs_binary"],
        };
        name_starts.iter().any(|start| test.starts_with(start))
    }
}

/// Whether the test with this full name is one of [`KUBELET_TESTS`].
pub fn runs_kubelets(test: &str) -> bool {
    KUBELET_TESTS.iter().any(|start| test.starts_with(start))
}

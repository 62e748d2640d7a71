//! Building what the end-to-end tests run, for one run of them.

use std::{
    env,
    fs::{self, File, TryLockError},
    panic,
    path::{Path, PathBuf},
    thread,
};

use anyhow::Context;

use crate::{
    catalogue::Artefact,
    dist, other_tree, released,
    shell::{self, HOST_CRATES, step},
    target::Target,
};

/// The artefacts that need no optimised build, in the order in which they are built.
const UNOPTIMISED: &[Artefact] = &[
    Artefact::NextLayoutAgent,
    Artefact::Agent,
    Artefact::Workload,
    Artefact::Plugin,
    Artefact::ReleasedAgent,
    Artefact::ReleasedChart,
    Artefact::InstalledAgent,
];
/// These are built beside the others, since link-time optimisation keeps only one core busy for minutes.
const OPTIMISED: &[Artefact] = &[Artefact::Image, Artefact::TarballPath];

/// The folder that the lab takes artefacts from. It starts empty and is removed when this is dropped, so that no test
/// can use what an earlier run has built.
pub struct Folder {
    path: PathBuf,
    /// Keeps a second run in this checkout from emptying the folder.
    _lock: File,
}

impl Folder {
    pub fn create() -> anyhow::Result<Self> {
        let path = shell::target_dir().join("lab");
        let lock = File::create(path.with_extension("lock"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            step("Waiting for another run of the tests in this checkout");
            lock.lock()?;
        }
        if path.exists() {
            fs::remove_dir_all(&path).with_context(|| format!("cannot empty {}", path.display()))?;
        }
        fs::create_dir(&path)?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds every artefact that `is_needed`.
    pub fn fill(&self, is_needed: impl Fn(Artefact) -> bool + Sync) -> anyhow::Result<()> {
        let add_needed = |artefacts: &[Artefact]| {
            artefacts.iter().filter(|artefact| is_needed(**artefact)).try_for_each(|artefact| self.add(*artefact))
        };
        thread::scope(|scope| {
            let optimised = scope.spawn(|| add_needed(OPTIMISED));
            add_needed(UNOPTIMISED)?;
            optimised.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }

    /// Builds an artefact from the working tree, and copies it here.
    fn add(&self, artefact: Artefact) -> anyhow::Result<()> {
        step(&format!("Building {}", artefact.file_name()));
        let copy = self.path.join(artefact.file_name());
        let built = match artefact {
            Artefact::Agent => debug_build("nodepulse", "")?,
            Artefact::Workload => debug_build("workload", "")?,
            Artefact::Plugin => debug_build(dist::PLUGIN, "")?,
            Artefact::NextLayoutAgent => debug_build("nodepulse", "nodepulse/next-layout")?,
            Artefact::ReleasedAgent => released::agent(released::Profile::Debug)?,
            Artefact::ReleasedChart => released::chart()?,
            Artefact::InstalledAgent => install_from_git()?,
            Artefact::Image => dist::image(Target::HOST)?,
            Artefact::TarballPath => {
                let tarball = dist::tarball(Target::HOST, None)?;
                return Ok(fs::write(copy, tarball.as_os_str().as_encoded_bytes())?);
            }
        };
        fs::create_dir_all(copy.parent().context("no folder")?)?;
        shell::run(shell::command("cp").arg("-R").args([built, copy]))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Builds one of the workspace's programs, and gives its path.
fn debug_build(program: &str, features: &str) -> anyhow::Result<PathBuf> {
    shell::run(shell::cargo(&["build", "--bin", program, "--features", features]).args(HOST_CRATES))?;
    Ok(shell::target_dir().join("debug").join(program))
}

/// Installs the working tree as a user would install a release: from a Git repository, outside the checkout. Gives the
/// program's path.
fn install_from_git() -> anyhow::Result<PathBuf> {
    let root = shell::target_dir().join("installed");
    let repository = root.join("source.git");
    let _ = fs::remove_dir_all(&repository);
    fs::create_dir_all(&root)?;
    // With a fixed author and date, the same files make the same commit, and cargo need not build it again.
    let git = |arguments: &[&str]| {
        let mut git = shell::command("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", shell::workspace()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            let identity = [("NAME", "xtask"), ("EMAIL", "xtask@localhost"), ("DATE", "2000-01-01T00:00:00Z")];
            git.envs(identity.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        shell::run(git.args(arguments))
    };
    git(&["init", "--quiet", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=The working tree"])?;

    let url = format!("file://{}", repository.display());
    // A debug build will do, since the test of the tarball covers the optimised one.
    let mut install = shell::cargo(&["install", "--locked", "--debug", "--git", &url, "nodepulse", "--root"]);
    install.arg(&root).arg("--target-dir").arg(other_tree::target_dir()?);
    shell::run(install.env("CARGO_INCREMENTAL", "0").current_dir(env::temp_dir()))?;
    Ok(root.join("bin/nodepulse"))
}

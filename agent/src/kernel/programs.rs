//! Loading the responder's programs, on top of whatever maps are pinned already.

use std::{fs, path::Path};

use anyhow::{Context, anyhow, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{ProgramError, SchedClassifier, Xdp},
};
use aya_log::EbpfLogger;
use nodepulse_common::layout::VERSION;
use tracing::{Level, enabled};

use super::{PinDir, maps::Spec, pins::map_path, ring};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/responder"));

pub(super) const REMEDY: &str = "nodepulse needs Linux 6.1 or later, with BPF allowed; `nodepulse check` tells more";
pub(super) const TC_PROGRAM: &str = "nodepulse_tc";
const XDP_PROGRAM: &str = "nodepulse_xdp";

/// The capabilities that the kernel datapath needs and that this process lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    const NET_ADMIN: u64 = 1 << 12;
    const SYS_ADMIN: u64 = 1 << 21;
    const PERFMON: u64 = 1 << 38;
    const BPF: u64 = 1 << 39;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    [("CAP_BPF", BPF | SYS_ADMIN), ("CAP_PERFMON", PERFMON | SYS_ADMIN), ("CAP_NET_ADMIN", NET_ADMIN)]
        .into_iter()
        .filter(|(_, any_of)| effective.is_some_and(|effective| effective & any_of == 0))
        .map(|(name, _)| name)
        .collect()
}

pub(super) fn require_capabilities() -> anyhow::Result<()> {
    match missing_capabilities().as_slice() {
        [] => Ok(()),
        missing => bail!("this process lacks {}: run it as root, or grant those capabilities", missing.join(", ")),
    }
}

/// The verifier's log runs to megabytes, and its last lines say what is wrong.
pub(super) fn brief(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    let lines: Vec<_> = log.lines().collect();
    anyhow!("{io_error}\n{}", lines[lines.len().saturating_sub(8)..].join("\n"))
}

/// Both programs, verified and not yet attached.
pub struct Programs(Ebpf);

impl Programs {
    pub fn load(pins: &PinDir) -> anyhow::Result<Self> {
        require_capabilities()?;
        // The maps of a version only make sense together: the lease vouches for the answers beside it.
        if !Spec::ALL.iter().all(|spec| spec.shared || spec.added || spec.is_pinned(pins.root())) {
            pins.remove_versions(|version| version == VERSION).context("cannot unpin maps of another shape")?;
        }
        pins.prepare().with_context(|| format!("cannot make directories in {}", pins.root().display()))?;

        let mut loader = EbpfLoader::new();
        // Nothing here reads kernel structures, so the kernel's own BTF need not be in memory.
        loader.btf(None);
        for spec in Spec::ALL {
            let path = map_path(pins.root(), spec.name, spec.shared);
            if !spec.is_pinned(pins.root()) {
                let _ = fs::remove_file(&path);
            }
            loader.map_pin_path(spec.name, path);
        }
        // Without a reader, the verifier is told that the logging is dead code.
        let log_level = if enabled!(Level::DEBUG) { u8::MAX } else { 0 };
        loader.override_global(aya_log::LEVEL, &log_level, true);

        let mut programs = Self(loader.load(OBJECT).with_context(|| format!("cannot create the maps ({REMEDY})"))?);
        programs
            .tc()?
            .load()
            .map_err(brief)
            .with_context(|| format!("the kernel refused the TC program ({REMEDY})"))?;
        programs
            .xdp()?
            .load()
            .map_err(brief)
            .with_context(|| format!("the kernel refused the XDP program ({REMEDY})"))?;
        Ok(programs)
    }

    pub fn tc(&mut self) -> anyhow::Result<&mut SchedClassifier> {
        Ok(self.0.program_mut(TC_PROGRAM).context("the object has no TC program")?.try_into()?)
    }

    pub fn xdp(&mut self) -> anyhow::Result<&mut Xdp> {
        Ok(self.0.program_mut(XDP_PROGRAM).context("the object has no XDP program")?.try_into()?)
    }

    /// Loads the TC program anew, on the same maps. Where the earlier copy is attached, it runs on.
    pub(super) fn reload_tc(&mut self) -> anyhow::Result<()> {
        let program = self.tc()?;
        // This fails only if the last attempt left nothing loaded.
        let _ = program.unload();
        program.load().map_err(brief).context("cannot load the TC program again")
    }

    pub(super) fn map(&mut self, name: &str) -> anyhow::Result<&mut Map> {
        self.0.map_mut(name).with_context(|| format!("the object has no map {name}"))
    }

    /// Whether every map that should be pinned still is.
    pub(super) fn are_maps_pinned(root: &Path) -> bool {
        Spec::ALL.iter().all(|spec| map_path(root, spec.name, spec.shared).exists())
    }

    /// Pins the maps whose pins have been removed, with all that they hold.
    pub(super) fn pin_maps(&mut self, pins: &PinDir) -> anyhow::Result<()> {
        pins.prepare().with_context(|| format!("cannot make directories in {}", pins.root().display()))?;
        for spec in Spec::ALL {
            let path = map_path(pins.root(), spec.name, spec.shared);
            if !path.exists() {
                self.map(spec.name)?.pin(&path).with_context(|| format!("cannot pin {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Starts a task that passes the programs' log on to ours, if debug logging is on.
    pub(super) fn forward_log(&mut self) -> anyhow::Result<()> {
        if enabled!(Level::DEBUG) {
            let mut logger = ring::readable(EbpfLogger::init(&mut self.0)?)?;
            tokio::spawn(async move {
                while let Ok(mut ready) = logger.readable_mut().await {
                    ready.get_inner_mut().flush();
                    ready.clear_ready();
                }
            });
        }
        Ok(())
    }
}

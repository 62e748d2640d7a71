//! Loading the responder's programs, on top of whatever maps are pinned already.

use std::{fs, path::Path};

use anyhow::{Context, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{ProgramError, ProgramType, SchedClassifier, Xdp},
    sys::{BpfHelper, is_helper_supported},
};
use aya_log::EbpfLogger;
use nodepulse_common::layout::VERSION;
use tracing::{Level, enabled};

use super::{PinDir, capabilities::require_capabilities, map_spec::MapSpec, memlock, ring};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/responder"));

/// What to tell the operator when the kernel refuses a program.
pub(super) const REMEDY: &str = "nodepulse needs Linux 5.10 or later, with BPF allowed";
/// What to tell the operator when it refuses a map.
pub(super) const NO_MAPS: &str = "cannot create the maps (nodepulse needs Linux 5.10 or later, with BPF allowed; \
    before 5.11, also CAP_SYS_RESOURCE or no limit on locked memory)";
pub(super) const TC_PROGRAM: &str = "nodepulse_tc";
const XDP_PROGRAM: &str = "nodepulse_xdp";

/// Cuts the verifier's log in an error down to its last lines, which say what is wrong. The whole runs to megabytes.
pub(super) fn shorten_verifier_log(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    // Recent kernels end with a line of statistics for each function.
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("subprog ")).collect();
    anyhow!("{io_error}\n{}", lines[lines.len().saturating_sub(8)..].join("\n"))
}

/// The responder's programs and their maps.
pub struct Programs {
    object: Ebpf,
}

impl Programs {
    /// Loads the TC program, and attaches nothing. Pinned maps of the right shape are reused, and the rest are made.
    pub fn load(pins: &PinDir) -> anyhow::Result<Self> {
        require_capabilities()?;
        // The maps of a version only make sense together: the lease is valid only for the answers beside it.
        if !MapSpec::ALL.iter().all(|spec| spec.shared || spec.added || spec.is_pinned(pins.root())) {
            pins.remove_versions(|version| version == VERSION).context("cannot unpin maps of another shape")?;
        }
        pins.prepare().with_context(|| format!("cannot make directories in {}", pins.root().display()))?;

        let mut loader = EbpfLoader::new();
        for spec in MapSpec::ALL {
            let path = spec.path(pins.root());
            if !spec.is_pinned(pins.root()) {
                let _ = fs::remove_file(&path);
            }
            loader.map_pin_path(spec.name, path);
        }
        Self::load_with(loader)
    }

    /// Loads the TC program on maps of its own, which end with it. That shows whether the kernel can run it.
    pub(crate) fn load_unpinned() -> anyhow::Result<Self> {
        require_capabilities()?;
        Self::load_with(EbpfLoader::new())
    }

    fn load_with(loader: EbpfLoader) -> anyhow::Result<Self> {
        memlock::raise_limit();
        // Without a reader, the verifier is told that the logging is dead code.
        let log_level = if enabled!(Level::DEBUG) { u8::MAX } else { 0 };
        let check_mtu = is_helper_supported(ProgramType::SchedClassifier, BpfHelper::BPF_FUNC_check_mtu);
        let has_check_mtu = u8::from(check_mtu.unwrap_or(false));

        let mut loader: EbpfLoader = loader;
        // Nothing here reads kernel structures, so the kernel's own BTF need not be in memory.
        loader.btf(None);
        loader.override_global(aya_log::LEVEL, &log_level, true).override_global("HAS_CHECK_MTU", &has_check_mtu, true);
        let mut programs = Self { object: loader.load(OBJECT).context(NO_MAPS)? };
        let loaded = programs.tc()?.load().map_err(shorten_verifier_log);
        loaded.with_context(|| format!("the kernel refused the TC program ({REMEDY})"))?;
        Ok(programs)
    }

    pub fn tc(&mut self) -> anyhow::Result<&mut SchedClassifier> {
        Ok(self.object.program_mut(TC_PROGRAM).context("the object has no TC program")?.try_into()?)
    }

    /// The XDP program, which is loaded when it is first asked for. It needs a newer kernel than all else.
    pub fn xdp(&mut self) -> anyhow::Result<&mut Xdp> {
        let program = self.object.program_mut(XDP_PROGRAM).context("the object has no XDP program")?;
        let program: &mut Xdp = program.try_into()?;
        if program.fd().is_err()
            && let Err(error) = program.load()
        {
            return Err(shorten_verifier_log(error)
                .context("the kernel refused the XDP program, which needs Linux 5.18 or later"));
        }
        Ok(program)
    }

    /// Loads the TC program anew, on the same maps. Where the earlier copy is attached, it runs on.
    pub(super) fn reload_tc(&mut self) -> anyhow::Result<()> {
        let program = self.tc()?;
        // This fails only if the last attempt left nothing loaded.
        let _ = program.unload();
        program.load().map_err(shorten_verifier_log).context("cannot load the TC program again")
    }

    pub(super) fn map(&mut self, name: &str) -> anyhow::Result<&mut Map> {
        self.object.map_mut(name).with_context(|| format!("the object has no map {name}"))
    }

    /// Whether every map that should be pinned still is.
    pub(super) fn are_maps_pinned(root: &Path) -> bool {
        MapSpec::ALL.iter().all(|spec| spec.path(root).exists())
    }

    /// Pins the maps whose pins have been removed, with all that they hold.
    pub(super) fn pin_maps(&mut self, pins: &PinDir) -> anyhow::Result<()> {
        pins.prepare().with_context(|| format!("cannot make directories in {}", pins.root().display()))?;
        for spec in MapSpec::ALL {
            let path = spec.path(pins.root());
            if !path.exists() {
                self.map(spec.name)?.pin(&path).with_context(|| format!("cannot pin {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Starts a task that passes the programs' log on to ours, if debug logging is on.
    pub(super) fn forward_log(&mut self) -> anyhow::Result<()> {
        if enabled!(Level::DEBUG) {
            let mut logger = ring::readable(EbpfLogger::init(&mut self.object)?)?;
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

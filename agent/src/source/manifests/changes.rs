//! Noticing that the manifests have changed, and that their writers have finished.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::time::sleep;

use super::files::FileIndex;

/// How often the files are looked at. Polling works alike for editors, ConfigMap volumes and network file systems.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// While nothing changes, a folder with many files is looked at so seldom that it takes one part in this many of the time,
/// and inotify tells of changes in between.
const IDLE_RATIO: u32 = 300;
/// How long the other files wait for one that goes on changing.
const PATIENCE: Duration = Duration::from_secs(1);

/// The files, or why they cannot be listed.
pub type Scan = Result<FileIndex, String>;

pub struct Changes {
    path: PathBuf,
    latest: Scan,
    scan_time: Duration,
    /// Since when no two scans in a row have agreed.
    changing_since: Option<Instant>,
    inotify: Option<Inotify>,
}

impl Changes {
    pub fn new(path: PathBuf, loaded: &FileIndex) -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        Self { path, latest: Ok(loaded.clone()), scan_time: Duration::ZERO, changing_since: None, inotify }
    }

    /// Waits for the next scan that can be read. A file that is still being written would be read as fewer objects, so the
    /// scan has it as it is in `loaded`. Unless it `is_idle`, that comes soon.
    pub async fn next(&mut self, loaded: &FileIndex, is_idle: bool) -> Scan {
        loop {
            let idle_time =
                if is_idle && self.changing_since.is_none() { self.scan_time * IDLE_RATIO } else { Duration::ZERO };
            let scan_at = Instant::now() + idle_time;
            sleep(POLL_INTERVAL).await;
            while !self.has_notice() && Instant::now() < scan_at {
                sleep(POLL_INTERVAL).await;
            }
            let previous = self.scan().await;
            if previous == self.latest {
                self.changing_since = None;
                return previous;
            }
            let changing_since = self.changing_since.get_or_insert_with(Instant::now);
            if let (Ok(previous), Ok(latest)) = (&previous, &self.latest)
                && latest.is_folder
                && changing_since.elapsed() >= PATIENCE
            {
                return Ok(latest.settled(previous, loaded));
            }
        }
    }

    /// Gives the scan before this one.
    async fn scan(&mut self) -> Scan {
        let (path, started) = (self.path.clone(), Instant::now());
        let scan = tokio::task::spawn_blocking(move || FileIndex::scan(&path).map_err(|error| format!("{error:#}")));
        let scan = scan.await.unwrap_or_else(|panic| Err(panic.to_string()));
        // Only the files' number may slow the polling, and not a moment's lack of CPU.
        let entries = scan.as_ref().map_or(0, |index| index.entries) as u32;
        self.scan_time = started.elapsed().min(Duration::from_micros(5) * entries);
        if let (Some(inotify), Ok(index)) = (&self.inotify, &scan) {
            let changes =
                AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVE | AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE;
            for folder in &index.folders {
                // Beyond the machine's limit on watches, there is still the polling.
                let _ = inotify.add_watch(folder, changes);
            }
        }
        std::mem::replace(&mut self.latest, scan)
    }

    /// Whether inotify has told of a change since the last call.
    fn has_notice(&self) -> bool {
        std::iter::from_fn(|| self.inotify.as_ref()?.read_events().ok()).count() > 0
    }
}

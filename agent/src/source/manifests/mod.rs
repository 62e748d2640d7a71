//! Objects from a file or a folder, in place of an API server.

mod files;
mod syntax;

mod typed;

mod objects;

#[cfg(test)]
mod tests;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use files::FileIndex;
use objects::ManifestObjects;
use tracing::{info, warn};

use super::Inputs;
use crate::{
    model::{Change, Input},
    telemetry::Telemetry,
};

/// How often the files are checked for changes. Unlike inotify, polling works alike for editors, ConfigMap volumes and
/// network file systems.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A file or a folder of manifests that has been read once.
pub struct Manifests {
    path: PathBuf,
    node_name: String,
    /// The files as they were when they were last read without an error.
    loaded: FileIndex,
}

impl Manifests {
    /// Reads the manifests for the first time.
    pub fn open(path: PathBuf, node_name: String) -> anyhow::Result<(Self, Vec<Change>)> {
        let loaded = FileIndex::scan(&path)?;
        let changes = read(&loaded, &node_name)?;
        Ok((Self { path, node_name, loaded }, changes))
    }

    /// Reads the manifests again after every change. While they are broken, the engine keeps the last good state.
    pub async fn watch(mut self, inputs: Inputs, telemetry: Telemetry) -> Infallible {
        // The scan that last led to a reload, whether or not that succeeded.
        let mut handled = Ok(self.loaded.clone());
        let mut previous = handled.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let current = FileIndex::scan(&self.path).map_err(|error| format!("{error:#}"));
            // A file that is still being written would be read as fewer objects.
            let is_settled = previous == current;
            previous = current.clone();
            if !is_settled || current == handled {
                continue;
            }
            handled = current.clone();
            match self.reload(current).await {
                Ok(changes) => {
                    info!("reloaded the manifests");
                    inputs.send(Input::Synced(changes)).await;
                }
                Err(cause) => {
                    telemetry.source_errors.inc();
                    warn!(cause, "the manifests are broken; keeping the last good state");
                    inputs.send(Input::SourceLost(cause)).await;
                }
            }
        }
    }

    async fn reload(&mut self, index: Result<FileIndex, String>) -> Result<Vec<Change>, String> {
        let index = index?;
        if let Some(path) = index.emptied_since(&self.loaded) {
            return Err(format!(
                "{}: the file is now empty; to remove its objects, delete it or leave a comment",
                path.display()
            ));
        }
        let files = index.clone();
        let node_name = self.node_name.clone();
        let read = tokio::task::spawn_blocking(move || read(&files, &node_name)).await;
        let read = read.map_err(|panic| panic.to_string())?;
        let changes = read.map_err(|error| format!("{error:#}"))?;
        self.loaded = index;
        Ok(changes)
    }
}

/// Reads one file's bytes. An error starts with its line.
pub fn parse(bytes: &[u8], node_name: &str) -> Result<Vec<Change>, String> {
    let mut objects = ManifestObjects::new(node_name, false);
    objects.add_file(&files::decode(bytes)).map_err(|error| format!("{}: {}", error.line, error.cause))?;
    Ok(objects.into_changes())
}

fn read(index: &FileIndex, node_name: &str) -> anyhow::Result<Vec<Change>> {
    let mut objects = ManifestObjects::new(node_name, index.is_folder);
    for path in index.paths() {
        let added = objects.add_file(&files::read_text(path)?);
        added.map_err(|error| anyhow::anyhow!("{}:{}: {}", path.display(), error.line, error.cause))?;
        for warning in objects.take_warnings() {
            warn!(file = path.to_string_lossy().as_ref(), "{warning}");
        }
    }
    Ok(objects.into_changes())
}

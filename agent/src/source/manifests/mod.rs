//! Objects from a file or a folder, in place of an API server.

mod files;
mod syntax;

mod objects;

#[cfg(test)]
mod tests;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use files::Listing;
use objects::Objects;
use tracing::{info, warn};

use super::Inputs;
use crate::{
    model::{Change, Input},
    telemetry::Telemetry,
};

/// Looking at the files' times works alike for editors, ConfigMap volumes and network file systems.
const POLL: Duration = Duration::from_millis(200);

pub struct Manifests {
    path: PathBuf,
    node_name: String,
    /// The files behind the last good state.
    loaded: Listing,
}

impl Manifests {
    /// Reads the manifests for the first time.
    pub fn open(path: PathBuf, node_name: String) -> anyhow::Result<(Self, Vec<Change>)> {
        let loaded = Listing::of(&path)?;
        let changes = read(&loaded, &node_name)?;
        Ok((Self { path, node_name, loaded }, changes))
    }

    pub async fn watch(mut self, inputs: Inputs, telemetry: Telemetry) -> Infallible {
        let mut handled = Ok(self.loaded.clone());
        let mut previous = handled.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let current = Listing::of(&self.path).map_err(|error| format!("{error:#}"));
            // A file that is still being written would be read as fewer objects.
            let settled = std::mem::replace(&mut previous, current.clone()) == current;
            if !settled || current == handled {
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

    async fn reload(&mut self, listing: Result<Listing, String>) -> Result<Vec<Change>, String> {
        let listing = listing?;
        if let Some(path) = listing.emptied_since(&self.loaded) {
            return Err(format!(
                "{}: the file is now empty; to remove its objects, delete it or leave a comment",
                path.display()
            ));
        }
        let (files, node_name) = (listing.clone(), self.node_name.clone());
        let read = tokio::task::spawn_blocking(move || read(&files, &node_name).map_err(|error| format!("{error:#}")));
        let changes = read.await.map_err(|error| error.to_string())??;
        self.loaded = listing;
        Ok(changes)
    }
}

/// Reads one file's bytes. An error starts with its line.
pub fn parse(bytes: &[u8], node_name: &str) -> Result<Vec<Change>, String> {
    let mut objects = Objects::new(node_name, false);
    objects.add_file(&files::decode(bytes)).map_err(|fault| format!("{}: {}", fault.line, fault.cause))?;
    Ok(objects.into_changes())
}

fn read(listing: &Listing, node_name: &str) -> anyhow::Result<Vec<Change>> {
    let mut objects = Objects::new(node_name, listing.is_folder);
    for path in listing.paths() {
        let added = objects.add_file(&files::text(path)?);
        added.map_err(|fault| anyhow::anyhow!("{}:{}: {}", path.display(), fault.line, fault.cause))?;
        for warning in objects.take_warnings() {
            warn!(file = path.to_string_lossy().as_ref(), "{warning}");
        }
    }
    Ok(objects.into_changes())
}

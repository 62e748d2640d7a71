//! Objects from a file or a folder, in place of an API server.

mod files;
mod kinds;
mod syntax;

mod changes;
mod documents;
mod items;
mod lines;
mod typed;

mod objects;

mod reader;

#[cfg(test)]
mod tests;

use std::{convert::Infallible, io, path::PathBuf, time::Duration};

use changes::{Changes, Scan};
use files::{FileIndex, Texts};
use reader::Reader;
use tracing::{info, warn};

use super::{Inputs, backoff::Backoff};
use crate::{
    model::{Change, Input},
    telemetry::Telemetry,
};

/// A file or a folder of manifests that has been read once.
pub struct Manifests {
    path: PathBuf,
    node_name: String,
    loaded: Loaded,
}

/// What was last read without an error.
#[derive(Default)]
struct Loaded {
    index: FileIndex,
    texts: Texts,
    warnings: Vec<String>,
}

impl Manifests {
    /// Reads the manifests for the first time.
    pub fn open(path: PathBuf, node_name: String) -> anyhow::Result<(Self, Vec<Change>)> {
        let (loaded, changes) = read(FileIndex::scan(&path)?, &Texts::default(), &node_name)?;
        Ok((Self { path, node_name, loaded }, changes))
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.loaded.warnings
    }

    /// Reads the manifests again after every change. While they are broken, the engine keeps the last good state.
    pub async fn watch(mut self, inputs: Inputs, telemetry: Telemetry) -> Infallible {
        let mut changes = Changes::new(self.path.clone(), &self.loaded.index);
        // The scan that need not be read again, whether or not that has succeeded.
        let mut handled = Some(Ok(self.loaded.index.clone()));
        let (mut reported, mut retries) = (None, retry_backoff());
        loop {
            let scan = changes.next(&self.loaded.index, matches!(handled, Some(Ok(_)))).await;
            if handled.as_ref() == Some(&scan) {
                continue;
            }
            handled = Some(scan.clone());
            match self.reload(scan).await {
                Ok(changes) => {
                    info!("reloaded the manifests");
                    (reported, retries) = (None, retry_backoff());
                    inputs.send(Input::Synced(changes)).await;
                }
                Err(error) => {
                    let cause = format!("{error:#}");
                    if reported.replace(cause.clone()).as_ref() != Some(&cause) {
                        telemetry.source_errors.inc();
                        warn!(cause, "the manifests are broken; keeping the last good state");
                        inputs.send(Input::SourceLost(cause)).await;
                    }
                    if error.root_cause().is::<io::Error>() {
                        handled = None;
                        tokio::time::sleep(retries.next_wait()).await;
                    }
                }
            }
        }
    }

    async fn reload(&mut self, scan: Scan) -> anyhow::Result<Vec<Change>> {
        let index = scan.map_err(anyhow::Error::msg)?;
        if let Some(path) = index.emptied_since(&self.loaded.index) {
            anyhow::bail!(
                "{}: the file is now empty; to remove its objects, delete it or leave a comment",
                path.display()
            );
        }
        let (texts, node_name) = (self.loaded.texts.clone(), self.node_name.clone());
        let (loaded, changes) = tokio::task::spawn_blocking(move || read(index, &texts, &node_name)).await??;
        self.loaded = loaded;
        Ok(changes)
    }
}

/// For a file that cannot be read, which may pass without any change to it.
fn retry_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(10))
}

/// Reads one file's bytes. An error starts with its line.
pub fn parse(bytes: &[u8], node_name: &str) -> Result<Vec<Change>, String> {
    let mut reader = Reader::new(node_name, false);
    reader.add_file(&files::decode(bytes.into())).map_err(|error| format!("{}: {}", error.line, error.cause))?;
    Ok(reader.objects.into_changes())
}

/// A file whose version is among the `earlier` texts is not opened.
fn read(index: FileIndex, earlier: &Texts, node_name: &str) -> anyhow::Result<(Loaded, Vec<Change>)> {
    let mut reader = Reader::new(node_name, index.is_folder);
    let mut loaded = Loaded::default();
    for path in index.paths() {
        let located = |note: syntax::ManifestError| format!("{}:{}: {}", path.display(), note.line, note.cause);
        let warnings = reader.add_file(&loaded.texts.read(path, &index, earlier)?);
        loaded.warnings.extend(warnings.map_err(|error| anyhow::anyhow!(located(error)))?.into_iter().map(located));
    }
    loaded.warnings.extend(reader.objects.node_name_warning());
    loaded.warnings.extend(reader.objects.service_name_warning());
    for warning in &loaded.warnings {
        warn!("{warning}");
    }
    Ok((Loaded { index, ..loaded }, reader.objects.into_changes()))
}

//! Finding what `cargo xtask` has built for this run.

mod catalogue;

use std::{env, path::PathBuf, thread};

pub use catalogue::Artefact;

impl Artefact {
    /// The folder of artefacts. `cargo xtask test` empties it before and after each run, so none is out of date.
    #[track_caller]
    pub fn folder() -> PathBuf {
        env::var_os("LAB_BINARIES").expect("LAB_BINARIES is not set: use `cargo xtask test`").into()
    }

    /// Where the artefact is. Fails if it has not been built.
    ///
    /// It also fails a test that the catalogue does not list for the artefact, which would pass only in a full run.
    #[track_caller]
    pub fn path(self) -> PathBuf {
        // The test harness names each thread after its test.
        if let Some(test) = thread::current().name().filter(|name| name.contains("::")) {
            let is_listed = self.is_needed_by(test) || (self == Self::Image && catalogue::runs_kubelets(test));
            assert!(is_listed, "{test} uses {self:?}: list it in tests/src/artefact/catalogue.rs");
        }
        let path = Self::folder().join(self.file_name());
        assert!(path.exists(), "{} has not been built for this run: use `cargo xtask test`", path.display());
        path
    }
}

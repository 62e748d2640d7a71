//! `nodepulse copy`. The image has no `cp`, and an application's may have no shell.

use std::{env, fs, path::PathBuf};

use anyhow::Context;

#[derive(clap::Args)]
#[command(after_help = "Example, in an init container:\n  nodepulse copy /nodepulse")]
pub struct Flags {
    /// The folder, in which the copy is called `nodepulse`
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Flags { folder }: &Flags) -> anyhow::Result<()> {
    // In two steps, since the earlier copy may be running, or be this very program.
    let (partial, whole) = (folder.join(".nodepulse.partial"), folder.join("nodepulse"));
    let copied = env::current_exe().and_then(|program| fs::copy(program, &partial));
    copied.and_then(|_| fs::rename(&partial, &whole)).with_context(|| format!("cannot write {}", whole.display()))
}

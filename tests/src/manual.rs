//! Reading the manual's pages. The agent's unprivileged tests include this file too.

use std::{collections::BTreeSet, fs, path::PathBuf};

use crate::tools::checkout;

pub const REFERENCE: &str = include_str!("../../docs/reference.md");

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

/// The README, and every page in `docs`.
pub fn pages() -> Vec<Page> {
    let files = fs::read_dir(checkout().join("docs")).expect("the docs").map(|entry| entry.expect("a file").path());
    let docs = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let read = |path: PathBuf| Page { text: fs::read_to_string(&path).expect("reading a page"), path };
    docs.chain([checkout().join("README.md")]).map(read).collect()
}

/// The contents of a text's fenced code blocks in one language.
pub fn code_blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The cells of each row of the table under a heading of the reference, less the row of titles.
#[track_caller]
pub fn reference_table(heading: &str) -> Vec<Vec<&'static str>> {
    let section = REFERENCE.split("\n## ").find(|section| section.starts_with(heading));
    let rows = section.expect("the heading").lines().filter(|line| line.starts_with("| `"));
    let table: Vec<_> = rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect()).collect();
    assert!(!table.is_empty(), "the reference has no table under {heading:?}");
    table
}

/// Every piece of code in the first column of the table under a heading of the reference.
#[track_caller]
pub fn documented(heading: &str) -> BTreeSet<&'static str> {
    reference_table(heading).into_iter().flat_map(|row| row[0].split('`').skip(1).step_by(2)).collect()
}

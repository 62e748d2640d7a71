//! The links between the manual's pages.

use std::fs;

use crate::manual::pages;

fn has_heading(text: &str, anchor: &str) -> bool {
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    headings.map(|heading| heading.to_lowercase().replace(' ', "-")).any(|own| own == anchor)
}

#[test]
fn every_link_leads_somewhere() {
    let mut count = 0;
    for page in pages() {
        for link in page.text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let leads_somewhere =
                target.exists() && (anchor.is_empty() || has_heading(&fs::read_to_string(&target).unwrap(), anchor));
            assert!(leads_somewhere, "{}: {link}", page.path.display());
            count += 1;
        }
    }
    assert!(count > 10, "only {count} links were found");
}

//! Reading the commands out of the manual's pages.

use std::fs;

use nodepulse_lab::{checkout, manual::code_blocks};

/// The page whose sections are alternatives. On every other page, each command follows on from those above it.
const ALTERNATIVES: &str = "docs/install.md";

/// Commands that a reader runs one after another.
pub struct Recipe {
    pub page: String,
    pub commands: Vec<String>,
}

impl Recipe {
    /// Whether the recipe takes for granted that the chart is installed.
    pub fn needs_release(&self) -> bool {
        !["helm install", "deploy/nodepulse.yaml"].iter().any(|words| self.commands[0].contains(words))
    }
}

/// Every recipe: the README's, then those of the pages in the order of its table, and then those of any other page.
pub fn all() -> Vec<Recipe> {
    let read = |page: &str| fs::read_to_string(checkout().join(page)).unwrap();
    let readme = read("README.md");
    let (_, table) = readme.split_once("\n## Manual\n").unwrap();
    let names = fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut pages: Vec<_> =
        names.map(|name| format!("docs/{}", name.display())).filter(|page| page.ends_with(".md")).collect();
    pages.sort_by_key(|page| (table.find(page).unwrap_or(usize::MAX), page.clone()));
    pages.insert(0, "README.md".into());

    let mut recipes = Vec::new();
    for page in pages {
        let text = read(&page);
        let parts = if page == ALTERNATIVES { text.split("\n## ").collect() } else { vec![text.as_str()] };
        recipes.extend(parts.into_iter().map(|part| Recipe { page: page.clone(), commands: commands(part) }));
    }
    recipes.retain(|recipe| !recipe.commands.is_empty());
    recipes
}

/// The lines of `sh` blocks that speak to a cluster.
fn commands(text: &str) -> Vec<String> {
    let script = code_blocks(text, "sh").collect::<String>().replace("\\\n", " ");
    let lines = script.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| line.starts_with("helm ") || line.contains("kubectl ")).collect()
}

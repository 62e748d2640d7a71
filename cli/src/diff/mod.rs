//! A report on a Service's shadows, as text, JSON or a page.

mod wording;

mod chart;

mod page;
mod text;

use std::process::ExitCode;

use nodepulse_diff::{Report, Verdict};

use crate::{terminal, values::Format};

pub const EXIT_CODES: &str = "Exit codes: 0 same, 3 unknown, 4 differs; 1 for an error and 2 for bad usage.";

/// Prints a report, which is `json` in that format and otherwise ends with the `footer`. Gives the verdict's exit code.
pub fn print(report: &Report, format: Format, json: &impl serde::Serialize, footer: &str) -> anyhow::Result<ExitCode> {
    match format {
        Format::Text => terminal::print(&(text::render(report) + footer))?,
        Format::Json => terminal::print_json(json)?,
        Format::Html => terminal::print(&page::render(report, footer))?,
    }
    Ok(ExitCode::from(match report.verdict {
        Verdict::Same => 0,
        Verdict::Unknown => 3,
        Verdict::Differs => 4,
    }))
}

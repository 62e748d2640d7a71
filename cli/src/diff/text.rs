//! The report for a terminal.

use std::fmt::Write;

use nodepulse_diff::{Report, ShadowReport, Standing, Verdict};

use super::wording::{self, FINDING_COLUMNS, NO_PAIRS, ROUTE_COLUMNS, SECTIONS};
use crate::terminal::{paint, plain, table};

/// How many rows of a table are printed.
const ROWS: usize = 20;
const EXAMPLES: usize = 5;

pub fn render(report: &Report) -> String {
    let mut text = format!("{}: {}\n", plain(&report.service), painted(report.verdict));
    if report.shadows.is_empty() {
        text += &format!("{NO_PAIRS}\n");
    }
    report.shadows.iter().for_each(|shadow| render_shadow(&mut text, shadow));
    text
}

fn painted(verdict: Verdict) -> String {
    let like = match verdict {
        Verdict::Same => nodepulse_api::Verdict::Bound,
        Verdict::Unknown => nodepulse_api::Verdict::Neg,
        Verdict::Differs => nodepulse_api::Verdict::Fail,
    };
    paint(like, verdict.word())
}

fn render_shadow(text: &mut String, shadow: &ShadowReport) {
    let (name, summary) = (plain(&shadow.shadow), plain(&wording::summary(shadow)));
    let _ = writeln!(text, "\n[{}] {name}: {summary}", painted(shadow.verdict));
    text.extend(wording::notes(shadow).iter().map(|note| format!("{}\n", plain(note))));
    for (standing, heading) in SECTIONS {
        let rows = wording::findings(shadow, standing).into_iter().map(|own| wording::finding_row(shadow, own));
        render_table(text, heading, FINDING_COLUMNS, rows.collect());
    }
    render_table(text, "Routes", ROUTE_COLUMNS, shadow.routes.iter().map(wording::route_row).collect());

    let findings = wording::findings(shadow, Standing::Differs);
    for (finding, example) in findings.iter().filter_map(|own| Some((own, own.counts.example.as_ref()?))).take(EXAMPLES)
    {
        let _ = writeln!(text, "\nExample of {}", plain(&wording::difference(finding)));
        text.extend(wording::example_lines(example).map(|(label, value)| format!("  {label:10}   {}\n", plain(value))));
    }
}

fn render_table<const N: usize>(text: &mut String, heading: &str, columns: [&str; N], rows: Vec<[String; N]>) {
    let count = rows.len();
    if count > 0 {
        let _ = writeln!(text, "\n{heading}");
        text.extend(table(columns, rows.into_iter().take(ROWS)).lines().map(|line| format!("  {line}\n")));
    }
    if count > ROWS {
        let _ = writeln!(text, "  and {} more, which -o json and -o html list", count - ROWS);
    }
}

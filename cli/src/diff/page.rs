//! The report as one page, which loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use nodepulse_diff::{Finding, Report, ShadowReport, Standing, Verdict};

use super::{
    chart,
    wording::{self, FINDING_COLUMNS, NO_PAIRS, ROUTE_COLUMNS, SECTIONS},
};
use crate::terminal::plain;

/// How many of the busiest routes get a chart, besides those that differ.
const CHARTS: usize = 12;

pub fn render(report: &Report, footer: &str) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (plain(&report.service)) ": " (report.verdict.word()) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (plain(&report.service)) " " (badge(report.verdict)) }
                @if report.shadows.is_empty() { p { (NO_PAIRS) } }
                @for shadow in &report.shadows { (section(shadow)) }
                @for line in footer.lines().filter(|line| !line.is_empty()) { p.note { (line) } }
            }
        }
    };
    page.into_string() + "\n"
}

fn badge(verdict: Verdict) -> Markup {
    html! { span.badge.(verdict.word()) { (verdict.word()) } }
}

fn section(shadow: &ShadowReport) -> Markup {
    let differing = wording::findings(shadow, Standing::Differs);
    let is_charted = |rank, route: &str| rank < CHARTS || differing.iter().any(|finding| finding.route == route);
    let charted = shadow.routes.iter().enumerate().filter(|(rank, route)| is_charted(*rank, &route.route));
    let charts: Vec<_> =
        charted.filter_map(|(_, own)| Some((&own.route, chart::draw(&plain(&own.route), &own.histograms)?))).collect();
    html! {
        section {
            h2 { (plain(&shadow.shadow)) " " (badge(shadow.verdict)) }
            p { (plain(&wording::summary(shadow))) }
            @for note in wording::notes(shadow) { p.note { (plain(&note)) } }
            @for (standing, heading) in SECTIONS {
                @let findings = wording::findings(shadow, standing);
                (table(heading, FINDING_COLUMNS, findings.iter().map(|own| wording::finding_row(shadow, own)).collect()))
                @for finding in findings.iter().filter(|_| standing != Standing::Noise) { (example(finding)) }
            }
            (table("Routes", ROUTE_COLUMNS, shadow.routes.iter().map(wording::route_row).collect()))
            @if !charts.is_empty() {
                h3 { "Time to the first byte" }
                p {
                    "The share of responses that have begun by each time: "
                    span.key.production { "production" } span.key.shadow { "shadow" }
                    @if shadow.control.is_some() { span.key.control { "control" } }
                }
                .charts { @for (route, chart) in charts { figure { figcaption { (plain(route)) } (chart) } } }
            }
        }
    }
}

fn table<const N: usize>(heading: &str, columns: [&str; N], rows: Vec<[String; N]>) -> Markup {
    html! {
        @if !rows.is_empty() {
            h3 { (heading) }
            table {
                tr { @for column in columns { th { (column) } } }
                @for row in rows { tr { @for cell in row { td { (plain(&cell)) } } } }
            }
        }
    }
}

fn example(finding: &Finding) -> Markup {
    html! {
        @if let Some(example) = &finding.counts.example {
            details {
                summary { "Example of " (plain(&wording::difference(finding))) " on " (plain(&finding.route)) }
                dl {
                    @for (label, value) in wording::example_lines(example) { dt { (label) } dd { (plain(value)) } }
                    dt { "headers" }
                    dd { @for header in &example.headers { div { (plain(header)) } } }
                }
            }
        }
    }
}

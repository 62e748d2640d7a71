//! What the text and the page both say.

use nodepulse_diff::{Example, Finding, Percentiles, RouteReport, ShadowReport, Standing};

use crate::terminal::seconds;

pub const NO_PAIRS: &str = "No pod of the Service is tapped. `explain` says why.";

pub const SECTIONS: [(Standing, &str); 3] = [
    (Standing::Differs, "Differences"),
    (Standing::Suspect, "Too few to tell from noise yet"),
    (Standing::Noise, "Noise"),
];
pub const FINDING_COLUMNS: [&str; 4] = ["ROUTE", "DIFFERENCE", "SHADOW", "CONTROL"];
pub const ROUTE_COLUMNS: [&str; 5] = ["ROUTE", "PAIRS", "STATUSES", "PRODUCTION P50, P99", "SHADOW P50, P99"];

/// Such as `2 differences in 400 pairs, over 5m; the control is default/v1:80`.
pub fn summary(shadow: &ShadowReport) -> String {
    let control = shadow.control.as_ref().map_or("there is no control".into(), |name| format!("the control is {name}"));
    format!("{}, over {}; {control}", shadow.reason, seconds(shadow.seconds))
}

pub fn findings(shadow: &ShadowReport, standing: Standing) -> Vec<&Finding> {
    shadow.findings.iter().filter(|finding| finding.standing == standing).collect()
}

pub fn difference(finding: &Finding) -> String {
    format!("{} {}", finding.kind.words(), finding.subject).trim_end().into()
}

pub fn finding_row(shadow: &ShadowReport, finding: &Finding) -> [String; 4] {
    let share = |count: u64| format!("{count} ({:.1}%)", 100.0 * count as f64 / finding.pairs.max(1) as f64);
    let control = shadow.control.as_ref().map_or("-".into(), |_| share(finding.counts.seen.control));
    [finding.route.clone(), difference(finding), share(finding.counts.seen.shadow), control]
}

pub fn route_row(route: &RouteReport) -> [String; 5] {
    let statuses: Vec<_> = route.statuses.iter().map(|(both, count)| format!("{both}: {count}")).collect();
    let percentiles =
        |own: &Option<Percentiles>| own.map_or("-".into(), |own| format!("{}, {}", time(own.p50), time(own.p99)));
    let latency = route.latency.map(percentiles);
    [route.route.clone(), route.pairs.to_string(), statuses.join(", "), latency.production, latency.shadow]
}

/// The labelled lines of an example.
pub fn example_lines(example: &Example) -> [(&'static str, &str); 4] {
    [
        ("request", &example.request),
        ("id", &example.id),
        ("production", &example.production),
        ("shadow", &example.shadow),
    ]
}

/// What a reader should know besides the tables.
pub fn notes(shadow: &ShadowReport) -> Vec<String> {
    let mut notes = Vec::new();
    if shadow.refused_without_credentials > 0 {
        notes.push(format!(
            "Stripped credentials explain {} answers of 401 or 403: those requests had a header of mirror-strip-headers.",
            shadow.refused_without_credentials
        ));
    }
    if !shadow.uncompared.is_empty() {
        let reasons: Vec<_> = shadow.uncompared.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        notes.push(format!("Not compared: {}.", reasons.join(", ")));
    }
    if !shadow.always_differing.is_empty() {
        let fields = Vec::from_iter(shadow.always_differing.iter().map(String::as_str)).join(", ");
        notes
            .push(format!("These always differ. If they should, add a control or put them in mirror-ignore: {fields}"));
    }
    notes
}

/// A latency with about two digits.
pub fn time(seconds: f64) -> String {
    let (number, unit) = if seconds < 1.0 { (seconds * 1e3, "ms") } else { (seconds, "s") };
    let decimals = if number < 0.995 { 2 } else { usize::from(number < 9.95) };
    format!("{number:.decimals$} {unit}")
}

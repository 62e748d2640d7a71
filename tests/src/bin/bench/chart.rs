//! The headline measures as bars.

use std::fmt::Write;

use crate::report::{Report, figure};

/// The measures that are drawn, and which way is better.
const PANELS: [(&str, &str); 3] =
    [("probes", "more"), ("p99 with eight busy loops", "less"), ("memory, full size", "less")];
/// The width of the column of labels, in pixels.
const LABELS: f64 = 210.0;
/// The width of the longest bar, in pixels.
const BARS: f64 = 400.0;

/// The chart as SVG, unless the report has none of its measures.
pub fn draw(report: &Report) -> Option<String> {
    let mut body = String::new();
    let mut y = 8.0;
    for (name, better) in PANELS {
        let Some(measure) = report.measures.iter().find(|measure| measure.name == name) else { continue };
        y += 24.0;
        let _ = writeln!(
            body,
            r#"<text x="12" y="{y}" font-weight="bold">{name} ({}): {better} is better</text>"#,
            measure.unit
        );
        let longest = measure.values.iter().map(|(_, samples)| samples.median()).fold(0.0, f64::max);
        for (who, samples) in &measure.values {
            y += 22.0;
            let width = (samples.median() / longest * BARS).max(1.0);
            let colour = if who.starts_with("nodepulse") { "#1b7f5c" } else { "#8a94a0" };
            let _ = writeln!(
                body,
                r#"<text x="{}" y="{y}" text-anchor="end">{who}</text><rect x="{LABELS}" y="{}" width="{width:.0}" height="16" fill="{colour}"/><text x="{:.0}" y="{y}">{}</text>"#,
                LABELS - 8.0,
                y - 13.0,
                LABELS + width + 6.0,
                figure(samples.median())
            );
        }
        y += 10.0;
    }
    let open = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{}" font-family="sans-serif" font-size="13" fill="#1c2128">"##,
        y + 6.0
    );
    (!body.is_empty()).then(|| format!("{open}\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"))
}

//! The headline measures as bars.

use std::fmt::Write;

use crate::figures::{Figures, figure, items, text};

/// The measures that are drawn, and which way is better.
const PANELS: [(&str, &str); 3] =
    [("health checks", "more"), ("p99 with eight busy loops", "less"), ("memory, full size", "less")];
/// The width of the column of labels, in pixels.
const LABELS: f64 = 210.0;
/// The width of the longest bar, in pixels.
const BARS: f64 = 400.0;

/// The chart as SVG, unless the figures have none of its measures.
pub fn draw(figures: &Figures) -> Option<String> {
    let mut body = String::new();
    let mut y = 8.0;
    for (name, better) in PANELS {
        let Some(measure) = figures.measures.iter().find(|measure| measure["name"] == name) else { continue };
        y += 24.0;
        let _ = writeln!(
            body,
            r#"<text x="12" y="{y}" font-weight="bold">{name} ({}): {better} is better</text>"#,
            text(&measure["unit"])
        );
        let values = items(&measure["values"]).iter();
        let bars = values.map(|value| (text(&value["of"]), value["median"].as_f64().expect("a median")));
        let longest = bars.clone().map(|(_, median)| median).fold(0.0, f64::max);
        for (who, median) in bars {
            y += 22.0;
            let width = (median / longest * BARS).max(1.0);
            let colour = if who.starts_with("nodepulse") { "#1b7f5c" } else { "#8a94a0" };
            let _ = writeln!(
                body,
                r#"<text x="{}" y="{y}" text-anchor="end">{who}</text><rect x="{LABELS}" y="{}" width="{width:.0}" height="16" fill="{colour}"/><text x="{:.0}" y="{y}">{}</text>"#,
                LABELS - 8.0,
                y - 13.0,
                LABELS + width + 6.0,
                figure(median)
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

//! One route's latencies as SVG: for each time, the share of responses that have begun by then.

use maud::{Markup, html};
use nodepulse_diff::{Histogram, Sides};

const WIDTH: f64 = 380.0;
const HEIGHT: f64 = 150.0;
// The edges of the plot.
const LEFT: f64 = 42.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 22.0;

/// `None` without any latency.
pub fn draw(route: &str, latencies: &Sides<Histogram>) -> Option<Markup> {
    let exponents =
        || latencies.named().into_iter().flat_map(|(_, own)| own.cumulative()).map(|(time, _)| time.log10());
    let first = exponents().reduce(f64::min)?.floor();
    let last = exponents().fold(first + 1.0, f64::max).ceil();
    let x = |exponent: f64| (LEFT + (exponent - first) / (last - first) * (RIGHT - LEFT)).round();
    let y = |share: f64| (BOTTOM - share * (BOTTOM - TOP)).round();
    let steps = |histogram: &Histogram| {
        let steps = histogram.cumulative().map(|(time, share)| format!("H{}V{}", x(time.log10()), y(share)));
        format!("M{LEFT} {BOTTOM}{}H{RIGHT}", steps.collect::<String>())
    };
    Some(html! {
        svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label={ "Latencies of " (route) } {
            @for share in [0.0, 0.5, 1.0] {
                path.grid d={ "M" (LEFT) " " (y(share)) "H" (RIGHT) } {}
                text x=(LEFT - 6.0) y=(y(share) + 4.0) text-anchor="end" { (share * 100.0) "%" }
            }
            @for exponent in first as i32..=last as i32 {
                path.grid d={ "M" (x(exponent.into())) " " (TOP) "V" (BOTTOM) } {}
                text x=(x(exponent.into())) y=(HEIGHT - 6.0) text-anchor="middle" { (power_of_ten(exponent)) }
            }
            @for (side, histogram) in latencies.named().into_iter().rev().filter(|(_, own)| own.count() > 0) {
                path.curve.(side) d=(steps(histogram)) {}
            }
        }
    })
}

/// Such as `100 µs`.
fn power_of_ten(exponent: i32) -> String {
    let (shift, unit) = match exponent {
        ..-3 => (6, "µs"),
        -3..0 => (3, "ms"),
        0.. => (0, "s"),
    };
    format!("{} {unit}", 10_f64.powi(exponent + shift))
}

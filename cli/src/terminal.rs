//! Writing for people: colour, columns, and text from the cluster kept as text.

use std::{
    io::{self, Write},
    time::Duration,
};

use anstyle::AnsiColor;
use nodepulse_api::Verdict;

/// Writes to standard output, without the colours of [`paint`] unless that is a terminal which wants them.
pub fn print(text: &str) -> anyhow::Result<()> {
    write(anstream::stdout(), text)
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    write(io::stdout(), &(serde_json::to_string_pretty(value)? + "\n"))
}

/// A reader that has had enough, such as `head`, is no error.
fn write(mut output: impl Write, text: &str) -> anyhow::Result<()> {
    match output.write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Text with its control characters spelled out, so that it cannot move the cursor or forge a line.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
}

/// Like [`plain`], for text whose line breaks are our own.
pub fn plain_lines(text: &str) -> String {
    text.lines().map(plain).collect::<Vec<_>>().join("\n")
}

/// A verdict in a word for people. Headers and JSON have [`Verdict::word`].
pub fn label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Bound => "ok",
        Verdict::Empty => "empty",
        Verdict::Neg => "n/a",
        Verdict::Fail => "fail",
    }
}

/// Text in its verdict's colour.
pub fn paint(verdict: Verdict, text: &str) -> String {
    let colour = match verdict {
        Verdict::Bound => AnsiColor::Green,
        Verdict::Empty | Verdict::Fail => AnsiColor::Red,
        Verdict::Neg => AnsiColor::Yellow,
    };
    let style = colour.on_default();
    format!("{style}{text}{style:#}")
}

/// Rows in aligned columns, as kubectl prints them.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        [header.map(String::from)].into_iter().chain(rows).map(|row| row.map(|cell| plain(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("   ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A time in whole seconds, such as `2m 5s`.
pub fn seconds(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()
}

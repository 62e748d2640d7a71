//! What `status` and `explain` both draw.

use std::fmt::Write;

use nodepulse_api::{MirrorStatus, Reason};

use crate::terminal::{label, paint, plain};

pub fn draw(tree: &Reason) -> String {
    let mut text = String::new();
    draw_node(&mut text, tree, "", "");
    text
}

/// Draws a node after `lead`, and its children after `indent`.
fn draw_node(text: &mut String, node: &Reason, lead: &str, indent: &str) {
    let verdict = paint(node.verdict, &format!("[{}]", label(node.verdict)));
    let _ = writeln!(text, "{lead}{verdict} {}: {}", plain(&node.name), plain(&node.reason));
    for (at, child) in node.children.iter().enumerate() {
        let (branch, below) = if at + 1 == node.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw_node(text, child, &format!("{indent}{branch}"), &format!("{indent}{below}"));
    }
}

/// How a Service's sampled requests have ended.
pub fn outcomes(mirror: &MirrorStatus) -> String {
    let mut text = format!("  {:>8} sampled\n", mirror.sampled);
    for ended in &mirror.outcomes {
        let shadow = if ended.shadow.is_empty() { String::new() } else { format!(", for {}", ended.shadow) };
        let _ = writeln!(text, "  {:>8} {}", ended.count, plain(&format!("{}{shadow}", ended.outcome)));
    }
    text
}

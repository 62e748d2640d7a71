//! Turning requests' paths into a bounded number of templates, such as `GET /orders/{n}`.

use std::collections::{HashMap, HashSet};

/// Segments of a path that are looked at.
const DEPTH_MAX: usize = 8;
/// Words that may follow one template. Any further ones are taken for names, as those of products.
const WORDS_MAX: usize = 32;
/// Words in all templates together.
const ALL_WORDS_MAX: usize = 512;
const GRPC_PATH_MAX: usize = 200;
const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];

/// The words that have been seen in paths.
#[derive(Default)]
pub(super) struct Templates {
    /// By the template that they follow.
    words: HashMap<String, HashSet<String>>,
    word_count: usize,
}

impl Templates {
    /// The method and the template of a request. Learns the path's words while there is room for them.
    pub fn route(&mut self, method: &str, path: &str) -> String {
        let mut template = String::new();
        for (depth, segment) in path.strip_prefix('/').unwrap_or(path).split('/').take(DEPTH_MAX + 1).enumerate() {
            let word = if depth == DEPTH_MAX {
                "…"
            } else if is_number(segment) {
                "{n}"
            } else if is_identifier(segment) {
                "{id}"
            } else if self.admits(&template, segment) {
                segment
            } else {
                "{name}"
            };
            template = format!("{template}/{word}");
        }
        format!("{} {template}", if METHODS.contains(&method) { method } else { "OTHER" })
    }

    /// The route of a gRPC call. Its service and method are never data, whatever they look like.
    pub fn grpc_route(&mut self, path: &str) -> String {
        let is_kept = path.len() <= GRPC_PATH_MAX && self.admits(path.rsplit_once('/').unwrap_or_default().0, path);
        format!("gRPC {}", if is_kept { path } else { "/{name}" })
    }

    fn admits(&mut self, template: &str, word: &str) -> bool {
        let known = self.words.get(template);
        if known.is_some_and(|words| words.contains(word)) {
            return true;
        }
        let has_room = self.word_count < ALL_WORDS_MAX && known.is_none_or(|words| words.len() < WORDS_MAX);
        if has_room {
            self.words.entry(template.into()).or_default().insert(word.into());
            self.word_count += 1;
        }
        has_room
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a path's segment or a JSON key looks like data: a number, a date, a UUID, a token or an email address.
pub(super) fn is_identifier(text: &str) -> bool {
    let is_address = text.find('@').is_some_and(|at| at > 0) || text.contains("%40");
    is_number(text) || is_address || text.len() > 40 || text.bytes().filter(u8::is_ascii_digit).count() >= 4
}

//! Comparing two responses' content types and bodies.

use nodepulse_diff::Kind;
use serde_json::Value;

use super::{
    decode::decoded,
    difference::{Difference, Uncompared, excerpt},
    json::{self, Dialect},
    protobuf,
};
use crate::{
    model::Comparison,
    tap::{BodyError, CapturedResponse, grpc},
};

/// How two responses differ, with no field ignored. For the fuzz target.
#[doc(hidden)]
pub fn differences(production: &CapturedResponse, shadow: &CapturedResponse) -> Option<usize> {
    let options = Comparison { reads_bodies: true, control: None, ignored: Vec::new(), keeps_examples: true };
    compare(production, shadow, &options).ok().map(|differences| differences.len())
}

pub(super) fn compare(
    production: &CapturedResponse,
    shadow: &CapturedResponse,
    options: &Comparison,
) -> Result<Vec<Difference>, Uncompared> {
    let media_type = &production.head.media_type;
    if *media_type != shadow.head.media_type {
        let [ours, theirs] = [production, shadow].map(|response| match &*response.head.media_type {
            "" => "none".into(),
            name => format!("{name:.60}"),
        });
        return Ok(vec![Difference::new(Kind::ContentType, format!("{ours} → {theirs}"))]);
    }
    if (&production.head.encodings, &production.body) == (&shadow.head.encodings, &shadow.body) {
        return Ok(Vec::new());
    }

    if grpc::is_media_type(media_type.as_bytes()) {
        compare_messages(production, shadow, options)
    } else {
        compare_documents(production, shadow, options)
    }
}

fn compare_messages(
    production: &CapturedResponse,
    shadow: &CapturedResponse,
    options: &Comparison,
) -> Result<Vec<Difference>, Uncompared> {
    let ours = protobuf::messages(production)?;
    let theirs = match protobuf::messages(shadow) {
        Err(Uncompared::Body(BodyError::Malformed)) => return Ok(undecodable()),
        other => other?,
    };
    Ok(json::differences(&protobuf::parse(&ours)?, &protobuf::parse(&theirs)?, Dialect::Protobuf, options))
}

/// For when the shadow's body cannot be decoded, and production's can.
fn undecodable() -> Vec<Difference> {
    vec![Difference::new(Kind::Body, "cannot be decoded")]
}

fn compare_documents(
    production: &CapturedResponse,
    shadow: &CapturedResponse,
    options: &Comparison,
) -> Result<Vec<Difference>, Uncompared> {
    let ours = decoded(&production.body, &production.head.encodings)?;
    let theirs = match decoded(&shadow.body, &shadow.head.encodings) {
        Err(Uncompared::Body(BodyError::Malformed)) => return Ok(undecodable()),
        other => other?,
    };
    if ours == theirs {
        return Ok(Vec::new());
    }
    if [&ours, &theirs].into_iter().any(|body| has_too_many_objects(body)) {
        return Err(BodyError::TooLarge.into());
    }
    // Servers send JSON under all sorts of content types.
    if let (Some(ours), Some(theirs)) = (parse(&ours), parse(&theirs)) {
        return Ok(json::differences(&ours, &theirs, Dialect::Json, options));
    }
    if options.ignored.iter().any(|pattern| pattern.covers("$", false)) {
        return Ok(Vec::new());
    }
    let same_len = ours.iter().zip(&*theirs).take_while(|(ours, theirs)| ours == theirs).count();
    let from_there = |body: &[u8]| excerpt(&String::from_utf8_lossy(&body[same_len.saturating_sub(20)..]));
    let values = options.keeps_examples.then(|| [from_there(&ours), from_there(&theirs)]);
    Ok(vec![Difference { values, ..Difference::new(Kind::Body, "") }])
}

/// An object takes over 600 bytes of memory, however few it has in the body.
fn has_too_many_objects(body: &[u8]) -> bool {
    const OBJECTS_MAX: usize = 32768;
    body.iter().filter(|byte| **byte == b'{').count() > OBJECTS_MAX
}

fn parse(body: &[u8]) -> Option<Value> {
    let mut document: Value = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()?;
    document.sort_all_objects();
    Some(document)
}

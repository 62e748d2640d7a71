//! Finding a parameter in a URL's query. Of several with one name, the first counts.

use std::borrow::Cow;

/// A parameter's value, with the escapes undone in both its name and its value.
pub fn decoded<'a>(query: &'a str, name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(query.as_bytes()).find(|(own, _)| own == name).map(|(_, value)| value)
}

/// A parameter's value as it is written, if its name is written without escapes.
///
/// The agent's own servers read queries this way. The responder looks for the plain word `verbose`, and a health check
/// must get the same answer from the kernel as from hyper.
pub fn literal<'a>(query: &'a str, name: &str) -> Option<&'a str> {
    query.split('&').find_map(|pair| match pair.strip_prefix(name)? {
        "" => Some(""),
        rest => rest.strip_prefix('='),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_readings_differ_only_in_escapes() {
        for (query, as_written, unescaped) in [
            ("", None, None),
            ("key", Some(""), Some("")),
            ("keys=1&akey=2&a=key", None, None),
            ("keys=1&&key=2=3&key=4", Some("2=3"), Some("2=3")),
            ("key=a+b%26%zz", Some("a+b%26%zz"), Some("a b&%zz")),
            ("k%65y=1&key=2", Some("2"), Some("1")),
        ] {
            assert_eq!(literal(query, "key"), as_written, "{query}");
            assert_eq!(decoded(query, "key").as_deref(), unescaped, "{query}");
        }
    }
}

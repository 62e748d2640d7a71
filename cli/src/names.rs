//! Objects' names, as kubectl takes them. They end up in URLs, so each is checked here.

/// A Service's name, and its namespace if the argument has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    pub namespace: Option<String>,
    pub name: String,
    /// The word before the slash, if that has been taken for the kind.
    pub kind: Option<&'static str>,
}

impl ServiceName {
    /// Such as `default/web`.
    pub fn key(&self, default_namespace: &str) -> String {
        format!("{}/{}", self.namespace.as_deref().unwrap_or(default_namespace), self.name)
    }
}

/// Reads `web`, `svc/web` or `shop/web`.
pub fn service(text: &str) -> Result<ServiceName, String> {
    let (prefix, rest) = text.split_once('/').map_or((None, text), |(prefix, rest)| (Some(prefix), rest));
    let kind = ["svc", "service", "services"].into_iter().find(|kind| prefix == Some(kind));
    Ok(ServiceName { namespace: prefix.filter(|_| kind.is_none()).map(name).transpose()?, name: name(rest)?, kind })
}

/// Reads `worker-1` or `node/worker-1`.
pub fn node(text: &str) -> Result<String, String> {
    match text.split_once('/') {
        Some(("no" | "node" | "nodes", rest)) => name(rest),
        _ => name(text),
    }
}

pub fn name(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed) {
        Ok(text.into())
    } else {
        Err("expected a name of lower-case letters, digits, '-' and '.'".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_a_kind_or_else_a_namespace() {
        let keys = ["web", "svc/web", "services/web", "shop/web"].map(|text| service(text).unwrap().key("own"));
        assert_eq!(keys, ["own/web", "own/web", "own/web", "shop/web"]);
        assert_eq!(["a.b", "node/a.b"].map(node), [Ok("a.b".into()), Ok("a.b".into())]);
    }

    #[test]
    fn nothing_that_would_change_a_url_is_a_name() {
        for text in ["", "..", "svc/", "a/b/c", "web?scope=node", "Web", "a b", "a,b=c"] {
            assert!(service(text).is_err() && node(text).is_err(), "{text:?}");
        }
    }
}

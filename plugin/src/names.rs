//! Objects' names, as kubectl takes them. They end up in URLs, so each is checked here.

/// A Service's name, and its namespace if the argument has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    pub namespace: Option<String>,
    pub name: String,
}

impl ServiceName {
    /// Such as `default/web`.
    pub fn key(&self, default_namespace: &str) -> String {
        format!("{}/{}", self.namespace.as_deref().unwrap_or(default_namespace), self.name)
    }
}

/// Reads `web`, `svc/web`, or `shop/web` as `nodepulse explain` takes it.
pub fn service(text: &str) -> Result<ServiceName, String> {
    match text.split_once('/') {
        None => Ok(ServiceName { namespace: None, name: name(text)? }),
        Some(("svc" | "service" | "services", rest)) => Ok(ServiceName { namespace: None, name: name(rest)? }),
        Some((namespace, rest)) => Ok(ServiceName { namespace: Some(name(namespace)?), name: name(rest)? }),
    }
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
        let web =
            |namespace: Option<&str>| Ok(ServiceName { namespace: namespace.map(Into::into), name: "web".into() });
        assert_eq!(["web", "svc/web", "services/web"].map(service), [web(None), web(None), web(None)]);
        assert_eq!(service("shop/web"), web(Some("shop")));
        assert_eq!(["a.b", "node/a.b"].map(node), [Ok("a.b".into()), Ok("a.b".into())]);
    }

    #[test]
    fn nothing_that_would_change_a_url_is_a_name() {
        for text in ["", "..", "svc/", "a/b/c", "web?scope=node", "Web", "a b", "a,b=c"] {
            assert!(service(text).is_err() && node(text).is_err(), "{text:?}");
        }
    }
}

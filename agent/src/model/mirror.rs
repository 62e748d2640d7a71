//! What a mirror rule is made of, whether it comes from annotations or from a route.

use std::fmt;

use hyper::{Method, header::HeaderName};

use super::{
    Key,
    reader::{AnnotationReader, PREFIX},
};

/// A share of requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rate {
    /// A request is sampled if its 32-bit hash is below this.
    pub threshold: u64,
    text: String,
}

impl Rate {
    /// The threshold that every hash is below.
    pub(crate) const ALL: u64 = 1 << 32;

    pub fn percent(percent: f64) -> Option<Self> {
        Self::new(percent / 100.0, format!("{percent}%"))
    }

    pub fn fraction(numerator: u32, denominator: u32) -> Option<Self> {
        Self::new(f64::from(numerator) / f64::from(denominator), format!("{numerator}/{denominator}"))
    }

    pub fn is_all(&self) -> bool {
        self.threshold == Self::ALL
    }

    fn new(share: f64, text: String) -> Option<Self> {
        (0.0..=1.0).contains(&share).then(|| Self { threshold: (share * Self::ALL as f64).ceil() as u64, text })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// One of a Service's ports, by number or by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortRef {
    Number(u16),
    Name(String),
}

impl PortRef {
    pub fn is(&self, port: &NamedPort) -> bool {
        match self {
            Self::Number(number) => port.number == *number,
            Self::Name(name) => *port.name == **name,
        }
    }
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.escape_debug().fmt(f),
        }
    }
}

/// A TCP port of a Service or of its endpoints. The name, which may be empty, ties the two together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedPort {
    pub name: Box<str>,
    pub number: u16,
}

/// A shadow Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backend {
    pub service: Key,
    pub port: PortRef,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service, self.port)
    }
}

/// Which requests and headers must not reach a shadow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restraint {
    /// The methods that may be copied. `None` for all.
    pub methods: Option<Vec<Method>>,
    /// The headers that are removed from every copy.
    pub strip: Vec<HeaderName>,
    /// Prefixes of whole path segments, without a slash at their end. No request under one is copied.
    #[doc(hidden)]
    pub excluded_paths: Vec<String>,
}

impl Restraint {
    pub(super) fn read(reader: &mut AnnotationReader) -> Self {
        let methods = |text: &str| {
            list(text, |word| word.to_ascii_uppercase().parse().ok()).filter(|methods| !methods.is_empty())
        };
        // Without these a copy would not be the same request, or none at all.
        let is_optional = |name: &HeaderName| !matches!(name.as_str(), "host" | "content-length" | "transfer-encoding");
        let headers = |text: &str| list(text, |word| word.parse().ok().filter(is_optional));
        const HEADERS: &str =
            "a list of up to 1 KiB, such as \"Authorization, Cookie\", without Host or framing headers";
        const PATHS: &str = "a list of up to 1 KiB, such as \"/login, /admin\"";
        // A wildcard or a query would match nothing, and so let through what was meant to be kept back.
        let is_plain = |path: &str| path.starts_with('/') && !path.contains(['*', '?', ' ']);
        let paths = |text: &str| list(text, |path| is_plain(path).then(|| path.trim_end_matches('/').into()));
        Self {
            excluded_paths: reader.read("mirror-exclude-paths", PATHS, paths).unwrap_or_default(),
            methods: reader.read("mirror-methods", "a list of up to 1 KiB, such as \"GET, HEAD\"", methods),
            strip: reader.read("mirror-strip-headers", HEADERS, headers).unwrap_or_default(),
        }
    }

    pub fn allows(&self, method: &str) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.iter().any(|allowed| allowed == method))
    }

    /// The restraint that keeps from a shadow all that either of the two does.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let mut methods = self.methods.clone().or_else(|| other.methods.clone());
        if let Some(methods) = &mut methods {
            methods.retain(|method| other.allows(method.as_str()));
        }
        let excluded_paths = [&self.excluded_paths[..], &other.excluded_paths].concat();
        Self { methods, strip: [&self.strip[..], &other.strip].concat(), excluded_paths }
    }
}

/// Reads a list with commas. `None` if it is too long, or if an item is invalid.
pub(super) fn list<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    if text.len() > 1024 {
        return None;
    }
    text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(item).collect()
}

/// What a Service's `mirror-*` annotations say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MirrorOptions {
    /// The restraint holds for the Service's routes too.
    Valid { rule: Option<AnnotatedMirror>, restraint: Restraint },
    /// A restraint may have been meant, so not even routes mirror.
    NotUnderstood,
}

/// The one mirror rule that a Service's annotations can give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnnotatedMirror {
    /// The Service's own port whose requests are copied.
    pub port: NamedPort,
    pub backend: Backend,
    pub rate: Rate,
}

impl MirrorOptions {
    /// Reads the last of the `mirror-*` annotations. The reader must have read no others, since any problem stops the
    /// mirroring.
    pub(super) fn read(reader: &mut AnnotationReader, namespace: &str, ports: &[NamedPort]) -> Self {
        let backend = reader.read("mirror-to", BACKEND, |text| backend(namespace, text));
        let percent = reader.read("mirror-percent", "a number from 0 to 100", percent);
        let fraction = reader.read("mirror-fraction", "a fraction up to 1, such as \"1/1000\"", fraction);
        let restraint = Restraint::read(reader);
        let has_two_rates = percent.is_some() && fraction.is_some();

        let rule = if reader.has_problems() || reader.has_unread("mirror") {
            Err(format!("a {PREFIX}mirror annotation is not understood"))
        } else {
            AnnotatedMirror::new(backend, fraction.or(percent), ports)
        };
        match rule {
            Ok(rule) => {
                if has_two_rates {
                    reader.report(format!("{PREFIX}mirror-percent is ignored: {PREFIX}mirror-fraction wins"));
                }
                Self::Valid { rule, restraint }
            }
            Err(cause) => {
                reader.report(format!("nothing is mirrored: {cause}"));
                Self::NotUnderstood
            }
        }
    }

    pub fn rule(&self) -> Option<&AnnotatedMirror> {
        match self {
            Self::Valid { rule, .. } => rule.as_ref(),
            Self::NotUnderstood => None,
        }
    }
}

impl AnnotatedMirror {
    /// The rule for a Service with these `ports`. `None` if the annotations only restrain its routes.
    fn new(backend: Option<Backend>, rate: Option<Rate>, ports: &[NamedPort]) -> Result<Option<Self>, String> {
        let (backend, rate) = match (backend, rate) {
            (Some(backend), Some(rate)) => (backend, rate),
            (None, None) => return Ok(None),
            (None, Some(_)) => return Err(format!("{PREFIX}mirror-to is missing")),
            (Some(_), None) => {
                return Err(format!("{PREFIX}mirror-to needs {PREFIX}mirror-percent or {PREFIX}mirror-fraction"));
            }
        };
        let port = ports.iter().find(|port| ports.len() == 1 || backend.port.is(port)).ok_or_else(|| {
            format!("unless the Service has just one TCP port, {PREFIX}mirror-to must name one that it has too")
        })?;
        Ok(Some(Self { port: port.clone(), backend, rate }))
    }
}

/// What [`backend`] accepts.
pub(super) const BACKEND: &str = "a Service and its port, such as \"shadow:80\"";

/// Reads `name:port`.
pub(super) fn backend(namespace: &str, text: &str) -> Option<Backend> {
    let (name, port) = text.split_once(':').filter(|(_, port)| (1..=63).contains(&port.len()))?;
    let port = port.parse().map_or_else(|_| PortRef::Name(port.into()), PortRef::Number);
    Some(Backend { service: Key::new(namespace, name).ok()?, port })
}

fn percent(text: &str) -> Option<Rate> {
    Rate::percent(text.strip_suffix('%').unwrap_or(text).trim().parse().ok()?)
}

fn fraction(text: &str) -> Option<Rate> {
    let (numerator, denominator) = text.split_once('/')?;
    Rate::fraction(numerator.trim().parse().ok()?, denominator.trim().parse().ok()?)
}

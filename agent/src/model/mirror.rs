//! What a mirror rule is made of, whether it comes from annotations or from an HTTPRoute.

use std::fmt;

use hyper::{Method, header::HeaderName};

use super::{
    Key,
    reader::{PREFIX, Reader},
};

/// A share of requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rate {
    /// A request is taken if its 32-bit draw is below this.
    pub threshold: u64,
    text: String,
}

impl Rate {
    const ALL: f64 = (1_u64 << 32) as f64;

    pub fn percent(percent: f64) -> Option<Self> {
        Self::new(percent / 100.0, format!("{percent}%"))
    }

    pub fn fraction(numerator: u32, denominator: u32) -> Option<Self> {
        Self::new(f64::from(numerator) / f64::from(denominator), format!("{numerator}/{denominator}"))
    }

    fn new(share: f64, text: String) -> Option<Self> {
        (0.0..=1.0).contains(&share).then(|| Self { threshold: (share * Self::ALL).ceil() as u64, text })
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

/// What is kept from a shadow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restraint {
    /// Empty for all.
    pub methods: Vec<Method>,
    pub strip: Vec<HeaderName>,
}

impl Restraint {
    pub(super) fn read(reader: &mut Reader) -> Self {
        fn list<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
            text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(item).collect()
        }
        let methods = |text: &str| {
            list(text, |word| word.to_ascii_uppercase().parse().ok()).filter(|methods| !methods.is_empty())
        };
        // Without these a copy would not be the same request, or none at all.
        let is_optional = |name: &HeaderName| !matches!(name.as_str(), "host" | "content-length" | "transfer-encoding");
        let headers = |text: &str| list(text, |word| word.parse().ok().filter(is_optional));
        const HEADERS: &str = "a list such as \"Authorization, Cookie\", without Host and the framing headers";
        Self {
            methods: reader.read("mirror-methods", "a list such as \"GET, HEAD\"", methods).unwrap_or_default(),
            strip: reader.read("mirror-strip-headers", HEADERS, headers).unwrap_or_default(),
        }
    }
}

/// The rule in a Service's `mirror-*` annotations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnnotatedMirror {
    pub backend: Backend,
    pub rate: Rate,
    pub restraint: Restraint,
}

impl AnnotatedMirror {
    /// Any fault in the `mirror-*` annotations turns the whole rule off.
    pub(super) fn read(reader: &mut Reader, namespace: &str) -> Option<Self> {
        if !reader.has_unread("mirror") {
            return None;
        }
        let backend = |text: &str| {
            let (name, port) = text.split_once(':').filter(|(_, port)| !port.is_empty())?;
            let port = port.parse().map_or_else(|_| PortRef::Name(port.into()), PortRef::Number);
            Some(Backend { service: Key::new(namespace, name).ok()?, port })
        };
        let percent = |text: &str| Rate::percent(text.strip_suffix('%').unwrap_or(text).trim().parse().ok()?);
        let fraction = |text: &str| {
            let (numerator, denominator) = text.split_once('/')?;
            Rate::fraction(numerator.trim().parse().ok()?, denominator.trim().parse().ok()?)
        };

        let before = reader.complaints();
        let backend = reader.read("mirror-to", "a Service and its port, such as \"shadow:80\"", backend);
        let percent = reader.read("mirror-percent", "a number from 0 to 100", percent);
        let fraction = reader.read("mirror-fraction", "a fraction up to 1, such as \"1/1000\"", fraction);
        let restraint = Restraint::read(reader);
        let both = percent.is_some() && fraction.is_some();
        let cause = match (backend, fraction.or(percent)) {
            _ if reader.complaints() > before || reader.has_unread("mirror") => {
                format!("a {PREFIX}mirror annotation is not understood")
            }
            (None, _) => format!("{PREFIX}mirror-to is missing"),
            (_, None) => format!("{PREFIX}mirror-to needs {PREFIX}mirror-percent or {PREFIX}mirror-fraction"),
            (Some(backend), Some(rate)) => {
                if both {
                    reader.complain(format!("{PREFIX}mirror-percent is ignored: {PREFIX}mirror-fraction wins"));
                }
                return Some(Self { backend, rate, restraint });
            }
        };
        reader.complain(format!("nothing is mirrored: {cause}"));
        None
    }
}

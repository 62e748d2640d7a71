//! The places where the responder's programs attach, and their names.

use std::fmt;

/// A way in which a program is attached to an interface. Hooks that are no longer wanted are detached in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum HookKind {
    /// The TC program as a `bpf` filter, on a kernel without TCX.
    Filter,
    /// The TC program through a TCX link.
    Tcx,
    /// The XDP program through a link, in the driver.
    Xdp,
}

impl HookKind {
    const ALL: [Self; 3] = [Self::Filter, Self::Tcx, Self::Xdp];

    /// The kind's name in an [`Attachment`](crate::model::Attachment).
    pub fn api_name(self) -> &'static str {
        match self {
            Self::Filter => "tc-filter",
            Self::Tcx => "tcx",
            Self::Xdp => "xdp",
        }
    }

    /// How the names of this kind's pins start. Other releases look for the same names.
    fn pin_prefix(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Tcx => "tc",
            Self::Xdp => "xdp",
        }
    }
}

impl fmt::Display for HookKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Filter => "TC filter",
            Self::Tcx => "TCX link",
            Self::Xdp => "XDP link",
        })
    }
}

/// One hook of one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct HookId {
    pub kind: HookKind,
    /// The interface's index.
    pub index: u32,
}

impl HookId {
    pub fn new(kind: HookKind, index: u32) -> Self {
        Self { kind, index }
    }

    /// The name of this hook's pin, such as `tc-2`.
    pub fn pin_name(self) -> String {
        format!("{}-{}", self.kind.pin_prefix(), self.index)
    }

    /// The hook that a pin belongs to. `None` if the name is not one of ours.
    pub fn from_pin_name(name: &str) -> Option<Self> {
        let (prefix, index) = name.split_once('-')?;
        let kind = HookKind::ALL.into_iter().find(|kind| kind.pin_prefix() == prefix)?;
        Some(Self { kind, index: index.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pins_have_the_names_that_the_first_release_gave_them() {
        for (kind, name) in [(HookKind::Filter, "filter-12"), (HookKind::Tcx, "tc-12"), (HookKind::Xdp, "xdp-12")] {
            let hook = HookId::new(kind, 12);
            assert_eq!(hook.pin_name(), name);
            assert_eq!(HookId::from_pin_name(name), Some(hook));
        }
    }

    #[test]
    fn other_names_belong_to_no_hook() {
        for name in ["", "tc", "tc-", "tcx-2", "tc-eth0", "tc--2", "tc-2-old", "tc-4294967296"] {
            assert_eq!(HookId::from_pin_name(name), None, "{name}");
        }
    }
}

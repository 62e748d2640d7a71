//! The machines that a release is built for.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    #[value(alias = "x86_64", alias = "x86_64-unknown-linux-gnu")]
    Amd64,
    #[value(alias = "aarch64", alias = "aarch64-unknown-linux-gnu")]
    Arm64,
}

impl Target {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// As images and Debian name it, and as compilers do.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Amd64 => ("amd64", "x86_64"),
            Self::Arm64 => ("arm64", "aarch64"),
        }
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.names().1)
    }

    pub fn compiler(self) -> String {
        format!("{}-linux-gnu-gcc", self.names().1)
    }
}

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

    /// The architecture as images and Debian name it.
    pub fn debian_name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The architecture as compilers name it.
    pub fn gnu_name(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.gnu_name())
    }

    /// What makes cargo build for this target on another machine.
    pub fn cargo_flags(self) -> [String; 2] {
        let triple = self.triple();
        [format!("--target={triple}"), format!("--config=target.{triple}.linker={:?}", self.compiler())]
    }

    /// The C compiler that links for this target.
    pub fn compiler(self) -> String {
        format!("{}-linux-gnu-gcc", self.gnu_name())
    }
}

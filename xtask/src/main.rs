//! `cargo xtask`: set-up, builds, tests and benchmarks. It must build on a machine that has only Rust.

#[path = "../../tests/src/artefact/catalogue.rs"]
mod catalogue;
#[path = "../../agent-ebpf/toolchain.rs"]
mod toolchain;

mod shell;
mod target;

mod setup;

mod dist;
mod other_tree;
mod released;

mod artefacts;

mod fuzz;
mod lab;
mod lint;
mod test;

use std::process::ExitCode;

use clap::Parser;
use setup::Need;
use target::Target;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what is missing, saying what and from where
    Setup {
        /// How much to install
        #[arg(default_value = "test")]
        need: Need,
    },
    /// Build the kernel programs alone; `cargo build` does this too
    BuildEbpf,
    /// Show the agent answering health checks in a small lab
    Demo,
    /// Run every test; or those that a filter chooses, building only what they need
    Test {
        /// Passed on to the test programs: a filter such as `parity`, or `--nocapture`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run some of the tests with the arm64 binary, on an arm64 kernel under QEMU
    TestArm64,
    /// Compare failed requests with kube-proxy alone and with the agent, over many seeds
    Differential {
        /// Such as `--seeds 1..=20`, `--events 12` and `--clusters 3`
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check the formatting, run clippy with warnings denied, and compile the last release's fuzz targets
    Lint,
    /// Measure the agent beside kube-proxy and nginx
    Bench {
        /// The parts to run [default: all]
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the fuzz targets, all at once
    Fuzz {
        #[arg(long, default_value = "600")]
        seconds: u32,
    },
    /// Make a tarball with the agent, the kubectl plugin and completions, its checksum, and a manifest for krew
    Dist {
        /// [default: this machine's]
        #[arg(long)]
        target: Option<Target>,
        /// The folder on the web that the tarball will be in, for krew's manifest
        #[arg(long)]
        url: Option<String>,
    },
    /// Make an OCI image, without any registry
    Image {
        /// One architecture, or with commas both in one image [default: this machine's]
        #[arg(long, value_delimiter = ',')]
        target: Vec<Target>,
    },
}

fn main() -> ExitCode {
    let done = match Task::parse() {
        Task::Setup { need } => setup::run(need),
        Task::BuildEbpf => build_ebpf(),
        Task::Demo => lab::demo(),
        Task::Test { arguments } => test::run(&arguments),
        Task::TestArm64 => lab::arm64(),
        Task::Differential { arguments } => lab::differential(&arguments),
        Task::Fuzz { seconds } => fuzz::run(seconds),
        Task::Dist { target, url } => dist::tarball(target.unwrap_or(Target::HOST), url.as_deref()).map(drop),
        Task::Image { target } => match target[..] {
            [] => dist::image(Target::HOST).map(drop),
            [one] => dist::image(one).map(drop),
            _ => dist::multi_architecture_image().map(drop),
        },
        Task::Lint => lint::run(),
        Task::Bench { arguments } => lab::bench(&arguments),
    };
    if let Err(error) = done {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn build_ebpf() -> anyhow::Result<()> {
    setup::run(Need::Build)?;
    let target_dir = shell::target_dir().join("ebpf");
    shell::run(toolchain::cargo("build", &shell::workspace(), &target_dir).arg("--bins"))?;
    shell::step(&format!("The objects are in {}", target_dir.join(toolchain::target()).join("ebpf").display()));
    Ok(())
}

//! The fuzz targets, on the stable toolchain and so without a sanitizer. The parsers hold no `unsafe`.

use std::{fs, process::Command};

use anyhow::ensure;

use crate::{
    setup::{self, Need},
    shell::{self, has, step},
    target::Target,
};

const TARGETS: [&str; 7] = ["responder", "tap", "manifests", "answer", "reassembler", "response", "http2"];

/// Runs every target at once.
pub fn run(seconds: u32) -> anyhow::Result<()> {
    setup::run(Need::Build)?;
    setup::only(&["c++"])?;
    if !has("cargo-fuzz") {
        step("Installing cargo-fuzz with cargo");
        shell::run(&mut shell::cargo(&["install", "--locked", "cargo-fuzz"]))?;
    }
    let folder = shell::target_dir().join("fuzz");
    shell::run(
        shell::cargo(&[
            "fuzz",
            "build",
            "--sanitizer=none",
            "--features=libfuzzer",
            "--codegen-units=16",
            "--target-dir",
        ])
        .arg(&folder)
        // Optimising the whole agent again for each target would take half an hour.
        .env("CARGO_PROFILE_RELEASE_LTO", "off"),
    )?;

    step(&format!("Fuzzing for {seconds} s; the logs and any failing inputs go to {}", folder.display()));
    let start = |name: &str| {
        let corpus = folder.join("corpus").join(name);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(folder.join(Target::HOST.triple()).join("release").join(name));
        fuzzer
            .current_dir(&folder)
            .arg(format!("-max_total_time={seconds}"))
            .args(["-timeout=20", "-use_value_profile=1"]);
        fuzzer.arg(format!("-dict={}", shell::workspace().join("fuzz/words.dict").display())).arg(corpus);
        fuzzer.args((name == "manifests").then(|| shell::workspace().join("examples")));
        fuzzer.stderr(fs::File::create(folder.join(name).with_extension("log"))?).spawn()
    };
    let mut failed = Vec::new();
    for (name, fuzzer) in TARGETS.into_iter().zip(TARGETS.map(start)) {
        if !fuzzer?.wait()?.success() {
            failed.push(name);
        }
        let log = fs::read_to_string(folder.join(name).with_extension("log"))?;
        eprintln!("{name}: {}", log.lines().last().unwrap_or_default());
    }
    ensure!(failed.is_empty(), "these targets failed: {}", failed.join(", "));
    Ok(())
}

//! What the command line says about itself.

use crate::{agent::nodepulse, tools::run};

#[test]
fn there_is_a_version_help_with_examples_and_completions() {
    assert_eq!(run(&mut nodepulse("--version")), format!("nodepulse {}\n", env!("CARGO_PKG_VERSION")));
    for command in ["", "run", "status", "explain"] {
        assert!(run(&mut nodepulse(&format!("{command} --help"))).contains("Examples:"), "{command}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&mut nodepulse(&format!("completions {shell}"))).contains("proxy-health-url"), "{shell}");
    }
}

#[test]
fn a_bad_value_says_what_is_accepted() {
    for (arguments, accepted) in [
        ("run --mode alone", "beside-proxy, standalone"),
        ("run --lease 30", "from 2s to 24h, such as 30s"),
        ("run --admin-addr 10290", "such as 127.0.0.1:10290"),
        ("run --probe-sources 10.0.0/8", "such as 10.0.0.0/8"),
        ("run --node-port-addresses eth0", "`primary` or a range"),
        ("run --proxy-health-url localhost:10256", "or `none`"),
        ("run --drain-on-taint a:noschedule", "KEY[=VALUE][:EFFECT]"),
        ("run --drain-on-taint a/b-", "KEY[=VALUE][:EFFECT]"),
        ("run --drain-on-label a:b", "KEY[=VALUE], such as"),
        ("run --node-name a,b", "lower-case letters"),
        ("run --node-health-port 0", "1..=65535"),
        ("explain Web", "lower-case letters"),
    ] {
        let output = nodepulse(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(accepted), "{arguments}: {output:?}");
    }
}

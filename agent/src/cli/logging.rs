use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

use super::flags::LogFormat;

/// The libraries log every retry, and the agent reports the same trouble once.
const DEFAULT_FILTER: &str = "off,nodepulse=info";

pub fn start(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    match format {
        LogFormat::Text => logger.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}

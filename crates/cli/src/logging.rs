//! The log on standard error.

use anyhow::Context;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

use crate::output::escape;

const LEVEL_VARIABLE: &str = "TIDEMILL_LOG";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start(format: LogFormat, default_level: &str) -> anyhow::Result<()> {
    let levels = std::env::var(LEVEL_VARIABLE).unwrap_or_else(|_| format!("{default_level},sqlx=error"));
    let filter =
        EnvFilter::try_new(levels).with_context(|| format!("{LEVEL_VARIABLE} is not a log filter"))?;
    // Left on, a closed standard error would be reported on standard error, which panics.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    let log = log.with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Json => log.json().flatten_event(true).init(),
        LogFormat::Text => {
            // Fields hold users' text, which must not forge a line or steer the terminal.
            let fields = debug_fn(|line, field, value| {
                let value = escape(&format!("{value:?}"));
                if field.name() == "message" {
                    line.write_str(&value)
                } else {
                    write!(line, "{field}={value}")
                }
            });
            log.with_ansi(false).with_target(false).fmt_fields(fields.delimited(" ")).init();
        }
    }
    Ok(())
}

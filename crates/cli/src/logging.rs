//! The log on standard error.

use std::fmt;

use anyhow::Context;
use chrono::{SecondsFormat, Utc};
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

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
            log.with_ansi(false).fmt_fields(fields.delimited(" ")).event_format(Line).init();
        }
    }
    Ok(())
}

/// What happened comes first, then the attempt that it happened in.
struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        cx: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let now = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
        write!(line, "{now} {:>5} ", event.metadata().level())?;
        cx.format_fields(line.by_ref(), event)?;
        let names_its_attempt = event.metadata().fields().field("attempt").is_some();
        for span in cx.event_scope().filter(|_| !names_its_attempt).into_iter().flatten() {
            if let Some(fields) = span.extensions().get::<FormattedFields<N>>() {
                write!(line, " {fields}")?;
            }
        }
        writeln!(line)
    }
}

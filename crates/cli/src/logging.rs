//! The log on standard error.

use std::fmt;

use anyhow::{Context, ensure};
use chrono::{SecondsFormat, Utc};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

use crate::log_thread::LogThread;
use crate::output::escape;

const LEVEL_VARIABLE: &str = "TIDEMILL_LOG";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// The log is complete once the result has been dropped.
pub(crate) fn start(format: LogFormat, default_level: &str) -> anyhow::Result<LogThread> {
    let filter = filter(default_level).with_context(|| format!("{LEVEL_VARIABLE} is not a log filter"))?;
    let thread = LogThread::start()?;
    let lines = thread.lines.clone();
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || lines.clone());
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
    Ok(thread)
}

fn filter(default_level: &str) -> anyhow::Result<EnvFilter> {
    let given = std::env::var(LEVEL_VARIABLE).unwrap_or_default();
    let levels = if given.trim().is_empty() { default_level } else { given.trim() };
    // Any other word would be taken for the name of a module, and silence all the rest.
    for word in levels.split(',').filter(|word| !word.is_empty() && !word.contains('=')) {
        let is_level = word.parse::<LevelFilter>().is_ok();
        ensure!(is_level, "{word:?} is not a level; use off, error, warn, info, debug or trace");
    }
    // The driver's warnings can quote a password.
    Ok(EnvFilter::try_new(format!("sqlx=error,{levels}"))?)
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

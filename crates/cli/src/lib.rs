#![doc = include_str!("../README.md")]

mod arguments;
mod commands;
mod database;
mod log_thread;
mod logging;
mod node;
mod output;
mod signals;

use std::process::ExitCode;
use std::sync::LazyLock;

use chrono::Utc;
use clap::Parser;
use tidemill_queue_db::redact;
use tidemill_stack::Report;

use crate::commands::Command;
use crate::logging::LogFormat;

static VERSION: LazyLock<String> =
    LazyLock::new(|| format!("{} (tzdata {})", env!("CARGO_PKG_VERSION"), tidemill_spec::tzdata_version()));

/// Background jobs on the database you already have.
#[derive(Parser)]
#[command(name = "tidemill", version = VERSION.as_str())]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
struct Global {
    /// The database: postgres://…, sqlite:PATH or memory
    #[arg(long, global = true, value_name = "URL", default_value = "sqlite:tidemill.db")]
    #[arg(env = "TIDEMILL_DB", hide_env_values = true)]
    db: String,
    /// Refuse to run, rather than migrate, if the database is not up to date
    #[arg(long, global = true)]
    no_migrate: bool,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    /// The form of the log on standard error; TIDEMILL_LOG sets its level
    #[arg(long, global = true, value_name = "FORMAT", env = "TIDEMILL_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

/// Ends a command with exit code 1 when it has already said why.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
struct Reported;

/// Runs the command that this process was started with. The code is 0 when done, 1 when refused or failed, and 2
/// after wrong usage.
pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => {
            let format = cli.global.log_format;
            execute(cli).map_or_else(|error| report(&error, format), |()| ExitCode::SUCCESS)
        }
        Err(help) if !help.use_stderr() => help.exit(),
        Err(usage) => {
            output::note(without_passwords(usage.to_string()).trim_end());
            ExitCode::from(2)
        }
    }
}

fn execute(Cli { command, global }: Cli) -> anyhow::Result<()> {
    let _log = logging::start(global.log_format, command.log_level())?;
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command.run(&global));
    // An abandoned handler may never end, so the process does not wait for what is left.
    runtime.shutdown_background();
    result
}

fn report(error: &anyhow::Error, format: LogFormat) -> ExitCode {
    if let Some(faults) = error.downcast_ref::<Report>() {
        output::note(faults);
    } else if let Some(tidemill_stack::Error::File(faults)) = error.downcast_ref() {
        output::note(faults);
    } else if !error.is::<Reported>() {
        let mut text = error.to_string();
        for cause in error.chain().skip(1).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        if let Some(error) = error.downcast_ref::<tidemill_queue_db::Error>() {
            text += &format!(" ({})", error.code());
        }
        let text = without_passwords(text);
        match format {
            LogFormat::Text => output::note(format_args!("error: {text}")),
            LogFormat::Json => {
                output::note(serde_json::json!({"timestamp": Utc::now(), "level": "ERROR", "message": text}));
            }
        }
    }
    ExitCode::FAILURE
}

/// Errors quote arguments, and a database URL may have been given in the wrong place.
fn without_passwords(mut text: String) -> String {
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        let value =
            argument.split_once('=').filter(|(flag, _)| flag.starts_with("--")).map_or(&*argument, |it| it.1);
        if value.contains("://") {
            text = text.replace(value, &redact(value));
        }
    }
    text
}

use std::path::PathBuf;

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat, SubsecRound, Utc};
use serde::Serialize;
use tidemill_spec::{Job, Schedule, parse_instant, quoted};

use crate::{Global, Reported, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A stack file
    #[arg(required_unless_present = "cron", conflicts_with = "cron", value_parser = crate::arguments::file())]
    stack: Option<PathBuf>,
    /// One of its jobs [default: all]
    job: Option<String>,
    /// A cron expression, in place of a stack
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    cron: Option<String>,
    /// The IANA zone of the cron expression
    #[arg(
        long,
        value_name = "TZ",
        default_value = "UTC",
        conflicts_with = "stack",
        allow_hyphen_values = true
    )]
    timezone: String,
    /// List the fires after this instant, such as 2030-01-31T12:00:00Z [default: now]
    #[arg(long, value_name = "INSTANT", value_parser = parse_instant)]
    after: Option<DateTime<Utc>>,
    /// How many fires to list for each schedule
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
}

#[derive(Serialize)]
struct Forecast<'a> {
    name: &'a str,
    enabled: bool,
    schedule: &'a Schedule,
    words: String,
    next: Vec<DateTime<Utc>>,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let after = self.after.unwrap_or_else(|| Utc::now().trunc_subsecs(0));
        let fires =
            |schedule: &Schedule| schedule.fires_after(after).take(self.count as usize).collect::<Vec<_>>();
        let Some(path) = &self.stack else {
            let schedule = Schedule::cron(self.cron.as_deref().unwrap_or_default(), &self.timezone)?;
            let next = fires(&schedule);
            return if global.json {
                output::json(&next)
            } else {
                print(&schedule.to_string(), &schedule, &next)
            };
        };
        let stack = tidemill_stack::read_stack(path).map_err(|report| {
            output::note(report);
            Reported
        })?;
        let jobs = match &self.job {
            Some(name) => std::slice::from_ref(
                stack.job(name).with_context(|| format!("{} has no job {}", path.display(), quoted(name)))?,
            ),
            None => stack.jobs(),
        };
        let forecasts = jobs.iter().map(|job: &Job| Forecast {
            name: job.name(),
            enabled: job.enabled(),
            schedule: job.schedule(),
            words: job.schedule().to_string(),
            next: if job.enabled() { fires(job.schedule()) } else { Vec::new() },
        });
        if global.json {
            return output::json(&forecasts.collect::<Vec<_>>());
        }
        if jobs.is_empty() {
            output::note("the stack has no jobs");
        }
        for (index, Forecast { name, enabled, schedule, words, next }) in forecasts.enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            let remark = match schedule {
                _ if !enabled => "; disabled",
                Schedule::Interval(_) => ", counted here as if it had just been registered",
                _ => "",
            };
            print(&format!("{gap}{name}: {words}{remark}"), schedule, &next)?;
        }
        Ok(())
    }
}

fn print(title: &str, schedule: &Schedule, fires: &[DateTime<Utc>]) -> Result<()> {
    output::line(title)?;
    if fires.is_empty() {
        return output::line("no coming fires");
    }
    let rows = fires.iter().map(|&fire| {
        let local = schedule.timezone().map_or(fire.fixed_offset(), |zone| zone.local(fire));
        [
            local.format("%a %Y-%m-%d %H:%M:%S %:z").to_string(),
            fire.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        ]
    });
    output::table(&["LOCAL", "UTC"], rows)
}

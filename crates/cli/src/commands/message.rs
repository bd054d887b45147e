//! `tidemill message`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use chrono::SecondsFormat;
use tidemill_queue_db::{Error, Filter, Json, MessageId, Queue, Record, Status};

use crate::{Global, output};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Show everything that is stored about a message
    Show(Id),
    /// Cancel a pending or running message, and those that wait for it
    Cancel(Id),
    /// Wait until a message has ended and show it; fail unless it completed
    Wait(Id),
    /// List messages, newest first
    List {
        #[command(flatten)]
        page: Page,
        /// Only those in this status; may be repeated
        #[arg(long, value_delimiter = ',')]
        status: Vec<Status>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Id {
    /// The id that the publish printed
    id: String,
}

impl Id {
    /// Ids are opaque to users, so one of the wrong shape is refused as an unknown one is, and not as wrong usage.
    fn parse(&self) -> Result<MessageId> {
        Ok(self.id.parse()?)
    }
}

/// Which messages to list.
#[derive(clap::Args)]
pub(crate) struct Page {
    /// Only those of this queue
    queue: Option<String>,
    /// Only those of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only those with this text in their payload, last error or idempotency key
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    /// How many to pass over first
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
}

impl Args {
    pub(crate) async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Show(id) => show(&*global.open_to_read().await?, id.parse()?, global).await,
            Self::Cancel(id) => {
                let (id, database) = (id.parse()?, global.open_to_operate().await?);
                database.cancel(id).await?;
                show(&database, id, global).await
            }
            Self::Wait(id) => {
                let record = global.open_to_read().await?.wait(id.parse()?).await?;
                print(&record, global)?;
                ensure!(
                    record.status == Status::Completed,
                    "message {} ended as {}",
                    record.id,
                    record.status
                );
                Ok(())
            }
            Self::List { page, status } => page.list(status, global).await,
        }
    }
}

impl Page {
    pub(super) async fn list(self, statuses: Vec<Status>, global: &Global) -> Result<()> {
        let Self { queue, group, search: text, limit, offset } = self;
        let filter = Filter { queue, statuses, group, text, limit, offset, ..Filter::default() };
        let records = global.open_to_read().await?.list(&filter).await?;
        if global.json {
            output::json(&records)?;
        } else {
            let header = ["ID", "QUEUE", "STATUS", "ATTEMPTS", "PUBLISHED", "PAYLOAD", "LAST ERROR"];
            output::table(&header, records.iter().map(row))?;
        }
        if records.len() == limit as usize {
            output::note(format_args!(
                "there may be more; go on with --offset {}",
                offset.saturating_add(limit)
            ));
        }
        Ok(())
    }
}

fn row(record: &Record) -> [String; 7] {
    [
        record.id.to_string(),
        record.queue.clone(),
        record.status.to_string(),
        format!("{}/{}", record.attempts, record.max_attempts),
        record.created_at.to_rfc3339_opts(SecondsFormat::Secs, true),
        output::shorten(record.data.as_str()),
        output::shorten(record.last_error.as_deref().unwrap_or_default()),
    ]
}

async fn show(queue: &Queue, id: MessageId, global: &Global) -> Result<()> {
    print(&queue.get(id).await?.ok_or(Error::NotFound(id))?, global)
}

/// The fields are those of the JSON form, so that neither can show less than the other.
fn print(record: &Record, global: &Global) -> Result<()> {
    const FIRST: [&str; 6] = ["id", "queue", "status", "data", "attempts", "maxAttempts"];
    if global.json {
        return output::json(record);
    }
    let mut fields: BTreeMap<String, Json> = Json::new(record)?.decode()?;
    fields.remove("errors");
    let first = FIRST.map(|name| fields.remove_entry(name));
    let rows = first.into_iter().flatten().chain(fields).map(|(name, value)| {
        let text = value.decode::<String>().ok().filter(|_| name != "data");
        [name, text.unwrap_or_else(|| value.to_string())]
    });
    let incidents = record.errors.iter().map(|incident| {
        let at = incident.at.to_rfc3339_opts(SecondsFormat::Millis, true);
        [format!("attempt {}", incident.attempt), format!("{at} {}", incident.message)]
    });
    let lines = rows.chain(incidents).map(|[name, value]| format!("{name:<16} {}\n", output::escape(&value)));
    output::verbatim(&lines.collect::<String>())
}

//! `tidemill records`

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Global, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An object that a stack or a package declares
    object: String,
    /// Only the records that pass this filter, such as '{"amount": {"$gt": 100}}'
    #[arg(long = "where", value_name = "JSON")]
    filter: Option<String>,
    /// How many to show [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// How many to pass over first
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
}

impl Args {
    pub(crate) async fn run(self, global: &Global) -> Result<()> {
        let mut query = json!({ "offset": self.offset });
        if let Some(filter) = &self.filter {
            query["where"] = serde_json::from_str::<Value>(filter).context("--where is not JSON")?;
        }
        if let Some(limit) = self.limit {
            query["limit"] = limit.into();
        }
        let database = global.open_to_read().await?;
        let records = tidemill_stack::inspect(&database, &self.object).await?.find(query).await?;
        if global.json {
            return output::json(&records);
        }
        let Some(first) = records.first() else { return output::line("no records") };
        let mut fields: Vec<_> = first.keys().map(String::as_str).collect();
        fields.sort_by_key(|&field| field != "id");
        let cell = |value: Option<&Value>| output::shorten(&value.map(output::cell).unwrap_or_default());
        output::table(
            &fields,
            records.iter().map(|record| fields.iter().map(|&field| cell(record.get(field)))),
        )
    }
}

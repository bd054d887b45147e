//! Publishes large messages and gives each up after a moment, as a web server does whose clients hang up.
//! It starts when its input closes, and prints the kernel's account of its memory before and after.

use std::time::Duration;

use anyhow::{Context, Result};
use tidemill_queue_db::{Database, Json, Message, PublishOptions};
use tokio::task::JoinSet;

const PRODUCERS: usize = 16;
const MESSAGES_EACH: usize = 128;
const PAYLOAD_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_millis(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let database = Database::connect(&std::env::args().nth(1).context("give a database URL")?).await?;
    let payload = Json::new(&"x".repeat(PAYLOAD_BYTES))?;
    print_peak_memory()?;
    std::io::read_to_string(std::io::stdin())?;

    let mut producers = JoinSet::new();
    for _ in 0..PRODUCERS {
        let (database, payload) = (database.clone(), payload.clone());
        producers.spawn(async move {
            for _ in 0..MESSAGES_EACH {
                let copy = Json::from_stored(payload.as_str().to_owned());
                let message = Message::from_parts("q", copy, PublishOptions::default());
                _ = tokio::time::timeout(PATIENCE, database.publish(message)).await;
            }
        });
    }
    producers.join_all().await;
    print_peak_memory()
}

fn print_peak_memory() -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    println!("{}", peak.context("the kernel reports no peak memory")?.trim());
    Ok(())
}

//! Schedules that publish a payload.

use serde::Serialize;
use serde_json::json;
use tidemill_queue_core::{Filter, Message, Payload, Record, Retry};
use tidemill_queue_db::Database;
use tidemill_scheduler::{Error, Jobs, Misfire, Schedule, Scheduler, StoredSchedule};

use crate::rig::*;

on_every_adapter!(
    a_node_without_code_publishes_the_payload,
    an_upsert_keeps_the_due_time_of_an_unchanged_schedule,
    thousands_that_are_due_together_are_each_published_once,
    spent_and_cancelled_ones_are_deleted,
    they_commit_and_roll_back_with_the_callers_transaction,
);

#[derive(Serialize)]
struct Digest {
    customer: u64,
}

impl Payload for Digest {
    const QUEUE: &'static str = "digest";
    const RETRY: Retry = Retry::times(6);
}

/// Fires what is due, and returns all that has been published, oldest first.
async fn published(rig: &Rig) -> TestResult<Vec<Record>> {
    Scheduler::new(rig.queue()).fire_due().await?;
    let all = rig.queue().list(&Filter { limit: 10_000, ..Filter::queue("digest") }).await?;
    Ok(all.into_iter().rev().collect())
}

async fn a_node_without_code_publishes_the_payload(rig: &Rig) -> TestResult {
    let (key, at_eight) = ("digest/'; ünï", Schedule::cron("0 8 * * *", "Asia/Kolkata")?);
    let message = Message::from(Digest { customer: u64::MAX }).group("acme").metadata(json!({"plan": "\0"}));
    rig.jobs.schedule(key, at_eight, message).await?;
    rig.advance(3 * HOUR).await?;

    let [record] = &published(rig).await?[..] else { panic!("one was due") };
    assert_eq!(record.data.as_str(), r#"{"customer":18446744073709551615}"#);
    assert_eq!(
        (record.scheduled_for, record.max_attempts, record.group.as_deref()),
        (minute(150), 7, Some("acme"))
    );
    assert_eq!(
        record.metadata,
        Some(json!({"plan": "\0", "schedule": key, "scheduledFor": minute(150)}).into())
    );
    assert!(rig.jobs.list_all(None).await?.is_empty());

    let keyed = Message::from(Digest { customer: 1 }).idempotency_key("once");
    assert_eq!(rig.jobs.schedule("keyed", every(HOUR), keyed).await.unwrap_err().code(), "VALIDATION_ERROR");
    Ok(())
}

async fn an_upsert_keeps_the_due_time_of_an_unchanged_schedule(rig: &Rig) -> TestResult {
    for customer in [1, 2] {
        rig.jobs.schedule("digest", every(HOUR), Digest { customer }).await?;
        rig.advance(30 * MINUTE).await?;
    }
    let published: Vec<_> =
        published(rig).await?.iter().map(|it| (it.scheduled_for, it.data.to_string())).collect();
    assert_eq!(published, [(minute(60), r#"{"customer":2}"#.to_owned())]);
    Ok(())
}

async fn thousands_that_are_due_together_are_each_published_once(rig: &Rig) -> TestResult {
    let hourly = Schedule::cron("@hourly", "UTC")?;
    let digest = |customer: u64| {
        StoredSchedule::new(customer.to_string(), hourly.clone(), Digest { customer }).misfire(Misfire::All)
    };
    rig.jobs.schedule_all((0..2100).map(digest)).await?;
    rig.advance(2 * HOUR).await?;
    let nodes = [Scheduler::new(rig.queue()), Scheduler::new(rig.queue())];
    tokio::try_join!(nodes[0].fire_due(), nodes[1].fire_due())?;
    let published = published(rig).await?;
    let distinct: std::collections::HashSet<_> =
        published.iter().map(|it| (&it.data, it.scheduled_for)).collect();
    assert_eq!((published.len(), distinct.len()), (4200, 4200));
    Ok(())
}

async fn spent_and_cancelled_ones_are_deleted(rig: &Rig) -> TestResult {
    for (key, at) in [("past", -1), ("spent", 1), ("cancelled", 1), ("paused", 1)] {
        rig.jobs.schedule(key, Schedule::once(minute(at))?, Digest { customer: 1 }).await?;
    }
    rig.jobs.cancel("cancelled").await?;
    rig.jobs.pause("paused").await?;
    rig.advance(MINUTE).await?;
    assert_eq!(published(rig).await?.len(), 1);
    assert_eq!(rig.jobs.list_all(Some("")).await?.iter().map(|it| &it.name).collect::<Vec<_>>(), ["paused"]);
    assert!(matches!(rig.jobs.cancel("spent").await, Err(Error::NotFound(_))));
    Ok(())
}

async fn they_commit_and_roll_back_with_the_callers_transaction(rig: &Rig) -> TestResult {
    macro_rules! replace_old_by_new {
        ($queue:expr) => {
            rig.jobs.schedule("old", every(HOUR), Digest { customer: 1 }).await?;
            for (commit, left) in [(false, "old"), (true, "new")] {
                let mut transaction = $queue.pool().begin().await?;
                let mut jobs = Jobs::in_tx($queue.in_tx(&mut transaction));
                jobs.schedule("new", every(HOUR), Digest { customer: 2 }).await?;
                assert!(jobs.cancel("old").await? && !jobs.cancel("unknown").await?);
                drop(jobs);
                if commit {
                    transaction.commit().await?
                } else {
                    transaction.rollback().await?
                }
                assert_eq!(
                    rig.jobs.list_all(Some("")).await?.iter().map(|it| &it.name).collect::<Vec<_>>(),
                    [left]
                );
            }
        };
    }
    match &rig.database {
        Database::Sqlite(queue) => {
            replace_old_by_new!(queue);
        }
        Database::Postgres(queue) => {
            replace_old_by_new!(queue);
        }
        _ => {}
    }
    Ok(())
}

#[tokio::test]
async fn a_schedule_that_an_open_transaction_holds_delays_no_other() -> TestResult {
    let Some(rig) = Rig::postgres().await? else { return Ok(()) };
    let Database::Postgres(queue) = &rig.database else { unreachable!() };
    for key in ["held", "free"] {
        rig.jobs.schedule(key, every(MINUTE), Digest { customer: 1 }).await?;
    }
    let mut transaction = queue.pool().begin().await?;
    Jobs::in_tx(queue.in_tx(&mut transaction))
        .schedule("held", every(MINUTE), Digest { customer: 2 })
        .await?;
    rig.advance(MINUTE).await?;
    assert_eq!(published(&rig).await?.len(), 1);
    transaction.commit().await?;
    assert_eq!(published(&rig).await?[1].data.as_str(), r#"{"customer":2}"#);
    rig.remove().await
}

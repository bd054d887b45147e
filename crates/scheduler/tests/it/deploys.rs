//! Old and new definitions side by side.

use tidemill_queue_core::{MessageId, Status};
use tidemill_scheduler::{Job, Overlap, Schedule};

use crate::rig::*;

on_every_adapter!(
    old_nodes_fire_by_the_newest_definition,
    a_fire_that_is_due_outlives_a_change_of_schedule,
    a_removed_job_stops_although_an_old_node_runs_on,
    a_new_job_waits_for_a_node_that_knows_it,
    the_retry_of_a_removed_job_is_given_up_and_reported,
    the_check_names_a_retry_that_outlives_its_job,
);

fn cron(expression: &str) -> tidemill_spec::JobBuilder {
    Job::builder("job", Schedule::cron(expression, "UTC").unwrap()).overlap(Overlap::Allow)
}

/// Leaves a run of the job `dropped` waiting for its retry.
async fn fail_once(rig: &Rig) -> TestResult<MessageId> {
    let job = minutely("dropped").retry_policy(retries(1, SECOND)).build()?;
    let old = rig.node(rig.set().job(job, async |_| Err("a bug".into()))).await?;
    let run = rig.jobs.trigger("dropped", None).await?;
    old.run_until_idle().await?;
    Ok(run)
}

async fn old_nodes_fire_by_the_newest_definition(rig: &Rig) -> TestResult {
    let old = rig.node_with(cron("*/2 * * * *")).await?;
    rig.advance(2 * MINUTE).await?;
    old.fire_due().await?;
    // The new schedule has the instant that was just fired, too.
    let new = rig.node_with(cron("2,3,7 * * * *")).await?;
    for _ in 0..6 {
        tokio::try_join!(old.fire_due(), new.fire_due())?;
        rig.advance(MINUTE).await?;
    }
    assert_eq!(rig.fires("job").await?, [2, 3, 7].map(minute));
    Ok(())
}

async fn a_fire_that_is_due_outlives_a_change_of_schedule(rig: &Rig) -> TestResult {
    rig.node_with(cron("0 3 * * *")).await?;
    rig.advance(3 * HOUR + MINUTE).await?;
    let new = rig.node_with(cron("0 4 * * *")).await?;
    rig.advance(HOUR).await?;
    new.fire_due().await?;
    assert_eq!(rig.fires("job").await?, [180, 240].map(minute));
    Ok(())
}

async fn a_removed_job_stops_although_an_old_node_runs_on(rig: &Rig) -> TestResult {
    let old = rig.node_with(minutely("dropped")).await?;
    rig.node_with(minutely("other")).await?;
    rig.advance(MINUTE).await?;
    old.run_until_idle().await?;
    assert!(rig.fires("dropped").await?.is_empty() && rig.jobs.get("dropped").await?.cancelled);
    Ok(())
}

async fn a_new_job_waits_for_a_node_that_knows_it(rig: &Rig) -> TestResult {
    let old = rig.node(rig.set()).await?;
    let new = rig.node_with(minutely("added")).await?;
    rig.advance(MINUTE).await?;
    old.run_until_idle().await?;
    assert_eq!((rig.fires("added").await?.len(), rig.outcomes("added").await?.len()), (1, 0));
    new.run_until_idle().await?;
    assert_eq!(rig.outcomes("added").await?, ["1 success"]);
    Ok(())
}

async fn the_retry_of_a_removed_job_is_given_up_and_reported(rig: &Rig) -> TestResult {
    let run = fail_once(rig).await?;
    rig.node(rig.set()).await?.run_until_idle().await?;
    assert_eq!(rig.queue().get(run).await?.map(|it| it.status), Some(Status::Cancelled));
    assert!(matches!(&rig.failures.lock()[..], [it] if it.job == "dropped" && it.reason.contains("removed")));
    Ok(())
}

async fn the_check_names_a_retry_that_outlives_its_job(rig: &Rig) -> TestResult {
    fail_once(rig).await?;
    rig.jobs.cancel("dropped").await?;
    assert!(rig.jobs.check().await?.is_empty());
    rig.advance(2 * MINUTE).await?;
    assert!(matches!(&rig.jobs.check().await?[..], [it] if it.reason.contains("no node has taken it")));
    Ok(())
}

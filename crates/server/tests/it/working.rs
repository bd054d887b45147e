//! Claims, heartbeats and outcomes.

use std::time::Duration;

use serde_json::{Value, json};
use tidemill_queue_core::{Clock, QueueOptions, Status};
use tidemill_queue_memory::MemoryQueue;
use tidemill_server::Server;
use tokio::sync::oneshot;

use crate::support::{Site, assert_holds, listener, refusal, tokens, wait_for};

async fn site_with_clock() -> (Site, Clock) {
    let clock = Clock::manual(chrono::Utc::now());
    (Site::on(&MemoryQueue::with_clock(clock.clone()), tokens()).await, clock)
}

/// The server's grace for lapsed leases is in proportion to the lease, so a short one keeps tests short.
async fn claim_briefly(site: &Site, limit: u32) -> Vec<Value> {
    let request = json!({ "queues": ["q"], "worker": "w", "limit": limit, "leaseMs": 3, "waitMs": 30_000 });
    serde_json::from_value(site.post("/claims", request).await["messages"].take()).unwrap()
}

async fn until_a_worker_polls(site: &Site) {
    wait_for("a long poll", async || site.get("/workers").await.get(0).cloned()).await;
}

#[tokio::test]
async fn progress_survives_a_failed_attempt_and_the_result_is_kept() {
    let (site, clock) = site_with_clock().await;
    let id = site.publish("q", json!({ "data": 1 })).await;

    let first = site.claim("q").await;
    assert_eq!(site.report(&first, "heartbeat", json!({ "progress": 40 })).await["cancelled"], false);
    site.report(&first, "fail", json!({ "error": "boom" })).await;
    clock.advance(Duration::from_secs(1));

    let second = site.claim("q").await;
    assert_eq!((&second["attempt"], &second["progress"]), (&json!(2), &json!(40)));
    site.report(&second, "complete", json!({ "result": "done" })).await;
    // A worker that missed the answer may send it again.
    site.report(&second, "complete", json!({ "result": "done" })).await;

    let record = site.get(&format!("/messages/{id}")).await;
    assert_eq!(
        [&record["status"], &record["result"], &record["errors"][0]["message"]],
        ["completed", "done", "boom"]
    );
}

#[tokio::test]
async fn a_release_uses_no_attempt_and_a_permanent_failure_ends_the_message() {
    let (site, clock) = site_with_clock().await;
    let id = site.publish("q", json!({ "data": 1 })).await;

    site.report(&site.claim("q").await, "release", json!({ "delayMs": 60_000 })).await;
    assert_eq!(site.post("/claims", json!({ "queues": ["q"], "worker": "w" })).await["messages"], json!([]));
    clock.advance(Duration::from_secs(60));
    site.report(&site.claim("q").await, "fail", json!({ "error": "no", "permanent": true })).await;

    let record = site.record(id).await;
    assert_eq!((record.status, record.attempts), (Status::Failed, 1));
}

#[tokio::test]
async fn a_holder_whose_lease_was_taken_over_changes_nothing() {
    let (site, clock) = site_with_clock().await;
    let id = site.publish("q", json!({ "data": 1 })).await;
    let stale = site.claim("q").await;
    clock.advance(Duration::from_secs(30));
    assert_eq!(claim_briefly(&site, 1).await[0]["lapses"], 1);

    for verb in ["heartbeat", "complete", "release"] {
        assert_holds(&refusal(site.reporting(&stale, verb, json!({}))).await, "409 LEASE_LOST");
    }
    assert_eq!(site.record(id).await.status, Status::Running);
}

#[tokio::test]
async fn a_server_that_has_just_started_lets_holders_renew() {
    let (site, clock) = site_with_clock().await;
    site.publish("q", json!({ "data": 1 })).await;
    let held = site.claim("q").await;
    clock.advance(Duration::from_secs(60));

    let restarted = Site::on(&site.queue, tokens()).await;
    let rival = restarted.post("/claims", json!({ "queues": ["q"], "worker": "rival" })).await;
    assert_eq!(rival["messages"], json!([]));
    restarted.report(&held, "heartbeat", json!({})).await;
}

#[tokio::test]
async fn a_suspect_message_comes_alone() {
    let (site, clock) = site_with_clock().await;
    site.publish("q", json!({ "data": "poison" })).await;
    for _ in 0..2 {
        claim_briefly(&site, 1).await;
        clock.advance(Duration::from_secs(1));
    }
    let neighbour = site.publish("q", json!({ "data": "harmless", "priority": 1 })).await;

    let claimed = claim_briefly(&site, 10).await;
    assert_eq!(
        (claimed.len(), &claimed[0]["data"], &claimed[0]["suspect"]),
        (1, &json!("poison"), &json!(true))
    );
    let neighbour = site.record(neighbour).await;
    assert_eq!((neighbour.status, neighbour.attempts, neighbour.lapses), (Status::Pending, 0, 0));
}

#[tokio::test]
async fn a_heartbeat_tells_of_a_cancellation() {
    let site = Site::start().await;
    let id = site.publish("q", json!({ "data": 1 })).await;
    let message = site.claim("q").await;
    site.post(&format!("/messages/{id}/cancel"), json!({})).await;

    assert_eq!(site.report(&message, "heartbeat", json!({})).await["cancelled"], true);
    assert_eq!(site.report(&message, "complete", json!({})).await["cancelled"], true);
    assert_eq!(site.record(id).await.status, Status::Cancelled);
}

#[tokio::test]
async fn a_long_poll_gets_a_message_once_it_is_published_and_due() {
    let options = QueueOptions { poll_interval: Duration::from_secs(3600), ..QueueOptions::default() };
    let site = Site::on(&MemoryQueue::new().with_options(options).unwrap(), tokens()).await;
    let publish = async {
        until_a_worker_polls(&site).await;
        site.publish("q", json!({ "data": "late", "delay": 50 })).await
    };
    let (message, id) = tokio::join!(site.claim("q"), publish);
    assert_eq!(message["id"], json!(id));
}

#[tokio::test]
async fn shutting_down_answers_long_polls() {
    let (queue, (listener, url), (stop, stopped)) =
        (MemoryQueue::new(), listener().await, oneshot::channel());
    let serving =
        tokio::spawn(Server::new(&queue, tokens()).serve(listener, async { stopped.await.unwrap() }));
    let site = Site::at(&queue, url);
    let shut_down = async {
        until_a_worker_polls(&site).await;
        stop.send(()).unwrap();
        serving.await.unwrap().unwrap();
    };
    let poll = site.post("/claims", json!({ "queues": ["q"], "worker": "w", "waitMs": 60_000 }));
    assert_eq!(tokio::join!(poll, shut_down).0["messages"], json!([]));
}

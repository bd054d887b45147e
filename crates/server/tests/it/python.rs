//! The example worker in Python, as its own process.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tidemill_queue_core::{Clock, QueueOptions, Status};
use tidemill_queue_memory::MemoryQueue;
use tokio::process::Command;

use crate::support::{Site, TOKEN, is_installed, tokens, wait_for};

#[tokio::test]
async fn the_python_worker_completes_fails_heeds_a_cancel_and_stops() {
    if !is_installed("python3") {
        return;
    }
    // The clock stands still, so that the short lease cannot lapse on a busy machine.
    let queue = MemoryQueue::with_clock(Clock::manual(chrono::Utc::now()));
    let options = QueueOptions { lease: Duration::from_millis(300), ..Default::default() };
    let site = Site::on(&queue.with_options(options).unwrap(), tokens()).await;
    let mut worker = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/python-worker/worker.py"))
        .envs([("TIDEMILL_URL", &*site.url), ("TIDEMILL_TOKEN", TOKEN), ("no_proxy", "*")])
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let reach = async |id, status| {
        wait_for("the worker", async || Some(site.record(id).await).filter(|it| it.status == status)).await
    };

    let good = site.publish("word-count", json!({ "data": { "text": "time and tide" } })).await;
    assert_eq!(reach(good, Status::Completed).await.result.unwrap().as_str(), r#"{"words": 3}"#);

    let bad = site.publish("word-count", json!({ "data": {}, "attempts": 1 })).await;
    assert_eq!(reach(bad, Status::Dlq).await.last_error.unwrap(), "KeyError: 'text'");

    let late = json!({ "data": { "text": "", "seconds": 3600 }, "timeoutMs": 1, "attempts": 1 });
    let late = reach(site.publish("word-count", late).await, Status::Dlq).await;
    assert_eq!(late.last_error.unwrap(), "TimeoutError: the attempt ran out of time");

    let slow = site.publish("word-count", json!({ "data": { "text": "", "seconds": 3600 } })).await;
    reach(slow, Status::Running).await;
    site.queue.cancel(slow).await.unwrap();
    reach(slow, Status::Cancelled).await;

    kill_process(Pid::from_raw(worker.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(worker.wait().await.unwrap().success());
}

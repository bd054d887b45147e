//! Setting up, starting, stopping, and changing handlers on the way.

use std::sync::Arc;

use serde_json::json;
use tidemill_queue_memory::MemoryQueue;
use tidemill_worker::*;

use crate::faulty::{Fault, faulty};
use crate::support::*;

#[tokio::test]
async fn mistakes_are_named_at_the_start() {
    let queue = MemoryQueue::new();
    let worker = || Worker::new(&queue, ());
    let handler = || Handler::untyped("q", no_op);
    for (worker, cause) in [
        (worker().concurrency(0), "concurrency"),
        (worker().worker_id(""), "worker id"),
        (worker().poll_interval(ms(0)), "poll interval"),
        (worker().heartbeat_interval(ms(29_000)), "half of the lease"),
        (worker().handler(handler()).handler(handler()), "already has a handler"),
        (worker().handler(Handler::untyped("", no_op)), "queue name"),
        (worker().handler(handler().timeout(ms(0))), "timeout"),
        (worker().handler(handler().schema(&json!({ "type": "text" }))), "payload schema"),
        (worker().handler(Handler::untyped_batch("q", 0, async |_| Ok(vec![Ok(())]))), "batch size"),
    ] {
        let error = worker.start().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(!worker.is_running());
    }
}

#[test]
fn starting_needs_a_runtime() {
    assert!(matches!(Worker::new(&MemoryQueue::new(), ()).start(), Err(WorkerError::NoRuntime)));
}

#[tokio::test]
async fn stop_signals_handlers_and_hands_their_messages_back_for_the_next_start() {
    let queue = MemoryQueue::new();
    let worker = Worker::new(&queue, Probe::new()).handler(Handler::untyped("q", obedient)).concurrency(2);
    let ids = publish(&queue, "q", 3).await;
    worker.start().unwrap();
    worker.start().unwrap();
    worker.state().started(2).await;
    assert_eq!((worker.is_running(), worker.active_job_count()), (true, 2));

    soon(worker.stop()).await.unwrap();
    assert_eq!((worker.is_running(), worker.active_job_count()), (false, 0));
    assert_eq!(worker.state().first_signal().await, Signal::Shutdown);
    for &id in &ids {
        let record = record(&queue, id).await;
        assert_eq!((record.status, record.attempts), (Status::Pending, 0));
    }

    worker.state().release(3);
    assert_eq!(soon(worker.run_until_idle()).await.unwrap().completed, 3);
}

#[tokio::test]
async fn a_handler_that_succeeds_after_the_signal_keeps_its_heartbeat_and_completes() {
    let (queue, faults) = faulty();
    let worker = Worker::new(&queue, Probe::new()).handler(Handler::untyped("q", stubborn));
    let worker = worker.heartbeat_interval(ms(10));
    let id = publish_one(&queue).await;
    let (stopped, ()) = tokio::join!(worker.run_until(worker.state().started(1)), async {
        worker.state().first_signal().await;
        faults.renew.called_again(3).await;
        worker.state().release(1);
    });
    stopped.unwrap();
    assert_eq!(record(&queue, id).await.status, Status::Completed);
}

#[tokio::test]
async fn drain_lets_handlers_finish_and_signals_those_that_outlast_it() {
    for (grace, released, status) in
        [(std::time::Duration::MAX, 1, Status::Completed), (ms(20), 0, Status::Pending)]
    {
        let queue = MemoryQueue::new();
        let worker = Worker::new(&queue, Probe::new());
        let ids = publish(&queue, "q", 2).await;
        worker.subscribe("q", obedient).unwrap();
        worker.state().started(1).await;
        let (drained, ()) = tokio::join!(soon(worker.drain(grace)), async {
            until(async || !worker.is_running()).await;
            worker.state().release(released);
        });
        drained.unwrap();
        assert_eq!(record(&queue, ids[0]).await.status, status);
        assert_eq!(worker.state().starts(), 1);
    }
}

#[tokio::test]
async fn stop_waits_for_a_claim_and_hands_its_messages_back() {
    let (queue, faults) = faulty();
    let id = publish_one(&queue).await;
    faults.claim.set(Fault::Stall);
    let worker = Worker::new(&queue, Probe::new());
    worker.subscribe("q", obedient).unwrap();
    until(async || running(&queue).await == 1).await;
    let (stopped, ()) = tokio::join!(biased; soon(worker.stop()), async { faults.claim.set(Fault::None) });
    stopped.unwrap();
    let record = record(&queue, id).await;
    assert_eq!((record.status, record.errors.len(), worker.state().starts()), (Status::Pending, 0, 0));
}

#[tokio::test]
async fn dropping_run_until_stops_the_worker_and_a_restart_waits_for_that() {
    let queue = MemoryQueue::new();
    let worker = Worker::new(&queue, Probe::new()).handler(Handler::untyped("q", stubborn));
    let ids = publish(&queue, "q", 2).await;
    tokio::select! {
        result = worker.run_until(std::future::pending::<()>()) => panic!("it ended: {result:?}"),
        () = worker.state().started(1) => {}
    }
    assert_eq!(worker.state().first_signal().await, Signal::Shutdown);
    worker.start().unwrap();
    assert_eq!((worker.is_running(), worker.active_job_count()), (true, 1));
    worker.state().release(2);
    all_complete(&queue, &ids).await;
}

#[tokio::test]
async fn dropping_the_worker_hands_its_messages_back() {
    let queue = MemoryQueue::new();
    let id = publish_one(&queue).await;
    let worker = Worker::new(&queue, Probe::new());
    worker.subscribe("q", obedient).unwrap();
    worker.state().started(1).await;
    drop(worker);
    until(async || record(&queue, id).await.status == Status::Pending).await;
}

#[tokio::test]
async fn a_worker_whose_runtime_is_gone_hands_back_and_says_so() {
    let queue = MemoryQueue::new();
    let id = publish_one(&queue).await;
    let worker = Arc::new(Worker::new(&queue, Probe::new()));
    let other = worker.clone();
    let short_lived = move || {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            other.subscribe("q", obedient).unwrap();
            other.state().started(1).await;
        });
    };
    tokio::task::spawn_blocking(short_lived).await.unwrap();
    assert!(matches!(soon(worker.stopped()).await, Err(WorkerError::NoRuntime)));
    assert_eq!(record(&queue, id).await.status, Status::Pending);
}

#[tokio::test]
async fn handlers_come_and_go_while_it_runs() {
    let queue = MemoryQueue::new();
    let worker = Worker::new(&queue, ()).poll_interval(HOUR);
    let result = async |id| ended(&queue, id).await.result.unwrap().to_string();
    worker.subscribe("other", no_op).unwrap();
    worker.subscribe("q", async |_, _| Ok(1)).unwrap();
    assert!(matches!(worker.subscribe("q", no_op), Err(WorkerError::DuplicateHandler(_))));
    assert_eq!(result(publish_one(&queue).await).await, "1");

    worker.replace(Handler::untyped("q", async |_, _| Ok(2))).unwrap();
    assert_eq!(result(publish_one(&queue).await).await, "2");

    assert!(worker.unsubscribe("q") && !worker.unsubscribe("q"));
    let waiting = publish_one(&queue).await;
    all_complete(&queue, &publish(&queue, "other", 1).await).await;
    worker.add(Handler::untyped("q", async |_, _| Ok(3))).unwrap();
    assert_eq!(result(waiting).await, "3");
}

#[tokio::test]
async fn a_worker_is_listed_while_it_runs() {
    let queue = MemoryQueue::new();
    let worker = Worker::new(&queue, ()).worker_id("mailer").concurrency(7);
    worker.subscribe("q", no_op).unwrap();
    until(async || !live_workers(&queue).await.unwrap().is_empty()).await;
    let info = live_workers(&queue).await.unwrap().remove(0);
    assert_eq!((info.id.as_str(), info.concurrency, info.pid), ("mailer", 7, std::process::id()));
    assert_eq!(info.queues, ["q"]);
    worker.stop().await.unwrap();
    assert_eq!(live_workers(&queue).await.unwrap(), []);
}

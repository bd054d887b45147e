//! Messages and outcomes that could wedge a queue or take their neighbours with them.

use tidemill_queue_db::{Error, Message, Status};

use crate::site::{Site, on_both_databases, until};
use crate::worker::{Worker, plain, script};

on_both_databases!(
    an_old_worker_leaves_a_new_queue_alone_and_fails_only_what_is_corrupt,
    nul_characters_are_kept_cleaned_or_refused_and_spare_their_neighbours,
    a_repeated_key_wedges_nothing_however_the_first_message_fares,
);

async fn an_old_worker_leaves_a_new_queue_alone_and_fails_only_what_is_corrupt(site: Site) {
    let new_kind = site.add(Message::new("new", &serde_json::json!({ "doomed": "hang" })).attempts(1)).await;
    let corrupt = site.add(Message::new("q", &[1, 2])).await;
    let ordinary = site.add_many(20, plain("q")).await;
    let _old = Worker::start(&site.address, "old", "--concurrency 4");
    site.all_complete_undisturbed(&ordinary).await;
    let record = site.ended(corrupt).await;
    assert_eq!((record.status, record.data.as_str()), (Status::Failed, "[1,2]"));
    assert_eq!((site.stats_of("new").await.pending, site.record(new_kind).await.attempts), (1, 0));

    let doomed = Worker::start(&site.address, "doomed", "--queues new --lease-ms 1000");
    doomed.has_started(&[new_kind]).await;
    drop(doomed);
    let _new = Worker::start(&site.address, "new", "--queues new");
    assert_eq!(site.ended(new_kind).await.status, Status::Completed);
}

async fn nul_characters_are_kept_cleaned_or_refused_and_spare_their_neighbours(site: Site) {
    for message in [plain("\0"), plain("q").idempotency_key("\0"), plain("q").group("\0")] {
        assert!(matches!(site.publish(message).await, Err(Error::Invalid { .. })));
    }
    let mut failing = Vec::new();
    for step in ["fail", "fail at length", "panic"] {
        failing.push(site.add(script([("*", step)]).attempts(1)).await);
    }
    let kept = site.add(script([("*", "return a NUL"), ("\0", "\0")])).await;
    let ordinary = site.add_many(99, plain("q")).await;
    let _worker = Worker::start(&site.address, "a", "--concurrency 103");

    site.all_complete_undisturbed(&ordinary).await;
    for id in failing {
        let record = site.ended(id).await;
        let error = record.last_error.unwrap();
        assert_eq!(record.status, Status::Dlq);
        assert!(error.contains('\u{fffd}') && error.len() < 10_000, "{error}");
    }
    let record = site.ended(kept).await;
    assert!(record.data.as_str().contains(r#""\u0000":"\u0000""#));
    assert_eq!(record.result.unwrap().as_str(), r#""\u0000""#);
}

async fn a_repeated_key_wedges_nothing_however_the_first_message_fares(site: Site) {
    let steps = ["wait, fail", "wait, snooze", "hang"];
    let keyed = steps.map(|step| script([("a", step)]).idempotency_key(step).attempts(1));
    let ids: Vec<_> = site.publish_all(keyed.clone()).await.unwrap().iter().map(|it| it.id).collect();
    let are_duplicates = async || {
        let repeats = site.publish_all(keyed.clone()).await.unwrap();
        repeats.iter().zip(&ids).all(|(repeat, &id)| repeat.duplicate && repeat.id == id)
    };
    let a = Worker::start(&site.address, "a", "--concurrency 3 --lease-ms 2000");
    a.has_started(&ids).await;
    assert!(are_duplicates().await);
    a.open_gate();
    a.prints(&format!("ended {} Dlq", ids[0])).await;
    a.prints(&format!("ended {} Snoozed", ids[1])).await;
    drop(a);

    site.add_many(1000, plain("q")).await;
    assert!(are_duplicates().await);
    site.replay(ids[0]).await.unwrap();
    let _b = Worker::start(&site.address, "b", "--concurrency 4");
    until("all but the snoozed one complete", async || site.stats_of("q").await.completed == 1002).await;
    assert!(are_duplicates().await);
    assert_eq!(site.stats_of("q").await.pending, 1);
}

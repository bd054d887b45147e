//! Idempotency keys.

use futures_util::future::try_join_all;

use super::rig::*;
use crate::{Message, Published, QueueOptions, Result};

fn keyed(key: &str) -> Message {
    message().idempotency_key(key)
}

pub(super) async fn a_duplicate_stores_nothing(rig: &Rig<'_>) -> Result<()> {
    let id = rig.put(keyed("k")).await;
    let original = rig.record(id).await;
    let repeat = Message::new(QUEUE, "other").idempotency_key("k").priority(1);
    assert_eq!(rig.publish(repeat).await?, Published { id, duplicate: true });
    assert_eq!(rig.record(id).await, original);

    let elsewhere = Message::new("other", &()).idempotency_key("k");
    let batch = rig.publish_all([keyed("new"), keyed("k"), elsewhere, keyed("new"), keyed("K")]).await?;
    assert_eq!(Vec::from_iter(batch.iter().map(|it| it.duplicate)), [false, true, false, true, false]);
    assert_eq!((batch[1].id, batch[3].id), (id, batch[0].id));
    assert_eq!(rig.queue_size(QUEUE).await?, 3);
    Ok(())
}

pub(super) async fn a_key_holds_while_live_and_then_for_the_window(rig: &Rig<'_>) -> Result<()> {
    let keys = ["running", "completed", "failed", "cancelled", "pending"];
    let stored @ [running, completed, failed, cancelled, _] = rig.put_all(keys.map(keyed)).await;
    rig.cancel(cancelled).await?;
    let taken = rig.take(3).await;
    assert_eq!(ids(&taken), [running, completed, failed]);
    rig.advance(DAY).await;
    rig.complete(taken[1].lease).await;
    rig.bury(taken[2].lease, "no").await;
    assert_eq!(rig.publish_all(keys.map(keyed)).await?, stored.map(|id| Published { id, duplicate: true }));

    rig.advance(TICK).await;
    let patient = rig.with_options(QueueOptions { idempotency_window: 2 * DAY, ..Default::default() })?;
    assert!(patient.publish(keyed("completed")).await?.duplicate);
    let again = rig.publish_all(keys.map(keyed)).await?;
    assert_eq!(Vec::from_iter(again.iter().map(|it| it.duplicate)), [true, false, false, false, true]);
    Ok(())
}

pub(super) async fn a_key_belongs_to_the_message_that_last_took_it(rig: &Rig<'_>) -> Result<()> {
    let old = rig.start(keyed("k")).await;
    rig.bury(old, "no").await;
    rig.advance(2 * DAY).await;
    let new = rig.put(keyed("k")).await;
    assert_ne!(new, old.id);

    rig.replay(old.id).await?;
    assert_eq!(rig.put(keyed("k")).await, new);
    let [old, _] = rig.claims([old.id, new]).await;
    rig.bury(old, "no").await;
    rig.purge_failed(old.id).await?;
    assert_eq!(rig.put(keyed("k")).await, new);
    Ok(())
}

pub(super) async fn deleting_a_message_frees_its_key_but_not_its_id(rig: &Rig<'_>) -> Result<()> {
    let purged = rig.put(keyed("k")).await;
    rig.purge(QUEUE).await?;
    let dead = rig.start(keyed("k")).await;
    rig.bury(dead, "no").await;
    rig.purge_failed(dead.id).await?;
    let last = rig.publish(keyed("k")).await?;
    assert!(!last.duplicate && purged < dead.id && dead.id < last.id);
    Ok(())
}

pub(super) async fn concurrent_publishes_take_a_key_once(rig: &Rig<'_>) -> Result<()> {
    // Opposite orders, so that an adapter which locks keys one by one would deadlock.
    let orders = [["a", "b", "c"], ["c", "b", "a"]].repeat(6);
    let answers = try_join_all(orders.iter().map(|keys| rig.publish_all(keys.map(keyed)))).await?;
    assert_eq!(answers.iter().flatten().filter(|it| !it.duplicate).count(), 3);
    for (keys, answer) in orders.iter().zip(answers) {
        for (key, published) in keys.iter().zip(answer) {
            assert_eq!(rig.record(published.id).await.idempotency_key.as_deref(), Some(*key));
        }
    }

    let singles = try_join_all((0..20).map(|_| rig.publish(keyed("d")).into_future())).await?;
    assert_eq!(singles.iter().filter(|it| !it.duplicate).count(), 1);
    assert!(singles.iter().all(|it| it.id == singles[0].id));
    assert_eq!(rig.queue_size(QUEUE).await?, 4);
    Ok(())
}

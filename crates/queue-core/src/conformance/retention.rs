//! What a sweep deletes.

use std::time::Duration;

use super::rig::*;
use crate::adapter::Sweep;
use crate::{Links, Message, MessageId, QueueOptions, Result, RetentionOverrides};

async fn completed(rig: &Rig<'_>, message: Message) -> MessageId {
    let lease = rig.start(message).await;
    rig.complete(lease).await;
    lease.id
}

fn overrides(max_age: Option<Duration>, organizations: &[(&str, Duration)]) -> RetentionOverrides {
    RetentionOverrides {
        max_age,
        organizations: organizations.iter().map(|&(id, age)| (id.into(), age)).collect(),
    }
}

pub(super) async fn only_completed_and_cancelled_messages_are_swept(rig: &Rig<'_>) -> Result<()> {
    let (all @ [pending, running, _, failed, dlq, _], held) = rig.one_in_each_status().await;
    rig.advance(7 * DAY).await;
    assert_eq!(rig.sweep().await?, 0);
    rig.advance(TICK).await;
    assert_eq!(rig.sweep().await?, 2);
    assert_eq!(rig.existing(&all).await, [running, failed, dlq, pending]);

    // Age counts from the publish, however late a message ends.
    rig.complete(held).await;
    assert_eq!(rig.sweep().await?, 1);
    let counts = rig.counts().await;
    assert_eq!((counts.completed, counts.cancelled, counts.completed_total), (0, 0, 2));
    Ok(())
}

pub(super) async fn the_parent_of_a_live_message_is_kept(rig: &Rig<'_>) -> Result<()> {
    let parent = completed(rig, message().idempotency_key("k")).await;
    rig.advance(8 * DAY).await;
    let child = rig.put(message().after([parent])).await;
    assert_eq!(rig.sweep().await?, 0);
    let [lease] = rig.claims([child]).await;
    assert_eq!(rig.sweep().await?, 0);
    rig.complete(lease).await;
    assert_eq!(rig.sweep().await?, 1);
    assert_eq!(rig.existing(&[parent, child]).await, [child]);
    assert_eq!(rig.links(child).await?, Links::default());

    let patient = QueueOptions { idempotency_window: 30 * DAY, retention: 30 * DAY, ..Default::default() };
    assert!(!rig.with_options(patient)?.publish(message().idempotency_key("k")).await?.duplicate);
    Ok(())
}

pub(super) async fn overrides_set_the_age_for_all_or_for_an_organization(rig: &Rig<'_>) -> Result<()> {
    let long = completed(rig, message().organization("long")).await;
    let other = completed(rig, message().organization("other")).await;
    let plain = completed(rig, message()).await;
    let brief = completed(rig, message().organization("brief")).await;
    rig.set_retention_overrides("a", &overrides(Some(3 * DAY), &[("brief", 2 * DAY), ("long", 2 * DAY)]))
        .await?;
    rig.set_retention_overrides("b", &overrides(None, &[("long", 30 * DAY)])).await?;

    rig.advance(TICK).await;
    for (days, kept) in [(2, vec![long, other, plain]), (1, vec![long]), (26, vec![long]), (1, vec![])] {
        rig.advance(days * DAY).await;
        rig.sweep().await?;
        assert_eq!(rig.existing(&[long, other, plain, brief]).await, kept);
    }
    Ok(())
}

pub(super) async fn the_floor_of_another_node_outranks_an_override(rig: &Rig<'_>) -> Result<()> {
    let patient = QueueOptions { idempotency_window: 10 * DAY, retention: 10 * DAY, ..Default::default() };
    let keyed =
        rig.with_options(patient)?.publish(message().idempotency_key("k").organization("o")).await?.id;
    rig.cancel(keyed).await?;
    rig.set_retention_overrides("stack", &overrides(Some(2 * DAY), &[("o", 2 * DAY)])).await?;
    rig.advance(5 * DAY).await;
    completed(rig, message()).await;
    rig.advance(5 * DAY).await;
    assert_eq!(rig.sweep().await?, 0);

    // That node has now been gone for longer than its window, so the override applies.
    rig.advance(DAY).await;
    assert_eq!(rig.sweep().await?, 2);
    Ok(())
}

pub(super) async fn a_sweep_goes_in_steps_past_what_it_keeps(rig: &Rig<'_>) -> Result<()> {
    let all =
        rig.put_many((0..20).map(|n| message().organization(if n < 7 { "kept" } else { "swept" }))).await;
    rig.complete_all(&rig.take_all().await).await;
    rig.advance(2 * DAY).await;

    let by_organization = [("kept".into(), 3 * DAY)].into();
    let mut sweep = Sweep { after: None, limit: 3, max_age: DAY, by_organization };
    let mut deleted = Vec::new();
    while deleted.is_empty() || sweep.after.is_some() {
        let step = rig.adapter().sweep(&sweep).await?;
        assert!(step.deleted <= 3 && (step.next.is_none() || step.next > sweep.after), "{step:?}");
        deleted.push(step.deleted);
        sweep.after = step.next;
    }
    assert_eq!(deleted.iter().sum::<u64>(), 13);
    assert_eq!(rig.existing(&all).await, all[..7]);
    Ok(())
}

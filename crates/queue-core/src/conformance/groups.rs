//! Fair turns, and the limits of each group.

use super::rig::*;
use crate::{Claim, Delivery, Limits, Message, Rate, Result};

async fn put_into(rig: &Rig<'_>, groups: &[(&str, usize)]) {
    rig.put_many(groups.iter().flat_map(|&(group, count)| vec![message().group(group); count])).await;
}

/// The deliveries' groups, sorted, with `-` for none.
fn groups(deliveries: &[Delivery]) -> String {
    sorted(deliveries.iter().map(|it| it.group.as_deref().unwrap_or("-")).collect()).concat()
}

pub(super) async fn a_claim_shares_its_room_evenly(rig: &Rig<'_>) -> Result<()> {
    rig.put_many(vec![message().group("a").priority(1); 100]).await;
    put_into(rig, &[("b", 100), ("c", 3)]).await;
    assert_eq!(groups(&rig.take(6).await), "aabbcc");
    assert_eq!(groups(&rig.take(3).await), "abc");
    assert_eq!(groups(&rig.take(4).await), "aabb");
    assert_eq!(rig.take_all().await.len(), 190);
    Ok(())
}

pub(super) async fn the_group_that_has_waited_longest_goes_first(rig: &Rig<'_>) -> Result<()> {
    put_into(rig, &[("a", 20), ("b", 20), ("c", 20)]).await;
    let one_by_one = async |claims| {
        let mut taken = Vec::new();
        for _ in 0..claims {
            taken.push(rig.take_one().await);
        }
        groups(&taken)
    };
    assert_eq!(one_by_one(3).await, "abc");
    assert_eq!(one_by_one(3).await, "abc");
    put_into(rig, &[("d", 1)]).await;
    assert_eq!(one_by_one(4).await, "abcd");
    Ok(())
}

pub(super) async fn grouped_and_ungrouped_messages_never_starve_each_other(rig: &Rig<'_>) -> Result<()> {
    for (crowd, newcomer) in [(message(), message().group("g")), (message().group("g"), message())] {
        rig.put_many(vec![crowd.priority(1); 100]).await;
        let newcomer = rig.put(newcomer).await;
        let mut claims = 1;
        while rig.take_one().await.lease.id != newcomer {
            claims += 1;
            assert!(claims < 50, "one message is still waiting behind a crowd of the other kind");
        }
        rig.purge(QUEUE).await?;
    }
    Ok(())
}

pub(super) async fn a_concurrency_limit_binds_each_group_of_one_queue(rig: &Rig<'_>) -> Result<()> {
    let limits = Limits { group_concurrency: Some(2), ..Limits::default() };
    rig.limit(limits).await;
    rig.put_many(vec![Message::new("other", &()).group("a"); 3]).await;
    assert_eq!(groups(&rig.fill(Claim { queues: &["other".into()], ..rig.request() }).await), "aaa");

    put_into(rig, &[("a", 5), ("b", 1)]).await;
    rig.put_many(vec![message(); 3]).await;
    let mut taken = rig.take_all().await;
    assert_eq!(groups(&taken), "---aab");
    taken.retain(|it| it.group.as_deref() == Some("a"));
    let urgent = rig.put(message().group("a").priority(1)).await;
    rig.complete(taken[0].lease).await;
    rig.claims([urgent]).await;

    // Six are running, so the queue's own limit leaves room for one.
    put_into(rig, &[("c", 2)]).await;
    rig.limit(Limits { concurrency: Some(7), ..limits }).await;
    assert_eq!(groups(&rig.take_all().await), "c");
    rig.limit(Limits { group_concurrency: Some(3), ..limits }).await;
    assert_eq!(groups(&rig.take_all().await), "ac");
    rig.limit(Limits::default()).await;
    assert_eq!(groups(&rig.take_all().await), "aa");
    Ok(())
}

pub(super) async fn a_rate_binds_each_group(rig: &Rig<'_>) -> Result<()> {
    let group_rate = Some(Rate { limit: 2, per: 10 * SECOND });
    rig.limit(Limits { group_rate, ..Limits::default() }).await;
    let drain = async || {
        let taken = rig.take_all().await;
        rig.complete_all(&taken).await;
        groups(&taken)
    };
    put_into(rig, &[("a", 5), ("b", 1)]).await;
    rig.put_many(vec![message(); 3]).await;
    assert_eq!(drain().await, "---aab");

    // A group that ran empty still remembers its claims.
    rig.advance(4 * SECOND).await;
    rig.adapter().tidy().await?;
    put_into(rig, &[("b", 3)]).await;
    assert_eq!(drain().await, "b");
    rig.hints_within(6 * SECOND).await;
    rig.advance(6 * SECOND - TICK).await;
    assert_eq!(drain().await, "");
    rig.advance(TICK).await;
    assert_eq!(drain().await, "aab");
    rig.limit(Limits::default()).await;
    assert_eq!(drain().await, "ab");
    Ok(())
}

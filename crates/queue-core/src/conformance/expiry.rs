//! Messages that stop being worth trying.

use super::rig::*;
use crate::{Incident, IncidentKind, MessageId, Outcome, Result, Retry, Status};

async fn assert_expired(rig: &Rig<'_>, id: MessageId, attempts: u32) {
    let record = rig.record(id).await;
    assert_eq!((record.status, record.attempts), (Status::Dlq, attempts));
    assert_eq!(record.last_error.as_deref(), Some(Incident::EXPIRED));
    let incident = record.errors.last().map(|it| (it.kind, it.attempt, it.message.as_str()));
    assert_eq!(incident, Some((IncidentKind::Failure, attempts + 1, Incident::EXPIRED)));
}

pub(super) async fn an_expired_message_is_never_delivered(rig: &Rig<'_>) -> Result<()> {
    let lapsing = rig.start(message().expires_after(SECOND)).await.id;
    let [expired, fresh] = rig.put_all([LEASE, LEASE + TICK].map(|it| message().expires_after(it))).await;
    rig.advance(LEASE).await;
    rig.claims([fresh]).await;
    assert_expired(rig, expired, 0).await;
    assert_expired(rig, lapsing, 0).await;
    Ok(())
}

pub(super) async fn a_wait_is_cut_short_by_expiry(rig: &Rig<'_>) -> Result<()> {
    let expiring = message().expires_after(5 * SECOND).retry(Retry::DEFAULT.backoff(DAY));
    let [retried, snoozed, late] = rig.claims(rig.put_all([(); 3].map(|()| expiring.clone())).await).await;
    rig.end(retried, failure("no")).await;
    rig.end(snoozed, Outcome::Snooze(DAY)).await;
    for id in [retried.id, snoozed.id] {
        assert_eq!(rig.record(id).await.scheduled_for, rig.now().await + 5 * SECOND);
    }
    rig.advance(6 * SECOND).await;
    rig.claims([]).await;
    assert_expired(rig, retried.id, 1).await;
    assert_expired(rig, snoozed.id, 0).await;
    // An attempt that began in time may still succeed.
    rig.complete(late).await;
    assert_eq!(rig.status(late.id).await, Some(Status::Completed));
    Ok(())
}

pub(super) async fn upkeep_expires_what_no_claim_would_meet(rig: &Rig<'_>) -> Result<()> {
    let expiring = || message().expires_after(SECOND);
    let running = rig.start(expiring()).await;
    let far = rig.now().await + DAY;
    let doomed = rig.put_all([expiring(), expiring().group("g"), expiring().scheduled_for(far)]).await;
    rig.put(expiring().after([running.id])).await;
    rig.pause(QUEUE).await?;

    rig.advance(SECOND - TICK).await;
    assert_eq!(rig.adapter().expire(10).await?, 0);
    rig.advance(TICK).await;
    for expected in [2, 1, 0] {
        assert_eq!(rig.adapter().expire(2).await?, expected);
    }
    for id in doomed {
        assert_expired(rig, id, 0).await;
    }
    let counts = rig.counts().await;
    assert_eq!((counts.pending, counts.running, counts.dlq, counts.failures_total), (1, 1, 3, 3));
    Ok(())
}

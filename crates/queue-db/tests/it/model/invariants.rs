//! The rules of flow control, checked from outside with records of their own.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use tidemill_queue_core::{Delivery, MessageId, QueueSettings, Record, Status};

use super::steps::{RATE_WINDOW, Step};

type Time = DateTime<Utc>;
type Check = Result<(), String>;

#[derive(Default)]
pub(super) struct Ledger {
    /// The messages as they were before the step that is being checked.
    records: BTreeMap<MessageId, Record>,
    settings: BTreeMap<String, QueueSettings>,
    parents: BTreeMap<MessageId, BTreeSet<MessageId>>,
    /// These stay known when their records are swept.
    completed: BTreeSet<MessageId>,
    /// All messages in the order in which they were published or replayed.
    line: Vec<MessageId>,
    /// Claims that were not takeovers.
    starts: Vec<(Time, Record)>,
}

impl Ledger {
    pub(super) fn published(&mut self, id: MessageId, parents: BTreeSet<MessageId>) {
        self.parents.insert(id, parents);
        self.joined_line(id);
    }

    pub(super) fn joined_line(&mut self, id: MessageId) {
        self.line.retain(|&other| other != id);
        self.line.push(id);
    }

    /// Judges a step by what it delivered and by the messages that it left.
    pub(super) fn check(
        &mut self,
        step: &Step,
        delivered: &[Delivery],
        after: &[Record],
        now: Time,
    ) -> Check {
        match *step {
            Step::Pause(queue, paused) => self.settings.entry(queue.into()).or_default().paused = paused,
            Step::Limit(queue, limits) => self.settings.entry(queue.into()).or_default().limits = limits,
            Step::Claim { queue, limit, take_lapsed } => {
                delivered.iter().try_for_each(|it| self.admit(it.lease.id, take_lapsed, now))?;
                let mut others = self.records.values().filter(|it| it.queue == queue);
                if delivered.len() < limit
                    && let Some(free) = others.find(|it| self.what_holds(it, take_lapsed, now).is_none())
                {
                    return Err(format!("left held with its way free: {free:?}"));
                }
            }
            _ => {}
        }
        self.records = after.iter().map(|record| (record.id, record.clone())).collect();
        self.completed.extend(after.iter().filter(|it| it.status == Status::Completed).map(|it| it.id));
        after.iter().filter(|it| it.status.is_live()).try_for_each(|record| self.check_waits(record))
    }

    /// Books one delivery, unless something should have held its message.
    fn admit(&mut self, id: MessageId, take_lapsed: bool, now: Time) -> Check {
        let record = self.records.get(&id).ok_or("delivered a message that does not exist")?;
        if let Some(reason) = self.what_holds(record, take_lapsed, now) {
            return Err(format!("delivered in spite of {reason}: {record:?}"));
        }
        if record.status == Status::Pending {
            self.starts.push((now, record.clone()));
        }
        let running = Record { status: Status::Running, locked_until: Some(Time::MAX_UTC), ..record.clone() };
        self.records.insert(id, running);
        Ok(())
    }

    fn what_holds(&self, record: &Record, take_lapsed: bool, now: Time) -> Option<&'static str> {
        let QueueSettings { paused, limits } = self.settings.get(&record.queue).copied().unwrap_or_default();
        if paused {
            return Some("a pause");
        }
        if record.status != Status::Pending {
            let has_lapsed = record.locked_until.is_some_and(|until| until <= now);
            return (!(has_lapsed && take_lapsed)).then_some("its status");
        }

        let in_queue = |other: &Record| other.queue == record.queue;
        let in_group =
            |other: &Record| in_queue(other) && record.group.is_some() && other.group == record.group;
        let running = self.records.values().filter(|it| it.status == Status::Running);
        let recent = self.starts.iter().filter(|(at, _)| now < *at + RATE_WINDOW).map(|(_, it)| it);
        let reaches = |count: usize, limit: Option<u32>| limit.is_some_and(|limit| count >= limit as usize);
        let mut line = self.line.iter().filter_map(|id| self.records.get(id));
        let head = line.find(|it| in_group(it) && it.status.is_live() && it.waiting_on == 0);
        let holds = [
            ("its due time", record.scheduled_for > now),
            ("a message that it waits on", record.waiting_on > 0),
            (
                "the concurrency",
                reaches(running.clone().filter(|it| in_queue(it)).count(), limits.concurrency),
            ),
            (
                "the group concurrency",
                reaches(running.filter(|it| in_group(it)).count(), limits.group_concurrency),
            ),
            (
                "the rate",
                reaches(recent.clone().filter(|it| in_queue(it)).count(), limits.rate.map(|it| it.limit)),
            ),
            (
                "the group rate",
                reaches(recent.filter(|it| in_group(it)).count(), limits.group_rate.map(|it| it.limit)),
            ),
            (
                "its line",
                limits.group_concurrency == Some(1) && head.is_some_and(|head| head.id != record.id),
            ),
        ];
        holds.into_iter().find(|&(_, holds)| holds).map(|(reason, _)| reason)
    }

    /// A live message waits on exactly its unfinished parents, and only on messages that can still end.
    fn check_waits(&self, record: &Record) -> Check {
        let unfinished = Vec::from_iter(self.parents[&record.id].difference(&self.completed));
        let can_complete = |id| self.records.get(id).is_some_and(|it| it.status != Status::Cancelled);
        let may_follow = self.records.range(..record.id).any(|(_, it)| {
            it.status.is_live() && it.queue == record.queue && it.debounce_key == record.debounce_key
        });
        let is_sound = match record.debounce_key {
            Some(_) => record.waiting_on <= u32::from(may_follow),
            None => {
                record.waiting_on as usize == unfinished.len() && unfinished.iter().copied().all(can_complete)
            }
        };
        if is_sound { Ok(()) } else { Err(format!("its unfinished parents are {unfinished:?}: {record:?}")) }
    }
}

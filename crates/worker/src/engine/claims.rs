//! Sending claims, and turning their messages into calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tidemill_queue_core::{Claim, Claimed, Delivery, Error, Result, Topic};
use tokio::sync::watch;

use super::health::{backoff, within};
use super::pace::BATCH_BYTES;
use super::{Engine, Event};
use crate::Attempt;
use crate::floor::{Call, View};
use crate::routes::Route;

/// Under load, a pause after a short claim lets the next one find more.
const PAUSE: Duration = Duration::from_millis(1);
/// A claim is dropped only when any leases that it took have lapsed anyway.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// Batches of hooks that may be waiting for the application's runtime.
const MOST_ANNOUNCEMENTS: usize = 256;

pub(super) struct Claims {
    pub(super) wakeups: watch::Receiver<()>,
    /// A wake-up has been taken that no claim has acted on, so another would say nothing new.
    pub(super) woken: bool,
    pub(super) in_flight: bool,
    /// A cancellation was announced during the claim, and may concern one of its messages.
    pub(super) recheck: bool,
    failures: u32,
    retry_at: Option<Instant>,
    paused_until: Option<Instant>,
    /// A message that may be killing its workers, waiting for the floor to clear so that it runs alone.
    pub(super) suspect: Option<Call>,
    /// The last claim brought a suspect, so the next is for one message and waits for a clear floor.
    wary: bool,
    /// Set while claims fill up by bytes, so that the database does not look at far more messages than fit.
    most_that_fit: Option<usize>,
}

impl Claims {
    pub(super) fn new(queue: &tidemill_queue_core::Queue) -> Self {
        Self {
            wakeups: queue.wakeups().subscribe(Topic::Work),
            woken: false,
            in_flight: false,
            recheck: false,
            failures: 0,
            retry_at: None,
            paused_until: None,
            suspect: None,
            wary: false,
            most_that_fit: None,
        }
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        self.retry_at.or(self.paused_until)
    }
}

impl Engine {
    pub(super) fn claim_if_due(&mut self, view: &View, now: Instant) {
        self.lanes.poll_if_due(now);
        let clear = view.load.is_empty() && self.notices.is_empty() && self.outbox.is_flushed();
        self.claims.retry_at.take_if(|at| *at <= now);
        // With everything stored, a limited queue has its slots back and is waiting for this worker.
        self.claims.paused_until.take_if(|until| *until <= now || clear);
        if let Some(mut suspect) = self.claims.suspect.take_if(|_| clear) {
            let confirmed = self.leases.confirmed_at(suspect.first.lease());
            suspect.start_by = confirmed.map_or(now, |at| self.start_by(at));
            suspect.claimed_at = now;
            self.shared.floor.offer(vec![suspect], &self.shared);
            return self.shared.floor.ring();
        }
        let backed_up = self.outbox.is_backed_up() || self.announcements >= MOST_ANNOUNCEMENTS;
        if self.claims.in_flight
            || self.claims.held_until().is_some()
            || backed_up
            || (self.claims.wary && !clear)
        {
            return;
        }

        if self.claims.wakeups.has_changed().unwrap_or(false) {
            self.claims.wakeups.mark_unchanged();
            self.lanes.wake();
        }
        let planned = self.lanes.plan(view);
        self.claims.woken &= planned.is_none() && !self.lanes.are_empty();
        let Some((queues, limit)) = planned else { return };
        let cap = if self.claims.wary { Some(1) } else { self.queue.options().batch_size };
        let limit = cap.into_iter().chain(self.claims.most_that_fit).fold(limit, usize::min);
        let (queue, settings) = (self.queue.clone(), self.shared.settings.clone());
        let take_lapsed = self.health.may_take_lapsed(now);
        self.claims.in_flight = true;
        let call = async move {
            let (worker, lease) = (&settings.id, settings.lease);
            let claim = Claim { queues: &queues, worker, limit, max_bytes: BATCH_BYTES, lease, take_lapsed };
            let result = within(lease.max(LEAST_PATIENCE), queue.claim(&claim)).await;
            Event::Claimed { result, limit, sent: now }
        };
        self.pending.push(call.boxed());
    }

    pub(super) fn claimed(&mut self, result: Result<Claimed>, limit: usize, sent: Instant, now: Instant) {
        self.claims.in_flight = false;
        let Claimed { deliveries, retry_in } = match result {
            Ok(claimed) => claimed,
            Err(error @ (Error::Schema(_) | Error::Invalid { .. })) => return self.give_up(error, now),
            Err(error) => {
                self.health.failed("claim messages", &error, now);
                self.claims.failures = self.claims.failures.saturating_add(1);
                self.claims.retry_at = Some(now + backoff(self.claims.failures));
                return self.lanes.look_everywhere();
            }
        };
        self.health.succeeded(sent, now);
        self.claims.failures = 0;

        let bytes: usize = deliveries.iter().map(|delivery| delivery.data.as_str().len()).sum();
        self.claims.most_that_fit = (bytes >= BATCH_BYTES).then(|| deliveries.len() * 2);
        match deliveries.last() {
            Some(last) if deliveries.len() >= limit || bytes >= BATCH_BYTES => {
                self.lanes.claim_filled(&last.queue, now);
            }
            _ => {
                self.lanes.claim_fell_short(deliveries.len(), retry_in, now);
                let ran_dry = retry_in != Some(Duration::ZERO);
                self.claims.paused_until = (ran_dry && deliveries.len() > 1).then(|| now + PAUSE);
            }
        }
        self.dispatch(deliveries, sent, now);
        if std::mem::take(&mut self.claims.recheck) {
            self.leases.prompt(now);
        }
    }

    fn dispatch(&mut self, deliveries: Vec<Delivery>, sent: Instant, now: Instant) {
        let suspect = deliveries.iter().position(|delivery| self.queue.is_suspect(delivery));
        let suspect = suspect.map(|index| deliveries[index].lease);
        self.claims.wary = suspect.is_some();
        let (start_by, clock) = (self.start_by(sent), chrono::Utc::now());

        let mut calls: Vec<Call> = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            let previous = calls.last().map(|call| &call.first.route).filter(|it| it.name == delivery.queue);
            let Some(route) = previous.or_else(|| self.lanes.route(&delivery.queue)).cloned() else {
                tracing::error!(
                    queue = &*delivery.queue,
                    "the adapter leased a message that was not asked for"
                );
                continue;
            };
            route.metrics().wait.record((clock - delivery.scheduled_for).as_seconds_f64().max(0.0));
            let quick = route.pace.quick();
            let attempt = Attempt::new(delivery, route);
            self.leases.hold(attempt.clone(), sent);
            match calls.last_mut().filter(|call| suspect.is_none() && has_room_for(call, &attempt)) {
                Some(call) => call.rest.push(attempt),
                None => {
                    calls.push(Call { first: attempt, rest: Vec::new(), quick, claimed_at: now, start_by })
                }
            }
        }

        let Some(suspect) = suspect else { return self.shared.floor.offer(calls, &self.shared) };
        tracing::warn!(id = %suspect.id, "this message's lease keeps lapsing, so it will run alone");
        self.shared.floor.hand_back_ready();
        for call in calls {
            if call.first.lease() == suspect {
                self.claims.suspect = Some(call);
            } else {
                call.unstarted().for_each(|finished| self.accept(finished, now));
            }
        }
    }

    /// Leaves a message that starts at the last moment some time for a heartbeat.
    fn start_by(&self, leased: Instant) -> Instant {
        leased + self.shared.settings.lease * 3 / 4
    }
}

fn has_room_for(call: &Call, attempt: &Attempt) -> bool {
    let route: &Arc<Route> = &attempt.route;
    call.len() < route.options.batch_size
        && Arc::ptr_eq(&call.first.route, route)
        && call.first.timeout() == attempt.timeout()
}

//! The worker's own thread: it claims, renews, enforces timeouts and stores outcomes, and runs no handler.
//!
//! The engine is a loop over plain state. [`Engine::step`] starts whatever is due, as futures that run side by side
//! and each end in an [`Event`], so no slow call delays another and none is dropped half way.

mod claims;
mod health;
mod lanes;
mod leases;
mod outbox;
mod outcome;
mod pace;
mod settling;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tidemill_queue_core::{Claimed, Error, Lease, LeaseState, Queue, Result, Topic, Verdict};
use tokio::sync::oneshot;

use self::claims::Claims;
use self::health::{Health, within};
use self::lanes::Lanes;
use self::leases::Leases;
use self::outbox::{Outbox, Parcel};
pub(crate) use self::pace::Pace;
use crate::floor::{Finished, Floor, View};
use crate::routes::Routes;
use crate::settings::Settings;
use crate::telemetry::{self, ActiveGauge};
use crate::{Signal, Tally, WorkerError, presence};

/// How long a stopping worker waits for a database that stores nothing: the lease, within these bounds.
const STOP_PATIENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(10));
const NOTE_PATIENCE: Duration = Duration::from_secs(1);

/// What the engine, the runners and the worker's handle share for one run.
pub(crate) struct Shared {
    pub(crate) floor: Floor,
    pub(crate) settings: Arc<Settings>,
    pub(crate) routes: Arc<Routes>,
    pub(crate) tally: Arc<Mutex<Tally>>,
    pub(crate) handlers_runtime: tokio::runtime::Handle,
}

enum Event {
    Claimed { result: Result<Claimed>, limit: usize, sent: Instant },
    Renewed { leases: Vec<Lease>, result: Result<Vec<LeaseState>>, sent: Instant },
    Settled { parcel: Parcel, result: Result<Vec<Verdict>>, sent: Instant },
    Noticed(Lease),
    Announced,
}

struct Engine {
    queue: Queue,
    shared: Arc<Shared>,
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
    lanes: Lanes,
    claims: Claims,
    leases: Leases,
    outbox: Outbox,
    health: Health,
    /// Timeouts whose observers are running, each with its outcome if that is waiting for them.
    notices: HashMap<Lease, Option<Finished>>,
    /// Batches of hooks that have not yet run.
    announcements: usize,
    /// Swapped with the floor's, so that neither side allocates.
    finished: Vec<Finished>,
    gauge: ActiveGauge,
    stop_when_idle: bool,
    signalled: bool,
    give_up_at: Option<Instant>,
    fatal: Option<Error>,
}

/// Works until the floor is told to stop and everything is stored.
pub(crate) async fn run(queue: Queue, shared: Arc<Shared>) -> Result<(), WorkerError> {
    telemetry::describe();
    let (end, ended) = oneshot::channel::<()>();
    let note = tokio::spawn(presence::keep_note(queue.clone(), shared.clone(), ended));
    let chores = tokio::spawn({
        let queue = queue.clone();
        async move { tokio::join!(queue.adapter().listen(), queue.maintain()) }
    });
    let result = Engine::new(queue, shared).run().await;
    chores.abort();
    drop(end);
    _ = tokio::time::timeout(NOTE_PATIENCE, note).await;
    result.inspect_err(|error| tracing::error!(%error, "the worker has stopped"))
}

impl Engine {
    fn new(queue: Queue, shared: Arc<Shared>) -> Self {
        let heartbeat = shared.settings.heartbeat_interval;
        Self {
            pending: FuturesUnordered::new(),
            lanes: Lanes::new(shared.settings.clone()),
            claims: Claims::new(&queue),
            leases: Leases::new(heartbeat),
            outbox: Outbox::default(),
            health: Health::new(heartbeat),
            notices: HashMap::new(),
            announcements: 0,
            finished: Vec::new(),
            gauge: ActiveGauge::register(),
            stop_when_idle: false,
            signalled: false,
            give_up_at: None,
            fatal: None,
            queue,
            shared,
        }
    }

    async fn run(mut self) -> Result<(), WorkerError> {
        let mut cancellations = self.queue.wakeups().subscribe(Topic::Leases);
        loop {
            let wake_at = match self.step(Instant::now()) {
                ControlFlow::Continue(wake_at) => wake_at,
                ControlFlow::Break(result) => return result,
            };
            let alarm = async {
                match wake_at {
                    Some(at) => tokio::time::sleep_until(at.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                Some(event) = self.pending.next() => self.handle(event, Instant::now()),
                () = self.shared.floor.rung() => {}
                Ok(()) = self.claims.wakeups.changed(), if !self.claims.in_flight && !self.claims.woken => {
                    self.claims.woken = true;
                    self.lanes.wake();
                }
                Ok(()) = cancellations.changed() => {
                    self.claims.recheck |= self.claims.in_flight;
                    self.leases.prompt(Instant::now());
                }
                () = alarm => {}
            }
            // An adapter that never waits would otherwise starve this runtime's other tasks.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Starts whatever is due, and says when something next will be.
    fn step(&mut self, now: Instant) -> ControlFlow<Result<(), WorkerError>, Option<Instant>> {
        self.patrol(now);
        let view = self.collect(now);
        self.renew_if_due(now);
        if !self.claims.in_flight {
            self.lanes.sync(self.shared.routes.snapshot());
        }
        let next_chore = match view.orders.stop_at {
            Some(signal_at) => self.wind_down(&view, signal_at, now)?,
            None => self.look_for_work(&view, now),
        };
        let more_soon = view.load.quick_messages > 0;
        self.settle_if_due(more_soon, now);
        self.shared.floor.ring_at(self.outbox.wanted());
        let deadlines =
            [next_chore, view.next_patrol, self.leases.next_beat(), self.outbox.next_send(more_soon)];
        ControlFlow::Continue(deadlines.into_iter().flatten().min())
    }

    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Claimed { result, limit, sent } => self.claimed(result, limit, sent, now),
            Event::Renewed { leases, result: Ok(states), sent } => {
                self.health.succeeded(sent, now);
                self.leases.renewed(&leases, states, sent);
            }
            Event::Renewed { result: Err(error), .. } => {
                self.health.failed("renew leases", &error, now);
                self.leases.beat_failed(now);
            }
            Event::Settled { parcel, result, sent } => self.settled(parcel, result, sent, now),
            Event::Noticed(lease) => self.noticed(lease, now),
            Event::Announced => {
                self.announcements -= 1;
                self.made_progress();
            }
        }
    }

    fn patrol(&mut self, now: Instant) {
        let Some(findings) = self.shared.floor.patrol(now, self.shared.settings.timeout_grace) else {
            return;
        };
        findings.timed_out.into_iter().for_each(|attempt| self.timed_out(attempt));
        if findings.stalled {
            self.lanes.claim_less();
        }
        // The slot of an abandoned handler needs a new runner.
        self.shared.floor.offer(Vec::new(), &self.shared);
    }

    fn collect(&mut self, now: Instant) -> View {
        let mut finished = std::mem::take(&mut self.finished);
        let view = self.shared.floor.collect(&mut finished);
        finished.drain(..).for_each(|finished| self.accept(finished, now));
        self.finished = finished;
        self.gauge.set(view.active);
        view
    }

    fn renew_if_due(&mut self, now: Instant) {
        let Some((leases, patience)) = self.leases.start_beat(now) else { return };
        let (queue, duration) = (self.queue.clone(), self.shared.settings.lease);
        let call = async move {
            let result = within(patience, queue.renew(&leases, duration)).await;
            Event::Renewed { leases, result, sent: now }
        };
        self.pending.push(call.boxed());
    }

    fn look_for_work(&mut self, view: &View, now: Instant) -> Option<Instant> {
        if view.orders.stop_when_idle && !self.stop_when_idle && !self.claims.in_flight {
            self.stop_when_idle = true;
            self.lanes.look_everywhere();
        }
        if self.stop_when_idle && self.is_at_rest(view) && self.lanes.are_empty() {
            self.shared.floor.stop_at(now);
            return None;
        }
        self.claim_if_due(view, now);
        self.lanes.next_look().into_iter().chain(self.claims.held_until()).min()
    }

    fn wind_down(
        &mut self,
        view: &View,
        signal_at: Instant,
        now: Instant,
    ) -> ControlFlow<Result<(), WorkerError>, Option<Instant>> {
        if let Some(suspect) = self.claims.suspect.take() {
            suspect.unstarted().for_each(|finished| self.accept(finished, now));
        }
        if !self.signalled && signal_at <= now {
            self.signalled = true;
            self.shared.floor.signal_running(Signal::Shutdown);
        }
        if !view.load.is_empty() || !self.notices.is_empty() || self.announcements > 0 {
            return ControlFlow::Continue((!self.signalled).then_some(signal_at));
        }
        let at_rest = self.is_at_rest(view);
        let patience = self.shared.settings.lease.clamp(STOP_PATIENCE.0, STOP_PATIENCE.1);
        let give_up_at = *self.give_up_at.get_or_insert(now + patience);
        if !at_rest && now < give_up_at {
            return ControlFlow::Continue(Some(give_up_at));
        }
        ControlFlow::Break(match self.fatal.take() {
            Some(error) => Err(error.into()),
            None if !at_rest => Err(WorkerError::Unstored { outcomes: self.outbox.unstored() }),
            None if view.orders.runtime_gone => Err(WorkerError::NoRuntime),
            None => Ok(()),
        })
    }

    fn is_at_rest(&self, view: &View) -> bool {
        let holding = !view.load.is_empty() || self.claims.suspect.is_some() || self.outbox.unstored() > 0;
        !holding && !self.claims.in_flight && self.notices.is_empty() && self.announcements == 0
    }

    /// An outcome was stored or announced: the database is alive, and more may have become claimable.
    fn made_progress(&mut self) {
        self.give_up_at = None;
        if self.stop_when_idle {
            self.lanes.look_everywhere();
        }
    }

    /// Stops, for an error that waiting cannot mend.
    fn give_up(&mut self, error: Error, now: Instant) {
        self.fatal.get_or_insert(error);
        self.shared.floor.stop_at(now);
    }
}

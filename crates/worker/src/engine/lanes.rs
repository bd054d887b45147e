//! Which queues to claim from next, how much, and when to look again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pace::{BATCH, HORIZON};
use crate::floor::{View, keep_earliest};
use crate::routes::{Route, RouteMap};
use crate::settings::{Settings, after};

const FIRST_POLL: Duration = Duration::from_millis(1);

struct Lane {
    route: Arc<Route>,
    may_have_work: bool,
    in_claim: bool,
}

pub(super) struct Lanes {
    settings: Arc<Settings>,
    routes: RouteMap,
    /// The queue that has waited longest for its turn comes first.
    lanes: Vec<Lane>,
    /// Whether the last look at every queue found work.
    busy: bool,
    last_claim_filled: bool,
    /// Shrinks when what was claimed ahead did not start in time, as when handlers wait for a core.
    horizon: Duration,
    poll_wait: Duration,
    next_poll: Option<Instant>,
    next_due: Option<Instant>,
}

impl Lanes {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self {
            poll_wait: settings.poll_interval,
            settings,
            routes: RouteMap::default(),
            lanes: Vec::new(),
            busy: false,
            last_claim_filled: false,
            horizon: HORIZON,
            next_poll: None,
            next_due: None,
        }
    }

    /// Takes on the present handlers. Not to be called during a claim, whose messages need their routes.
    pub(super) fn sync(&mut self, routes: RouteMap) {
        if Arc::ptr_eq(&self.routes, &routes) {
            return;
        }
        let is_in = |map: &RouteMap, route: &Arc<Route>| {
            map.get(&route.name).is_some_and(|it| Arc::ptr_eq(it, route))
        };
        self.lanes.retain(|lane| is_in(&routes, &lane.route));
        let added = routes.values().filter(|route| !is_in(&self.routes, route));
        self.lanes.extend(added.map(|route| Lane {
            route: route.clone(),
            may_have_work: true,
            in_claim: false,
        }));
        self.routes = routes;
    }

    pub(super) fn route(&self, queue: &str) -> Option<&Arc<Route>> {
        self.routes.get(queue)
    }

    /// A wake-up may come before its commit, or stand for several, so polls follow it at doubling intervals.
    pub(super) fn wake(&mut self) {
        self.look_everywhere();
        self.poll_wait = FIRST_POLL;
        self.next_poll = None;
    }

    pub(super) fn look_everywhere(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.may_have_work = true);
    }

    pub(super) fn are_empty(&self) -> bool {
        !self.lanes.iter().any(|lane| lane.may_have_work)
    }

    pub(super) fn poll_if_due(&mut self, now: Instant) {
        if self.next_poll.take_if(|at| *at <= now).is_some() {
            self.poll_wait = self.poll_wait.saturating_mul(2).min(self.settings.poll_interval);
            self.look_everywhere();
        }
        if self.next_due.take_if(|at| *at <= now).is_some() {
            self.look_everywhere();
        }
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        self.next_poll.into_iter().chain(self.next_due).min()
    }

    pub(super) fn claim_less(&mut self) {
        self.horizon = (self.horizon / 4).max(HORIZON / 256);
    }

    /// The queues and the limit of the next claim, if there is room for one.
    ///
    /// A claim has one limit, so queues share it only if each could take that many.
    pub(super) fn plan(&mut self, view: &View) -> Option<(Vec<Arc<str>>, usize)> {
        let (mut concurrency, horizon) = (self.settings.concurrency, self.horizon);
        let mut with_work = self.lanes.iter().filter(|lane| lane.may_have_work);
        // Beside another queue, one that always had a message ready would never give a slot up.
        if let (Some(only), None) = (with_work.next(), with_work.next()) {
            concurrency += only.route.pace.spare(concurrency, horizon);
        }
        if view.load.slow_calls >= concurrency {
            return None;
        }
        let room = |lane: &Lane| {
            let size = lane.route.options.batch_size;
            let calls = lane.may_have_work.then(|| lane.route.pace.room(view, concurrency, horizon));
            calls.unwrap_or(0).min((BATCH / size).max(1)) * size
        };
        let lead = self.lanes.iter().find(|lane| room(lane) > 0)?;
        let (size, lead_room) = (lead.route.options.batch_size, room(lead));
        // An idle worker asks for little from everywhere, which is one round trip.
        let least = if self.busy { lead_room.div_ceil(2) } else { 1 };
        // Otherwise an empty queue, whose handler has never been measured, would keep a full one's claims small.
        let most = if self.last_claim_filled { lead_room * 2 } else { usize::MAX };

        let (mut queues, mut limit) = (Vec::new(), lead_room);
        for lane in &mut self.lanes {
            let room = room(lane);
            lane.in_claim = (least..=most).contains(&room) && lane.route.options.batch_size == size;
            if lane.in_claim {
                lane.may_have_work = false;
                limit = limit.min(room);
                queues.push(lane.route.name.clone());
            }
        }
        Some((queues, limit))
    }

    /// Notes a claim that ran out of room in `last`. The queues after that one keep their place for the next.
    pub(super) fn claim_filled(&mut self, last: &str, now: Instant) {
        self.lanes.iter_mut().for_each(|lane| lane.may_have_work |= lane.in_claim);
        let reached = self.lanes.iter().position(|lane| *lane.route.name == *last).map_or(0, |at| at + 1);
        (self.busy, self.last_claim_filled) = (true, true);
        self.horizon = (self.horizon + self.horizon / 16).min(HORIZON);
        self.end_turn(reached, now);
    }

    /// Notes a claim that took all there was.
    pub(super) fn claim_fell_short(&mut self, found: usize, retry_in: Option<Duration>, now: Instant) {
        if let Some(wait) = retry_in {
            keep_earliest(&mut self.next_due, after(now, wait));
        }
        if found > 0 {
            self.poll_wait = FIRST_POLL;
        }
        self.last_claim_filled = false;
        self.busy = found > 1 || (self.busy && !self.are_empty());
        if retry_in == Some(Duration::ZERO) {
            self.look_everywhere();
        }
        self.end_turn(self.lanes.len(), now);
    }

    fn end_turn(&mut self, reached: usize, now: Instant) {
        let served: Vec<_> = self.lanes.extract_if(..reached, |lane| lane.in_claim).collect();
        self.lanes.extend(served);
        keep_earliest(&mut self.next_poll, after(now, self.poll_wait));
    }
}

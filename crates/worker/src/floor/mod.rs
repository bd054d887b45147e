//! Where the engine's thread meets the runners: calls that are ready, calls that are running, and their outcomes.
//!
//! All of it is under one lock, which a runner takes once a message. The two sides wake each other once a batch.
//! This file is the engine's side.

mod call;
mod patrol;
mod runner;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub(crate) use self::call::{Call, Fate, Finished, Load};
use self::runner::Runner;
use crate::Signal;
use crate::engine::Shared;

pub(crate) struct Floor {
    concurrency: usize,
    state: Mutex<State>,
    bell: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Call>,
    finished: Vec<Finished>,
    /// A quick call rings the engine only once this many messages have finished.
    ring_at: usize,
    /// One for each runner, and never more than the concurrency.
    slots: Vec<Slot>,
    /// Slots whose runners sleep.
    idle: Vec<usize>,
    /// Slots whose runners were abandoned or have gone.
    vacant: Vec<usize>,
    active: usize,
    load: Load,
    next_patrol: Option<Instant>,
    orders: Orders,
}

#[derive(Default)]
struct Slot {
    /// Raised when the slot is vacated, so that its old runner can change nothing.
    generation: u64,
    waker: Option<Waker>,
    task: Option<AbortHandle>,
    running: Option<Running>,
}

struct Running {
    call: Call,
    started: Instant,
    /// Its timeout; once that has passed, the end of the grace.
    deadline: Option<Instant>,
    timed_out: bool,
}

/// What the engine has been told from outside.
#[derive(Clone, Copy, Default)]
pub(crate) struct Orders {
    /// Once set, nothing starts. Handlers are signalled at this instant.
    pub(crate) stop_at: Option<Instant>,
    pub(crate) stop_when_idle: bool,
    pub(crate) runtime_gone: bool,
}

/// The floor at one moment.
#[derive(Clone, Copy)]
pub(crate) struct View {
    pub(crate) load: Load,
    pub(crate) active: usize,
    /// Slots that no call is running in or waiting for.
    pub(crate) free: usize,
    pub(crate) next_patrol: Option<Instant>,
    pub(crate) orders: Orders,
}

impl Floor {
    pub(crate) fn new(concurrency: usize) -> Self {
        Self { concurrency, state: Mutex::default(), bell: Notify::new() }
    }

    pub(crate) fn active(&self) -> usize {
        self.state.lock().active
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.state.lock().orders.stop_at.is_some()
    }

    /// Hands back what is ready and lets the runners go. A second call can only bring the signals forward.
    pub(crate) fn stop_at(&self, instant: Instant) {
        let mut state = self.state.lock();
        keep_earliest(&mut state.orders.stop_at, instant);
        state.hand_back_ready();
        state.idle.clear();
        let sleepers: Vec<_> = state.slots.iter_mut().filter_map(|slot| slot.waker.take()).collect();
        drop(state);
        sleepers.into_iter().for_each(Waker::wake);
        self.ring();
    }

    pub(crate) fn stop_when_idle(&self) {
        self.state.lock().orders.stop_when_idle = true;
        self.ring();
    }

    pub(crate) fn ring(&self) {
        self.bell.notify_one();
    }

    pub(crate) async fn rung(&self) {
        self.bell.notified().await;
    }

    /// Swaps the finished messages into the empty `finished`.
    pub(crate) fn collect(&self, finished: &mut Vec<Finished>) -> View {
        let mut state = self.state.lock();
        std::mem::swap(&mut state.finished, finished);
        View {
            load: state.load,
            active: state.active,
            free: self.concurrency.saturating_sub(state.active + state.ready.len()),
            next_patrol: state.next_patrol,
            orders: state.orders,
        }
    }

    /// Asks for a ring as soon as `count` messages have finished, which may be now.
    pub(crate) fn ring_at(&self, count: usize) {
        let mut state = self.state.lock();
        state.ring_at = count;
        if state.finished.len() >= count {
            self.ring();
        }
    }

    pub(crate) fn hand_back_ready(&self) {
        self.state.lock().hand_back_ready();
    }

    pub(crate) fn signal_running(&self, signal: Signal) {
        let state = self.state.lock();
        state.slots.iter().filter_map(|slot| slot.running.as_ref()).for_each(|it| it.call.raise(signal));
    }

    /// Makes `calls` ready, and wakes or spawns a runner for each that has a free slot.
    pub(crate) fn offer(&self, calls: Vec<Call>, shared: &Arc<Shared>) {
        let mut state = self.state.lock();
        calls.iter().for_each(|call| state.load.add(call));
        state.ready.extend(calls);
        if state.orders.stop_at.is_some() {
            return state.hand_back_ready();
        }
        if state.ready.is_empty() {
            return;
        }
        keep_earliest(&mut state.next_patrol, Instant::now() + patrol::PERIOD);

        // Waking them all from here, not each other in a chain, keeps a handler that blocks from holding up the rest.
        let awake = state.slots.len() - state.idle.len() - state.vacant.len();
        let wanted = (state.active + state.ready.len()).min(self.concurrency);
        let (mut sleepers, mut newcomers) = (Vec::new(), Vec::new());
        for _ in awake..wanted {
            if let Some(index) = state.idle.pop() {
                sleepers.extend(state.slots[index].waker.take());
                continue;
            }
            let index = state.vacant.pop().unwrap_or_else(|| {
                state.slots.push(Slot::default());
                state.slots.len() - 1
            });
            newcomers.push((index, state.slots[index].generation));
        }
        drop(state);

        sleepers.into_iter().for_each(Waker::wake);
        for (index, generation) in newcomers {
            let task = shared.handlers_runtime.spawn(Runner::new(shared.clone(), index, generation).run());
            self.state.lock().slots[index].task = Some(task.abort_handle());
        }
    }
}

impl State {
    fn hand_back_ready(&mut self) {
        while let Some(call) = self.ready.pop_front() {
            self.hand_back(call);
        }
    }

    fn hand_back(&mut self, call: Call) {
        self.load.remove(&call);
        self.finished.extend(call.unstarted());
    }

    /// Ends the call that is running in a slot, if one is, and returns whether that was a slow one.
    fn finish(&mut self, index: usize, now: Instant, fate: impl FnMut() -> Fate) -> bool {
        let Some(Running { call, started, .. }) = self.slots[index].running.take() else { return false };
        let slow = call.quick.is_none();
        self.active -= 1;
        self.load.remove(&call);
        self.finished.extend(call.finished(now.saturating_duration_since(started), fate));
        slow
    }

    fn vacate(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.generation += 1;
        if slot.waker.take().is_some() {
            self.idle.retain(|&idle| idle != index);
        }
        self.vacant.push(index);
    }
}

/// Lowers `deadline` to `instant`, and says whether that changed it.
pub(crate) fn keep_earliest(deadline: &mut Option<Instant>, instant: Instant) -> bool {
    let earlier = deadline.is_none_or(|deadline| instant < deadline);
    if earlier {
        *deadline = Some(instant);
    }
    earlier
}

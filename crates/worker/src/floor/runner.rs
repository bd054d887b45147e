//! A long-lived task on the application's runtime that calls one handler after another.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tracing::Instrument;

use super::{Call, Fate, Running, State, keep_earliest};
use crate::engine::Shared;
use crate::report::shield;
use crate::routes::{Callee, Reply};
use crate::settings::after;
use crate::{JobError, JobResult, Signal, telemetry};

/// Handlers that never wait would otherwise keep the application's other tasks off this thread.
const YIELD_EVERY: Duration = Duration::from_micros(500);

pub(super) struct Runner {
    shared: Arc<Shared>,
    slot: usize,
    generation: u64,
}

enum Next {
    Run(Call),
    Wait,
    Exit,
}

impl Runner {
    pub(super) fn new(shared: Arc<Shared>, slot: usize, generation: u64) -> Self {
        Self { shared, slot, generation }
    }

    pub(super) async fn run(self) {
        let mut replies = Vec::new();
        while let Some((mut call, woke_at)) = poll_fn(|cx| self.poll_call(cx)).await {
            loop {
                let span = telemetry::span(&call.first, call.len());
                self.invoke(call, &mut replies).instrument(span).await;
                let now = Instant::now();
                match self.finish_and_take(&mut replies, now, now < woke_at + YIELD_EVERY) {
                    Next::Run(next) => call = next,
                    Next::Wait => break,
                    Next::Exit => return,
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// Leaves one reply for each message of `call` in `replies`.
    async fn invoke(&self, call: Call, replies: &mut Vec<Reply>) {
        if let Some(hook) = &self.shared.settings.on_claimed {
            call.attempts().for_each(|attempt| shield("on_claimed", || hook(attempt)));
        }
        match &call.route().callee {
            Callee::One(handler) => {
                replies.push(catch_panic(async { handler(call.first.clone()).await }).await)
            }
            Callee::Many(handler) => {
                let mut refusals = vec![None; call.len()];
                let answers = catch_panic(async {
                    let pending;
                    (refusals, pending) = handler(call.attempts().cloned().collect());
                    pending.await
                });
                let mut answers = answers.await.map(Vec::into_iter);
                replies.extend(refusals.into_iter().filter_map(|refusal| match (refusal, &mut answers) {
                    (Some(refusal), _) => Some(Err(refusal)),
                    (None, Ok(answers)) => answers.next(),
                    (None, Err(error)) => Some(Err(error.clone())),
                }));
            }
        }
    }

    fn poll_call(&self, cx: &mut std::task::Context<'_>) -> Poll<Option<(Call, Instant)>> {
        let mut state = self.shared.floor.state.lock();
        if state.orders.stop_at.is_some() {
            return Poll::Ready(None);
        }
        // A waker that is still there means that this poll is not the engine's doing.
        if state.slots[self.slot].waker.is_none() {
            let now = Instant::now();
            if let Some(call) = self.take(&mut state, now) {
                return Poll::Ready(Some((call, now)));
            }
            state.idle.push(self.slot);
        }
        state.slots[self.slot].waker = Some(cx.waker().clone());
        Poll::Pending
    }

    fn finish_and_take(&self, replies: &mut Vec<Reply>, now: Instant, go_on: bool) -> Next {
        let floor = &self.shared.floor;
        let mut state = floor.state.lock();
        if state.slots[self.slot].generation != self.generation {
            return Next::Exit;
        }
        let before = state.finished.len();
        let mut replies = replies.drain(..);
        let slow = state.finish(self.slot, now, || replies.next().map_or(Fate::Unstarted, Fate::Replied));
        let enough = before < state.ring_at && state.ring_at <= state.finished.len();
        let ring = slow || enough || state.load.quick_messages == 0;
        let next = if go_on { self.take(&mut state, now) } else { None };
        drop(state);
        if ring {
            floor.ring();
        }
        next.map_or(Next::Wait, Next::Run)
    }

    fn take(&self, state: &mut State, now: Instant) -> Option<Call> {
        loop {
            let call = state.ready.pop_front()?;
            if !call.may_start(now) {
                state.hand_back(call);
                self.shared.floor.ring();
                continue;
            }
            let deadline = call.first.timeout().map(|limit| after(now, limit));
            if deadline.is_some_and(|deadline| keep_earliest(&mut state.next_patrol, deadline)) {
                self.shared.floor.ring();
            }
            state.active += 1;
            state.slots[self.slot].running =
                Some(Running { call: call.clone(), started: now, deadline, timed_out: false });
            return Some(call);
        }
    }
}

/// A runner that goes unasked was dropped with its runtime. Without this, its lease would be renewed for ever.
impl Drop for Runner {
    fn drop(&mut self) {
        let floor = &self.shared.floor;
        let mut state = floor.state.lock();
        if state.slots[self.slot].generation != self.generation {
            return;
        }
        let now = Instant::now();
        if let Some(running) = &state.slots[self.slot].running {
            running.call.raise(Signal::Shutdown);
        }
        state.finish(self.slot, now, || Fate::Replied(Err(JobError::interrupted())));
        state.vacate(self.slot);
        let unasked = state.orders.stop_at.is_none();
        state.orders.runtime_gone |= unasked;
        drop(state);
        if unasked { floor.stop_at(now) } else { floor.ring() }
    }
}

async fn catch_panic<T>(call: impl Future<Output = JobResult<T>>) -> JobResult<T> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|panic| Err(JobError::from_panic(&*panic)))
}

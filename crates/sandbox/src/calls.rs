//! The calls that a script has made and the host has yet to answer. They are answered one at a time, in
//! the order they were made.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
};

use rquickjs::{Ctx, Exception, Function, Promise, Result, Value, promise::PromiseState};
use serde_json::json;

use crate::{
    host::{Call, Reply},
    values::to_js,
};

/// The means to settle the promise of one call.
pub(crate) struct Answer<'js> {
    resolve: Function<'js>,
    reject: Function<'js>,
    /// Made when the call was, so that its stack names the calling line.
    error: Exception<'js>,
}

impl<'js> Answer<'js> {
    pub(crate) fn new(ctx: &Ctx<'js>) -> Result<(Promise<'js>, Self)> {
        let (promise, resolve, reject) = ctx.promise()?;
        Ok((promise, Self { resolve, reject, error: Exception::from_message(ctx.clone(), "")? }))
    }

    /// Settles with a value, or with what was thrown in making it.
    pub(crate) fn settle(self, result: Result<Value<'js>>) -> Result<()> {
        match result {
            Ok(value) => self.resolve.call((value,)),
            Err(rquickjs::Error::Exception) => self.reject.call((self.reject.ctx().catch(),)),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn refuse(self, cause: &tidemill_records::Error) -> Result<()> {
        describe(&self.error, cause)?;
        self.reject.call((self.error,))
    }
}

/// Gives an `Error` object the `message`, `code`, `status` and `fields` of a host error.
pub(crate) fn describe(error: &Exception<'_>, cause: &tidemill_records::Error) -> Result<()> {
    error.set("message", cause.to_string())?;
    error.set("code", cause.code())?;
    error.set("status", cause.status())?;
    if let Some(field) = cause.field() {
        error.set("fields", to_js(error.ctx(), &json!([{"field": field, "message": cause.to_string()}]))?)?;
    }
    Ok(())
}

/// What to do once a call has succeeded.
pub(crate) enum Then<'js> {
    /// Pass its result on.
    Resolve,
    /// Run a transaction's function.
    Run(Function<'js>),
    /// Settle as a transaction's function did.
    Follow(Promise<'js>),
}

struct Pending<'js> {
    call: Call,
    bytes: usize,
    then: Then<'js>,
    answer: Answer<'js>,
}

/// Nothing here stays borrowed while JavaScript runs, since any of it can make another call.
#[derive(Default)]
pub(crate) struct Calls<'js> {
    queue: RefCell<VecDeque<Pending<'js>>>,
    /// What the queued calls hold outside the script's heap.
    queued_bytes: Cell<usize>,
    /// From the call of `transaction` until its commit or rollback is queued.
    in_transaction: Cell<bool>,
    /// The promise of the transaction's function, and the answer to `transaction` itself.
    running: RefCell<Option<(Promise<'js>, Answer<'js>)>>,
}

impl<'js> Calls<'js> {
    pub(crate) fn push(&self, call: Call, bytes: usize, then: Then<'js>, answer: Answer<'js>) {
        self.in_transaction.set(self.in_transaction.get() || matches!(call, Call::Begin));
        self.queued_bytes.set(self.queued_bytes.get() + bytes);
        self.queue.borrow_mut().push_back(Pending { call, bytes, then, answer });
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued_bytes.get()
    }

    pub(crate) fn in_transaction(&self) -> bool {
        self.in_transaction.get()
    }

    /// Whether a transaction is open, or the next call would begin or end one.
    pub(crate) fn at_transaction(&self) -> bool {
        let is_next = |next: &Pending<'_>| !matches!(next.call, Call::Object { .. });
        self.running.borrow().is_some() || self.queue.borrow().front().is_some_and(is_next)
    }

    /// Queues the end of a transaction whose function has settled, behind the calls that it made.
    pub(crate) fn end_settled_transaction(&self) {
        let settled =
            self.running.borrow_mut().take_if(|(promise, _)| promise.state() != PromiseState::Pending);
        if let Some((promise, answer)) = settled {
            let call = if promise.state() == PromiseState::Resolved { Call::Commit } else { Call::Rollback };
            self.in_transaction.set(false);
            self.push(call, 0, Then::Follow(promise), answer);
        }
    }

    /// Has `ask` answer the next call. False if there is none, or `ask` has no answer.
    pub(crate) fn answer_next(
        &self,
        ctx: &Ctx<'js>,
        ask: impl FnOnce(Call) -> Option<Reply>,
    ) -> Result<bool> {
        let next = self.queue.borrow_mut().pop_front();
        let Some(Pending { call, bytes, then, answer }) = next else { return Ok(false) };
        self.queued_bytes.set(self.queued_bytes.get() - bytes);
        let Some(reply) = ask(call) else { return Ok(false) };
        match (reply, then) {
            (Ok(result), Then::Resolve) => answer.settle(to_js(ctx, &result))?,
            (Ok(_), Then::Follow(promise)) => answer.settle(Ok(promise.into_value()))?,
            (Ok(_), Then::Run(function)) => {
                let (promise, outcome) = Answer::new(ctx)?;
                outcome.settle(function.call(()))?;
                *self.running.borrow_mut() = Some((promise, answer));
            }
            (Err(cause), Then::Run(_)) => {
                self.in_transaction.set(false);
                answer.refuse(&cause)?;
            }
            (Err(cause), _) => answer.refuse(&cause)?,
        }
        Ok(true)
    }

    /// Lets go of every JavaScript value. The functions of `ctx` hold this in turn, in a cycle that the
    /// engine's collector cannot see.
    pub(crate) fn clear(&self) {
        self.queue.take();
        self.running.take();
    }
}

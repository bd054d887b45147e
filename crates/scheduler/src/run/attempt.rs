//! One delivery of a job's message: a `running` row, the handler, and the row's end.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tidemill_queue_core::adapter::{NewRun, RunEnd, RunRow};
use tidemill_queue_core::{IncidentKind, Json, Lease, Outcome, Queue};
use tidemill_spec::JobExecutionStatus;
use tidemill_worker::{Attempt, Context, Handler, JobError, JobResult, Signal};
use tokio_util::sync::CancellationToken;

use super::error::Kind;
use super::ledger::{self, NODE_LOST, Sequel};
use crate::definition::RunRequest;
use crate::job_set::JobHandler;
use crate::{JobId, Result, RunContext, RunError, RunResult, Trigger, queues};

const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// How often a signalled attempt tries a database that is away before it leaves its row to the upkeep.
const TRIES_ONCE_SIGNALLED: u32 = 10;
/// The wait after the history has refused an attempt, as with a full disk.
const PUT_OFF: Duration = Duration::from_secs(5);

struct Runner {
    job: JobId,
    worker: String,
    handler: JobHandler,
    /// The attempts under way, for a timeout to find.
    begun: Mutex<HashMap<Lease, (NewRun, RunContext)>>,
}

/// The worker's handler for the queue of `job`.
pub(crate) fn handler(job: JobId, worker: &str, handler: JobHandler) -> Handler<()> {
    let queue = queues::of_job(&job);
    let runner = Arc::new(Runner { job, worker: worker.to_owned(), handler, begun: Mutex::default() });
    let timed_out = runner.clone();
    Handler::untyped(queue, move |payload: Json, delivery| runner.clone().deliver(payload, delivery))
        .logs_own_failures()
        // Otherwise a slow database could time out a run that has no row yet, or whose row says `success`.
        .times_itself()
        .on_timeout(move |attempt, queue| timed_out.clone().record_timeout(attempt, queue))
}

impl Runner {
    async fn deliver(self: Arc<Self>, payload: Json, delivery: Context<()>) -> JobResult {
        let (request, refusal) = read_request(&payload, &delivery);
        let put_off = |error| {
            tracing::warn!(job = self.job.to_string(), %error, "cannot record an attempt, so it is put off");
            JobError::snooze(PUT_OFF)
        };
        if let Some(end) = persist(&delivery, || earlier_ending(&delivery)).await.map_err(put_off)? {
            return outcome_of(end);
        }

        let run = self.new_run(&delivery, &request);
        let begin = || async { Ok(delivery.queue().adapter().begin_run(&run).await?) };
        if delivery.signal() == Some(Signal::Shutdown) || !persist(&delivery, begin).await.map_err(put_off)? {
            return Err(JobError::interrupted());
        }

        let context = RunContext::new(self.job.clone(), request, delivery.clone());
        self.begun.lock().insert(run.lease, (run.clone(), context.clone()));
        let starts = !delivery.is_cancelled();
        let mut result = match refusal {
            _ if !starts => Err(RunError::failed("it was stopped before its handler started")),
            Some(refusal) => Err(refusal),
            None => delivery.timed(self.call_handler(&delivery, &context)).await,
        };
        let is_cut_short = || starts && delivery.signal() == Some(Signal::Shutdown);
        if is_cut_short() {
            result = result.map_err(|error| error.because("its node shut down during the attempt"));
        }
        record(delivery.queue(), &delivery, &run, &context, &result, starts).await;
        self.begun.lock().remove(&run.lease);
        if let Err(error) = &result
            && is_cut_short()
        {
            use_up_attempt(&delivery, error).await;
        }
        result.map_err(RunError::into_job_error)
    }

    async fn call_handler(&self, delivery: &Attempt, context: &RunContext) -> RunResult {
        let call = AssertUnwindSafe(async { (self.handler)(context.clone()).await }).catch_unwind();
        signalling(delivery, context.cancellation(), call).await.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(RunError::failed(format!("the handler panicked: {}", text.unwrap_or("no message"))))
        })
    }

    /// Runs at the timeout itself, whether or not the handler takes notice.
    async fn record_timeout(self: Arc<Self>, attempt: Arc<Attempt>, queue: Queue) {
        let begun = self.begun.lock().remove(&attempt.lease());
        if let Some((run, context)) = begun {
            record(&queue, &attempt, &run, &context, &Ok(()), true).await;
        }
    }

    fn new_run(&self, delivery: &Attempt, request: &RunRequest) -> NewRun {
        NewRun {
            job: self.job.clone(),
            lease: delivery.lease(),
            attempt: delivery.attempt(),
            scheduled_for: request.scheduled_for,
            trigger: request.trigger.as_str().to_owned(),
            worker: self.worker.clone(),
        }
    }
}

/// A message that is not a run still gets an attempt, since the notice of a failure commits with the row's end.
fn read_request(payload: &Json, delivery: &Attempt) -> (RunRequest, Option<RunError>) {
    match payload.decode::<RunRequest>() {
        Ok(request) => (request, None),
        Err(error) => {
            let scheduled_for = delivery.delivery().scheduled_for;
            let stand_in = RunRequest { scheduled_for, trigger: Trigger::Manual, data: None };
            (stand_in, Some(RunError::permanent(format!("not a run of a job: {error}"))))
        }
    }
}

/// A stopping worker would hand the message back for free. But the handler may have done half its work, and only the
/// job's retry policy may start it again.
async fn use_up_attempt(delivery: &Attempt, error: &RunError) {
    let outcome = if error.kind == Kind::Permanent { Outcome::Permanent } else { Outcome::Failure };
    if let Err(error) = delivery.queue().finish(delivery.lease(), outcome(error.to_string())).await {
        tracing::debug!(%error, "the next delivery will find the failed attempt and settle it");
    }
}

/// Runs `work`, and fires `cancellation` if the worker signals the delivery meanwhile.
pub(crate) async fn signalling<T>(
    delivery: &Attempt,
    cancellation: &CancellationToken,
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        _ = delivery.cancelled() => cancellation.cancel(),
        output = &mut work => return output,
    }
    work.await
}

/// How an earlier delivery ended this very attempt, if one began it but never settled the message.
async fn earlier_ending(delivery: &Attempt) -> Result<Option<RunEnd>> {
    let queue = delivery.queue();
    loop {
        let Some(row) = ledger::last_attempt(queue, delivery.id()).await? else { return Ok(None) };
        let Some(end) = row.end.as_ref().map(|(_, end)| end) else {
            let lost = ledger::ending(JobExecutionStatus::Failed, Some(NODE_LOST));
            let sequel = Sequel::of_attempt(row.run.attempt, delivery.max_attempts());
            ledger::close(queue, &row.run, &lost, sequel).await?;
            continue;
        };
        if !end.is_failure() {
            return Ok(Some(end.clone()));
        }
        if end.handed_back || row.run.attempt != delivery.attempt() || was_replayed(queue, &row).await? {
            return Ok(None);
        }
        // The lapse is paid for with an attempt. New progress keeps the run from also becoming a suspect.
        queue.adapter().save_progress(delivery.lease(), &Json::new(&row.id)?).await?;
        return Ok(Some(end.clone()));
    }
}

/// The queue has stored the failure of `row` and yet delivers its number again, so it was a dead letter in between.
async fn was_replayed(queue: &Queue, row: &RunRow) -> Result<bool> {
    let incidents = queue.get(row.run.lease.id).await?.map(|record| record.errors).unwrap_or_default();
    let failures = incidents.iter().filter(|incident| incident.kind == IncidentKind::Failure);
    Ok(failures.filter(|it| it.attempt == row.run.attempt).any(|it| it.at >= row.started_at))
}

fn outcome_of(end: RunEnd) -> JobResult {
    if end.is_failure() { Err(JobError::retry(end.error.unwrap_or_default())) } else { Ok(()) }
}

/// Ends the row as the delivery will end. `started` says whether the handler was called.
async fn record(
    queue: &Queue,
    delivery: &Attempt,
    run: &NewRun,
    context: &RunContext,
    result: &RunResult,
    started: bool,
) {
    use JobExecutionStatus::{Degraded, Failed, Success, Timeout};

    let (notes, signal) = (context.notes(), delivery.signal());
    let end = match (result, signal) {
        (_, Some(Signal::Timeout)) => {
            let limit = delivery.delivery().timeout.unwrap_or_default().as_millis();
            ledger::ending(Timeout, Some(&format!("it outlasted its time limit of {limit} ms")))
        }
        (Ok(()), _) => match notes.degraded.as_deref() {
            None => ledger::ending(Success, None),
            reason => ledger::ending(Degraded, reason.filter(|reason| !reason.is_empty())),
        },
        (Err(error), Some(Signal::Shutdown)) if !started => {
            let error = format!("its node shut down, so it was handed back: {error}");
            RunEnd { handed_back: true, ..ledger::ending(Failed, Some(&error)) }
        }
        (Err(error), _) => ledger::ending(
            if error.kind == Kind::Timeout { Timeout } else { Failed },
            Some(&error.to_string()),
        ),
    };
    let end = RunEnd { log: Some(notes.log).filter(|log| !log.is_empty()), detail: notes.detail, ..end };
    let sequel = match (result, signal) {
        (_, Some(Signal::Cancelled)) => Sequel::Cancelled,
        (Err(error), None | Some(Signal::Shutdown)) if error.kind == Kind::Permanent => Sequel::GiveUp,
        _ => Sequel::of_attempt(run.attempt, delivery.max_attempts()),
    };
    if let Err(error) = persist(delivery, || ledger::close(queue, run, &end, sequel)).await {
        tracing::warn!(job = run.job.to_string(), %error, "cannot record the end of an attempt");
    }
}

/// Repeats `step` through an outage. Every step here is safe to repeat.
async fn persist<T, F: Future<Output = Result<T>>>(delivery: &Attempt, step: impl Fn() -> F) -> Result<T> {
    let (mut pause, mut tries_left) = (Duration::from_millis(5), TRIES_ONCE_SIGNALLED);
    loop {
        tries_left -= u32::from(delivery.is_cancelled());
        match step().await {
            Err(error) if error.is_transient() && tries_left > 0 => tokio::time::sleep(pause).await,
            result => return result,
        }
        pause = (pause * 2).min(SLOWEST_RETRY);
    }
}

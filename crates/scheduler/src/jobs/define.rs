//! Writes the definitions of jobs, and the upsert that jobs and stored schedules share.

use std::collections::BTreeMap;

use tidemill_queue_core::adapter::{
    Action, NewMessage, ScheduleRow, ScheduleState, ScheduleWrite, Written, check_name,
};
use tidemill_queue_core::{Filter, Limits, Status, Topic};
use tidemill_spec::Job;

use crate::definition::{Definition, Draft};
use crate::edit::{self, Contest, Editor, STEP};
use crate::fire::plan::{Planner, Report};
use crate::{Error, Failure, JobId, Jobs, Result, queues};

impl Jobs {
    /// Makes the enabled ones of `jobs` the whole set of `scope`, and cancels the scope's others.
    ///
    /// A job whose schedule is unchanged keeps its next due time. History and pauses are kept in any case. With
    /// `notify_failures`, failures are published for the scope's [hook](crate::JobSet::on_failure).
    pub async fn define(&self, scope: &str, jobs: &[Job], notify_failures: bool) -> Result<()> {
        let drafts = self.draft(scope, jobs, notify_failures)?;
        self.store(&drafts).await?;
        let stored = self.all_rows(Some(scope)).await?.rows;
        for row in stored.iter().filter(|row| !row.state.cancelled && !drafts.contains_key(&row.id)) {
            self.cancel(&row.id).await?;
            tracing::info!(job = row.id.to_string(), "the job is no longer defined, and stops firing");
            self.give_up_retries(&row.id, notify_failures).await?;
        }
        Ok(())
    }

    /// No node will take the retries of a removed job, and they would run whenever it came back.
    async fn give_up_retries(&self, id: &JobId, notify: bool) -> Result<()> {
        let mut filter = Filter { statuses: vec![Status::Pending], ..Filter::queue(queues::of_job(id)) };
        loop {
            let waiting = self.queue.list(&filter).await?;
            let Some(oldest) = waiting.last() else { return Ok(()) };
            filter.before = Some(oldest.id);
            for run in waiting.iter().filter(|run| run.attempts > 0) {
                let failure = Failure::of_lost_retry(id, run);
                // The notice goes first, so that a crash cannot lose it. Its key keeps it single if nodes race.
                if notify {
                    let idempotency_key = Some(format!("removed:{}", run.id));
                    let notice = NewMessage { idempotency_key, ..failure.to_message(&self.queue)? };
                    self.queue.adapter().publish(&[notice], self.queue.options().idempotency_window).await?;
                    self.queue.wakeups().ring(Topic::Work);
                }
                self.queue.adapter().apply(Action::Cancel, &[run.id]).await?;
                tracing::error!(job = id.to_string(), error = failure.reason, "run failed");
            }
        }
    }

    /// Stores one job and leaves the rest of its scope alone.
    pub(crate) async fn define_one(&self, scope: &str, job: &Job, notify_failures: bool) -> Result<()> {
        let drafts = self.draft(scope, std::slice::from_ref(job), notify_failures)?;
        if job.enabled() {
            return self.store(&drafts).await;
        }
        match self.cancel(JobId::new(scope, job.name())).await {
            Err(Error::NotFound(_)) => Ok(()),
            result => result,
        }
    }

    fn draft(&self, scope: &str, jobs: &[Job], notify: bool) -> Result<BTreeMap<JobId, Draft>> {
        check_name("scope", scope)?;
        let mut drafts = BTreeMap::new();
        for job in jobs.iter().filter(|job| job.enabled()) {
            let id = JobId::new(scope, job.name());
            let refusal = |reason: String| Error::invalid("job", format!("{}: {reason}", job.name()));
            let draft =
                Draft::job(&self.queue, &id, job, notify).map_err(|error| refusal(error.to_string()))?;
            if drafts.insert(id, draft).is_some() {
                return Err(refusal("two jobs have this name".to_owned()));
            }
        }
        Ok(drafts)
    }

    async fn store(&self, drafts: &BTreeMap<JobId, Draft>) -> Result<()> {
        // Before any definition, since another node may fire it at once.
        self.keep_runs_in_line(drafts).await?;
        upsert(&mut Editor::new(&self.queue), drafts).await
    }

    async fn keep_runs_in_line(&self, drafts: &BTreeMap<JobId, Draft>) -> Result<()> {
        let settings = self.queue.adapter().settings().await?;
        let mut changes = Vec::new();
        for queue in drafts.keys().map(queues::of_job) {
            let limits = settings.get(&queue).map(|settings| settings.limits).unwrap_or_default();
            if limits.group_concurrency != Some(1) {
                changes.push((queue, Limits { group_concurrency: Some(1), ..limits }));
            }
        }
        let steps: Vec<_> =
            changes.chunk_by(|a, b| a.1 == b.1).flat_map(|alike| alike.chunks(STEP)).collect();
        for step in steps {
            let queues: Vec<_> = step.iter().map(|(queue, _)| queue.as_str()).collect();
            self.queue.set_limits_of_each(&queues, step[0].1).await?;
        }
        Ok(())
    }
}

/// Stores `drafts`, in steps.
pub(super) async fn upsert(editor: &mut Editor<'_>, drafts: &BTreeMap<JobId, Draft>) -> Result<()> {
    let ids: Vec<_> = drafts.keys().cloned().collect();
    for step in ids.chunks(STEP) {
        let (mut left, mut contest) = (step.to_vec(), Contest::new());
        loop {
            left = try_upsert(editor, &left, drafts).await?;
            let Some(id) = left.first() else { break };
            contest.lost(id).await?;
        }
    }
    Ok(())
}

/// Returns those of `ids` that somebody else changed meanwhile.
async fn try_upsert(
    editor: &mut Editor<'_>,
    ids: &[JobId],
    drafts: &BTreeMap<JobId, Draft>,
) -> Result<Vec<JobId>> {
    let read = editor.read(ids).await?;
    let mut planner = Planner::new(editor.queue, &read.rows, read.now).await?;
    let stored = edit::by_id(&read.rows);
    let (writes, reports): (Vec<_>, Vec<_>) =
        ids.iter().filter_map(|id| redefine(id, &drafts[id], stored.get(id).copied(), &mut planner)).unzip();

    let mut left = Vec::new();
    let written = editor.write(&writes).await?;
    for ((write, report), written) in writes.into_iter().zip(reports).zip(written) {
        match written {
            Written::Stored(_) => report.log(&write.id),
            Written::Stale => left.push(write.id),
        }
    }
    Ok(left)
}

fn redefine(
    id: &JobId,
    draft: &Draft,
    stored: Option<&ScheduleRow>,
    planner: &mut Planner,
) -> Option<(ScheduleWrite, Report)> {
    let definition = Some(draft.row.clone());
    if let Some(row) = stored.filter(|row| !row.state.cancelled) {
        if row.definition == draft.row.json {
            return None;
        }
        if Definition::read(row).is_ok_and(|old| old.schedule == draft.schedule_text) {
            return Some((ScheduleWrite { definition, ..edit::to_state(row, row.state) }, Report::default()));
        }
    }

    let next_run_at = planner.first_fire(draft);
    if next_run_at.is_none() {
        tracing::warn!(
            job = id.to_string(),
            "it will not fire: no time lies ahead for \"{}\"",
            draft.schedule
        );
    }
    // The old schedule holds up to now and the new one from now on, so a deploy across a due time loses no fire.
    let (write, report) = match stored {
        Some(row) => {
            planner.plan(row).unwrap_or_else(|_| (edit::to_state(row, row.state), Report::default()))
        }
        None => (edit::creation(id, ScheduleState::default()), Report::default()),
    };
    let state = ScheduleState { next_run_at, cancelled: false, ..write.state.unwrap_or_default() };
    let state = (next_run_at.is_some() || !id.is_stored()).then_some(state);
    (state.is_some() || stored.is_some()).then_some((ScheduleWrite { definition, state, ..write }, report))
}

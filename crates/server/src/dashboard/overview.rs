//! The first page: what is stuck, then how things are going.

use std::cmp::Reverse;
use std::time::Duration;

use askama::Template;
use axum::extract::State;
use tidemill_scheduler::Problem;

use super::chart::{Charts, WindowQuery};
use super::frame::{Frame, escape};
use super::queues::{QueueRow, Totals, order};
use super::{Page, render};
use crate::app::App;
use crate::extract::Query;
use crate::presence::live_workers;
use crate::words;

const QUEUES_SHOWN: usize = 10;
const ALERTS_OF_A_KIND: usize = 3;
const LONG_WAIT: Duration = Duration::from_secs(5 * 60);

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    alerts: Vec<Alert>,
    totals: Totals,
    charts: Charts,
    rows: Vec<QueueRow>,
    queue_count: u64,
}

/// Something that will not mend itself.
struct Alert {
    tone: &'static str,
    subject: String,
    trouble: String,
    /// The page, below the mount, on which to deal with it.
    page: String,
    /// A button's label and the API call that mends it.
    remedy: Option<(&'static str, String)>,
}

pub(super) async fn show(State(app): State<App>, frame: Frame, Query(window): Query<WindowQuery>) -> Page {
    let (stats, workers, problems) = tokio::join!(app.stats(), live_workers(&app.queue), app.jobs.check());
    let rows = QueueRow::all(stats?, &workers?);
    let (totals, queue_count) = (Totals::of(&rows), rows.len() as u64);

    let mut alerts = Vec::from_iter(dead_letter_alert(&rows));
    alerts.extend(capped(rows.iter().filter_map(queue_alert).collect(), "queue", "/queues"));
    alerts.extend(capped(problems?.into_iter().map(job_alert).collect(), "schedule", "/schedules"));
    let rows = busiest(rows);
    render(&Overview { frame, alerts, totals, charts: Charts::new(&app, window, None), rows, queue_count })
}

/// Chosen by load but kept in order of name, so that a refresh moves no button under the pointer.
fn busiest(mut rows: Vec<QueueRow>) -> Vec<QueueRow> {
    rows.sort_by_key(|row| Reverse(row.stats.pending + row.stats.running + row.stats.completed + row.dead()));
    rows.truncate(QUEUES_SHOWN);
    rows.sort_by(|a, b| order(&a.stats).cmp(&order(&b.stats)));
    rows
}

fn dead_letter_alert(rows: &[QueueRow]) -> Option<Alert> {
    let worst = rows.iter().filter(|row| row.dead() > 0).max_by_key(|row| row.dead())?;
    let total: u64 = rows.iter().map(QueueRow::dead).sum();
    let trouble = match rows.iter().filter(|row| row.dead() > 0).count() {
        1 => format!("in {}", worst.stats.queue),
        queues => format!("in {queues} queues, led by {}", worst.stats.queue),
    };
    Some(Alert {
        tone: "bad",
        subject: words::plural(total, "dead letter"),
        trouble,
        page: "/dead-letters".to_owned(),
        remedy: None,
    })
}

fn queue_alert(row: &QueueRow) -> Option<Alert> {
    let page = format!("/queues/{}", escape(&row.stats.queue));
    let (waiting, wait) = (words::plural(row.ready(), "message"), row.stats.oldest_wait.unwrap_or_default());
    let trouble = if row.stats.paused && row.ready() > 0 {
        format!("is paused, with {waiting} waiting")
    } else if row.is_unserved() {
        format!("has {waiting} waiting and no live worker")
    } else if wait >= LONG_WAIT {
        format!("is behind: its oldest message has waited {}", words::span(wait))
    } else {
        return None;
    };
    let remedy = row.stats.paused.then(|| ("Resume", format!("{page}/resume")));
    Some(Alert { tone: "warn", subject: row.stats.queue.clone(), trouble, page, remedy })
}

fn job_alert(Problem { job, reason, .. }: Problem) -> Alert {
    let page = super::schedules::page_of(&job);
    Alert { tone: "bad", subject: job.name, trouble: words::clip(&reason, 140), page, remedy: None }
}

fn capped(mut alerts: Vec<Alert>, noun: &str, page: &str) -> Vec<Alert> {
    if alerts.len() > ALERTS_OF_A_KIND + 1 {
        let more = alerts.split_off(ALERTS_OF_A_KIND).len() as u64;
        let (subject, trouble) = (words::plural(more, &format!("more {noun}")), "need attention".to_owned());
        alerts.push(Alert { tone: "warn", subject, trouble, page: page.to_owned(), remedy: None });
    }
    alerts
}

//! Message search, and the page of one message.

use askama::Template;
use axum::extract::State;
use serde::Deserialize;
use tidemill_queue_core::{Filter, IncidentKind, MessageId, Record, Status};

use super::frame::Frame;
use super::graph::{Drawing, draw};
use super::{PAGE_SIZE, Page, filled, render};
use crate::app::App;
use crate::extract::{Path, Query};
use crate::inspect::holds::{Hold, holds};
use crate::inspect::search::{Found, search};
use crate::inspect::{count_in, graph};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SearchForm {
    text: String,
    queue: String,
    group: String,
    status: String,
    before: Option<MessageId>,
}

#[derive(Template)]
#[template(path = "messages.html")]
struct MessagesPage {
    frame: Frame,
    form: SearchForm,
    found: Found,
    /// The message whose id is the search text.
    by_id: Option<Record>,
}

impl MessagesPage {
    /// The same search in another status, or from an older message.
    fn link(&self, status: &str, before: &str) -> String {
        let SearchForm { text, queue, group, .. } = &self.form;
        let parameters =
            [("text", &**text), ("queue", queue), ("group", group), ("status", status), ("before", before)];
        self.frame.shell.link("/messages", &parameters)
    }

    /// Counts are kept by queue and status, so a narrower search has none.
    fn count(&self, status: &Status) -> Option<u64> {
        let stats = self.frame.recent_stats();
        let chosen = stats.iter().filter(|it| self.form.queue.is_empty() || it.queue == self.form.queue);
        (self.form.text.is_empty() && self.form.group.is_empty())
            .then(|| chosen.map(|it| count_in(it, *status)).sum())
    }

    fn is_filtered(&self) -> bool {
        let SearchForm { text, queue, group, status, before } = &self.form;
        before.is_some() || [text, queue, group, status].iter().any(|field| !field.is_empty())
    }
}

#[derive(Template)]
#[template(path = "message.html")]
struct MessagePage {
    frame: Frame,
    message: Record,
    holds: Vec<Hold>,
    drawing: Option<Drawing>,
}

pub(super) async fn list(State(app): State<App>, frame: Frame, Query(form): Query<SearchForm>) -> Page {
    let filter = Filter {
        queue: filled(&form.queue),
        group: filled(&form.group),
        text: filled(&form.text),
        statuses: Vec::from_iter(filled(&form.status).map(|status| status.parse()).transpose()?),
        before: form.before,
        limit: PAGE_SIZE,
        ..Filter::default()
    };
    let by_id = match form.text.trim().trim_start_matches('#').parse() {
        Ok(id) => app.queue.get(id).await?,
        Err(_) => None,
    };
    render(&MessagesPage { frame, found: search(&app.queue, filter).await?, form, by_id })
}

pub(super) async fn show(State(app): State<App>, frame: Frame, Path(id): Path<MessageId>) -> Page {
    let message = app.message(id).await?;
    let (holds, graph) =
        tokio::try_join!(holds(&app.queue, &message, frame.now), graph::around(&app.queue, id))?;
    render(&MessagePage { frame, message, holds, drawing: draw(graph) })
}

//! Dead letters, grouped by error and one by one.

use askama::Template;
use axum::extract::State;
use serde::Deserialize;
use serde_json::json;
use tidemill_queue_core::{ErrorGroup, Filter, MessageId, Status};

use super::frame::Frame;
use super::{PAGE_SIZE, Page, filled, render};
use crate::app::App;
use crate::extract::Query;
use crate::inspect::search::{Found, search};

const GROUPS_SHOWN: u32 = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Scope {
    queue: String,
    /// An error may be empty, so this is not the same as leaving it out.
    error: Option<String>,
    before: Option<MessageId>,
}

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct DeadLettersPage {
    frame: Frame,
    scope: Scope,
    groups: Vec<ErrorGroup>,
    found: Found,
}

impl DeadLettersPage {
    fn link(&self, queue: &str, error: Option<&str>, before: Option<MessageId>) -> String {
        let before = before.map(String::from);
        let parameters = [
            ("queue", Some(queue).filter(|it| !it.is_empty())),
            ("error", error),
            ("before", before.as_deref()),
        ];
        let query = serde_urlencoded::to_string(parameters).unwrap_or_default();
        format!("{}/dead-letters?{query}", self.frame.shell.mount)
    }

    fn link_to_group(&self, group: &ErrorGroup) -> String {
        self.link(&group.queue, Some(&group.error), None)
    }

    fn link_to_older(&self) -> String {
        self.link(&self.scope.queue, self.scope.error.as_deref(), self.found.next)
    }

    /// The API request that selects all that this page is narrowed to.
    fn select_all(&self) -> String {
        json!({ "all": true, "queue": filled(&self.scope.queue), "error": self.scope.error }).to_string()
    }

    fn select_group(&self, group: &ErrorGroup) -> String {
        json!({ "all": true, "queue": group.queue, "error": group.error }).to_string()
    }

    fn describe_all(&self) -> String {
        let place = filled(&self.scope.queue).unwrap_or_else(|| "every queue".to_owned());
        format!(
            "all dead letters{} in {place}",
            if self.scope.error.is_some() { " with this error" } else { "" }
        )
    }
}

pub(super) async fn list(State(app): State<App>, frame: Frame, Query(scope): Query<Scope>) -> Page {
    let queue = filled(&scope.queue);
    let filter = Filter {
        queue: queue.clone(),
        statuses: vec![Status::Failed, Status::Dlq],
        error: scope.error.clone(),
        before: scope.before,
        limit: PAGE_SIZE,
        ..Filter::default()
    };
    let groups = async {
        match scope.error.is_none() && scope.before.is_none() {
            true => app.queue.error_groups(queue.as_deref(), GROUPS_SHOWN).await,
            false => Ok(Vec::new()),
        }
    };
    // The counts in the navigation should agree with the list at once after a replay.
    let (found, groups, _) = tokio::try_join!(search(&app.queue, filter), groups, app.stats())?;
    render(&DeadLettersPage { frame, scope, groups, found })
}

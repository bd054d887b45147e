//! The workers that have shown a sign of life lately.

use askama::Template;
use axum::extract::State;

use super::frame::Frame;
use super::{Page, render};
use crate::app::App;
use crate::presence::{Worker, live_workers};

const QUEUES_NAMED: usize = 6;

#[derive(Template)]
#[template(path = "workers.html")]
struct WorkersPage {
    frame: Frame,
    workers: Vec<Worker>,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Page {
    render(&WorkersPage { frame, workers: live_workers(&app.queue).await? })
}

//! Probes for load balancers. They need no token, so they tell nothing but yes or no.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use crate::app::App;
use crate::failure::{Failure, Result};

const DATABASE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn alive() -> &'static str {
    "ok\n"
}

pub(crate) async fn ready(State(app): State<App>) -> Result<&'static str> {
    // Reading a table, unlike reading the clock, also shows that the schema is usable.
    match tokio::time::timeout(DATABASE_PATIENCE, app.queue.adapter().settings()).await {
        Ok(Ok(_)) => return Ok("ok\n"),
        Ok(Err(error)) => tracing::warn!(%error, "not ready"),
        Err(_) => tracing::warn!("not ready: the database did not answer within {DATABASE_PATIENCE:?}"),
    }
    Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "NOT_READY", "the database is not usable; see the log"))
}

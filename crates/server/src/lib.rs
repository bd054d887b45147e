//! Tidemill's HTTP API, dashboard and metrics, as an axum router.

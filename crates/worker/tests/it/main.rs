//! The worker on the memory queue, through its public API.

mod claiming;
mod faulty;
mod handlers;
mod lifecycle;
mod outages;
mod signals;
mod support;
mod telemetry;

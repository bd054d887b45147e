#![doc = include_str!("../README.md")]

mod attempt;
mod engine;
mod error;
mod floor;
mod handler;
mod lifecycle;
mod presence;
mod report;
mod routes;
mod schema;
mod settings;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "opentelemetry")]
mod trace_context;
mod worker;

pub use attempt::{Attempt, Context, Signal};
pub use error::{JobError, JobErrorKind, JobResult, WorkerError};
pub use handler::Handler;
pub use presence::{WorkerInfo, live_workers};
pub use report::{Ending, Settled, Tally};
pub use tidemill_queue_core::*;
#[cfg(feature = "opentelemetry")]
pub use trace_context::current_traceparent;
pub use worker::Worker;

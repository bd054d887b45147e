#![doc = include_str!("../README.md")]

mod migration;
#[cfg(feature = "postgres")]
mod postgres;

pub use migration::MigrationStatus;
#[cfg(feature = "postgres")]
pub use postgres::PgQueue;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sqlx;
pub use tidemill_queue_core::*;

#![doc = include_str!("../README.md")]

mod migration;

pub use migration::MigrationStatus;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sqlx;
pub use tidemill_queue_core::*;

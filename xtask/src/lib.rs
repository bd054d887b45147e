//! The parts of the development tasks that tests use too.

pub mod postgres;
pub mod process;

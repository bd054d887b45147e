//! Reads Tidemill stack files and binds them to a running system.

mod migrate;
mod program;
mod read;
mod starter;

pub use migrate::{Edit, ManualWork, Migration, Version};
pub use program::{Program, ProgramError};
pub use read::{Diagnostic, MAX_ALIAS_BYTES, MAX_DEPTH, MAX_FILE_BYTES, Report, Source, read_stack};
pub use starter::starter_stack;

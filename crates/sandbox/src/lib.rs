//! Runs the JavaScript body of a Tidemill job in QuickJS.

mod syntax;

pub use syntax::{SyntaxError, check};

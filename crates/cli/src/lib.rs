//! The tidemill command.

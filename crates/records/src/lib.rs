//! Declared objects as tables, and pulls that fill them, for Tidemill jobs.

//! Reads Tidemill stack files and binds them to a running system.

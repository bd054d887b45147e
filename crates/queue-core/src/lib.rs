//! Tidemill's queue handle, delivery rules and adapter traits.

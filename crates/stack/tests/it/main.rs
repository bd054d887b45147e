//! The public API of `tidemill-stack`.

mod migrating;
mod reading;
mod node;

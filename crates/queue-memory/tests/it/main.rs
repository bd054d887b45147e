//! The memory queue against the conformance suite, and at scale.

mod conformance;
mod scale;

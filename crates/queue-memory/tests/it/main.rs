//! The memory queue against the conformance suite.

mod conformance;

//! Runs the Rust examples of every Markdown page at the root of the repository and in `docs/` as doctests.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));

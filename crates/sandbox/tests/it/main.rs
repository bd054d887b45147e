//! Bodies, run in the real engine against real databases.

mod syntax;

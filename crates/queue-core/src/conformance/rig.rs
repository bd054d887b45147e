//! Shorthands for the cases.

use std::ops::Deref;

use super::Harness;
use crate::Queue;

pub(super) struct Rig<'a> {
    _harness: &'a dyn Harness,
    queue: Queue,
}

impl<'a> Rig<'a> {
    pub(super) async fn new(harness: &'a dyn Harness) -> Self {
        Self { _harness: harness, queue: harness.queue() }
    }
}

impl Deref for Rig<'_> {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.queue
    }
}

//! The sliding window of a rate limit.

use std::collections::VecDeque;

use tidemill_queue_core::Rate;

use crate::time::{Time, later};

/// The claims that still count against a rate, oldest first, each with a tag.
#[derive(Default)]
pub(crate) struct Window<T>(VecDeque<(Time, T)>);

impl<T> Window<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn count(&mut self, now: Time, tag: T) {
        self.0.push_back((now, tag));
    }

    /// When the oldest claim stops counting.
    pub(crate) fn next_opening(&self, rate: Option<Rate>) -> Option<Time> {
        Some(later(self.0.front()?.0, rate?.per))
    }

    /// Forgets the oldest claim if it no longer counts, as none does without a rate.
    pub(crate) fn pop_outdated(&mut self, rate: Option<Rate>, now: Time) -> Option<T> {
        if self.next_opening(rate).is_some_and(|opening| now < opening) {
            return None;
        }
        self.0.pop_front().map(|(_, tag)| tag)
    }
}

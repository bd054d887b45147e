//! A bulk publish, ordered so that parents come before their children.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Message, Parent, Published};
use crate::adapter::NewMessage;
use crate::{Error, Queue, Result};

pub(crate) struct Batch {
    pub(crate) messages: Vec<NewMessage>,
    /// Where each of the caller's messages went, if any had to move.
    moved_to: Option<Vec<usize>>,
}

impl Batch {
    pub(crate) fn in_callers_order(self, published: Vec<Published>) -> Vec<Published> {
        match self.moved_to {
            None => published,
            Some(positions) => positions.into_iter().filter_map(|at| published.get(at).copied()).collect(),
        }
    }
}

impl Queue {
    pub(crate) fn prepare_batch(
        &self,
        messages: impl IntoIterator<Item = impl Into<Message>>,
    ) -> Result<Batch> {
        let messages = messages.into_iter();
        let mut prepared = Vec::with_capacity(messages.size_hint().0);
        for (index, message) in messages.enumerate() {
            prepared.push(self.prepare(message.into()).map_err(|error| match error {
                Error::Invalid { what, reason } => {
                    Error::invalid(what, format!("{reason} (message {index})"))
                }
                other => other,
            })?);
        }
        let in_order = |(child, message)| batch_parents(message).all(|parent| parent < child);
        if prepared.iter().enumerate().all(in_order) {
            return Ok(Batch { messages: prepared, moved_to: None });
        }

        let moved_to = parents_first(&prepared)?;
        for parent in prepared.iter_mut().flat_map(|message| &mut message.after) {
            if let Parent::InBatch(position) = parent {
                *position = moved_to[*position];
            }
        }
        let mut placed: Vec<_> = moved_to.iter().zip(prepared).collect();
        placed.sort_by_key(|(position, _)| **position);
        let messages = placed.into_iter().map(|(_, message)| message).collect();
        Ok(Batch { messages, moved_to: Some(moved_to) })
    }
}

fn batch_parents(message: &NewMessage) -> impl Iterator<Item = usize> {
    message.after.iter().filter_map(|parent| match parent {
        Parent::InBatch(position) => Some(*position),
        Parent::Stored(_) => None,
    })
}

/// Each message's new position. Those that wait for nothing keep their order.
fn parents_first(messages: &[NewMessage]) -> Result<Vec<usize>> {
    let mut children = vec![Vec::new(); messages.len()];
    let mut unplaced_parents = vec![0_usize; messages.len()];
    for (child, message) in messages.iter().enumerate() {
        for parent in batch_parents(message) {
            let missing = || Error::invalid("parent", format!("the batch has no message {parent}"));
            children.get_mut(parent).ok_or_else(missing)?.push(child);
            unplaced_parents[child] += 1;
        }
    }

    let roots = (0..messages.len()).filter(|&index| unplaced_parents[index] == 0);
    let mut ready: BinaryHeap<_> = roots.map(Reverse).collect();
    let (mut moved_to, mut placed) = (vec![0; messages.len()], 0);
    while let Some(Reverse(index)) = ready.pop() {
        moved_to[index] = placed;
        placed += 1;
        for &child in &children[index] {
            unplaced_parents[child] -= 1;
            if unplaced_parents[child] == 0 {
                ready.push(Reverse(child));
            }
        }
    }
    match unplaced_parents.iter().position(|&count| count > 0) {
        None => Ok(moved_to),
        Some(index) => {
            Err(Error::invalid("parents", format!("a cycle keeps message {index} from ever running")))
        }
    }
}

//! Concurrent publishes share a commit. Nothing waits on a timer: a lone publish goes out at once,
//! and whatever queues up behind a commit goes out together as the next.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Published, only};
use crate::adapter::NewMessage;
use crate::{Error, Queue, Result};

const MOST_MESSAGES: usize = 1000;
const MOST_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct SharedCommits {
    /// Single publishes that have begun and not yet returned.
    under_way: AtomicUsize,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<(NewMessage, oneshot::Sender<Answer>)>,
    has_writer: bool,
    /// How many more bytes may join before those whose callers have given up are cleared out.
    until_clearing: usize,
}

impl Line {
    /// While a commit hangs, abandoned messages would otherwise pile up behind it.
    fn join(&mut self, message: NewMessage, sender: oneshot::Sender<Answer>) {
        self.until_clearing = self.until_clearing.saturating_sub(weight(&message));
        if self.until_clearing == 0 {
            self.waiting.retain(|(_, sender)| !sender.is_closed());
            let kept: usize = self.waiting.iter().map(|(message, _)| weight(message)).sum();
            self.until_clearing = kept.max(MOST_BYTES);
        }
        self.waiting.push_back((message, sender));
    }
}

fn weight(message: &NewMessage) -> usize {
    let metadata = message.metadata.as_ref().map_or(0, |metadata| metadata.as_str().len());
    size_of::<NewMessage>() + message.data.as_str().len() + metadata
}

enum Answer {
    Final(Result<Published>),
    /// The shared commit stored nothing, perhaps through another message's fault.
    TryAlone(Box<NewMessage>),
}

impl Queue {
    pub(super) async fn store_sharing_a_commit(&self, message: NewMessage) -> Result<Published> {
        let commits = &self.0.commits;
        let is_alone = commits.under_way.fetch_add(1, Ordering::Relaxed) == 0;
        let _under_way = UnderWay(&commits.under_way);
        if is_alone {
            return only(self.store_patiently(&[message]).await?);
        }

        let (sender, answer) = oneshot::channel();
        let had_writer = {
            let mut line = commits.line.lock();
            line.join(message, sender);
            std::mem::replace(&mut line.has_writer, true)
        };
        if !had_writer {
            // A task of its own, so that no caller can cancel or stall its neighbours' commit.
            tokio::spawn(Writer { queue: self.clone(), retired: false }.run());
        }
        match answer.await {
            Ok(Answer::Final(result)) => result,
            Ok(Answer::TryAlone(message)) => only(self.store_patiently(&[*message]).await?),
            Err(writer_gone) => Err(Error::OutcomeUnknown(std::sync::Arc::new(writer_gone))),
        }
    }
}

struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Writer {
    queue: Queue,
    retired: bool,
}

impl Writer {
    async fn run(mut self) {
        while let Some((messages, senders)) = self.next_batch() {
            match self.queue.store(&messages).await {
                Ok(published) => answer(senders, published.into_iter().map(|it| Answer::Final(Ok(it)))),
                Err(error @ (Error::Unavailable(_) | Error::OutcomeUnknown(_) | Error::Schema(_))) => {
                    answer(senders, std::iter::repeat_with(|| Answer::Final(Err(error.clone()))));
                }
                Err(_) => answer(senders, messages.into_iter().map(|it| Answer::TryAlone(Box::new(it)))),
            }
            // Let the callers just answered join the next commit, rather than the one after.
            tokio::task::yield_now().await;
        }
    }

    fn next_batch(&mut self) -> Option<(Vec<NewMessage>, Vec<oneshot::Sender<Answer>>)> {
        let mut line = self.queue.0.commits.line.lock();
        let (mut messages, mut senders, mut bytes) = (Vec::new(), Vec::new(), 0);
        while messages.len() < MOST_MESSAGES && bytes < MOST_BYTES {
            let Some((message, sender)) = line.waiting.pop_front() else { break };
            if !sender.is_closed() {
                bytes += weight(&message);
                messages.push(message);
                senders.push(sender);
            }
        }
        self.retired = messages.is_empty();
        line.has_writer = !self.retired;
        (!self.retired).then_some((messages, senders))
    }
}

impl Drop for Writer {
    /// Its runtime may shut down while callers on another still wait.
    fn drop(&mut self) {
        if !self.retired {
            let line = std::mem::take(&mut *self.queue.0.commits.line.lock());
            for (message, sender) in line.waiting {
                sender.send(Answer::TryAlone(Box::new(message))).ok();
            }
        }
    }
}

fn answer(senders: Vec<oneshot::Sender<Answer>>, answers: impl Iterator<Item = Answer>) {
    for (sender, answer) in senders.into_iter().zip(answers) {
        // A caller that has given up needs no answer.
        sender.send(answer).ok();
    }
}

//! What holds a queue's messages back, on all nodes: a pause and limits.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::{check_name, check_positive};
use crate::{Error, Queue, Result, Topic, millis};

/// At most `limit` claims in any stretch of time as long as `per`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    /// How many messages may start.
    #[schemars(range(min = 1, max = i32::MAX))]
    pub limit: u32,
    /// The length of the sliding window.
    #[serde(rename = "perMs", with = "millis")]
    #[schemars(with = "u64", range(min = 1))]
    pub per: Duration,
}

/// The limits of one queue. Each is exact across nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Limits {
    /// How many of its messages may be running.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub concurrency: Option<u32>,
    /// How fast its messages may start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// How many messages of one group may be running. 1 also keeps each group in publish order.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub group_concurrency: Option<u32>,
    /// How fast the messages of one group may start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_rate: Option<Rate>,
}

impl Limits {
    fn check(&self) -> Result<()> {
        let count = |what, limit: Option<u32>| match limit {
            Some(0) => Err(Error::invalid(what, "0 would never let a message run; pause the queue instead")),
            Some(limit) if i32::try_from(limit).is_err() => {
                Err(Error::invalid(what, format!("it is over {}", i32::MAX)))
            }
            _ => Ok(()),
        };
        count("concurrency limit", self.concurrency)?;
        count("group concurrency limit", self.group_concurrency)?;
        for rate in [self.rate, self.group_rate].into_iter().flatten() {
            count("rate limit", Some(rate.limit))?;
            check_positive("rate window", rate.per)?;
        }
        Ok(())
    }
}

/// A queue's stored settings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueSettings {
    /// Nothing is claimed while this is set; publishing goes on.
    pub paused: bool,
    /// Its limits.
    pub limits: Limits,
}

impl Queue {
    /// Stops claims from `queue` on all nodes. Running messages finish, and publishing goes on.
    pub async fn pause(&self, queue: &str) -> Result<()> {
        self.configure(&[queue], Some(true), None).await
    }

    /// Ends a pause.
    pub async fn resume(&self, queue: &str) -> Result<()> {
        self.configure(&[queue], Some(false), None).await
    }

    /// Replaces the limits of `queue`. Messages that are already running count against them.
    pub async fn set_limits(&self, queue: &str, limits: Limits) -> Result<()> {
        self.set_limits_of_each(&[queue], limits).await
    }

    /// As [`set_limits`](Self::set_limits) for each of `queues`, in one transaction.
    pub async fn set_limits_of_each(&self, queues: &[&str], limits: Limits) -> Result<()> {
        limits.check()?;
        self.configure(queues, None, Some(limits)).await
    }

    /// Whether `queue` is paused, and its limits.
    pub async fn settings(&self, queue: &str) -> Result<QueueSettings> {
        Ok(self.adapter().settings().await?.remove(queue).unwrap_or_default())
    }

    async fn configure(&self, queues: &[&str], paused: Option<bool>, limits: Option<Limits>) -> Result<()> {
        queues.iter().try_for_each(|queue| check_name("queue name", queue))?;
        self.adapter().configure(queues, paused, limits).await?;
        self.wakeups().ring(Topic::Work);
        Ok(())
    }
}

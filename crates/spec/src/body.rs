//! A job written in JavaScript.

use serde_json::json;

use crate::rule::declare::{Whole, record, words};
use crate::rule::{Int, Keys, List, OneOf, Optional, Or, Text, nested};
use crate::{Faults, removed};

record! {
    /// JavaScript that runs in a sandbox.
    pub struct Body {
        /// Always `js`. An `expression` cannot be a job, since it can have no effects.
        "language" language: &'static str = OneOf(&["js"]),
        /// The inside of an async function that takes `ctx`.
        "source" source: String => &str = Text::NON_EMPTY,
        /// What the script may do through `ctx`.
        "capabilities" capabilities: Vec<Capability> => &[Capability] =
            Or(List(nested::<Capability>()), Vec::new()),
        /// The heap limit in MiB, in place of the default of 32.
        "memoryMb" memory_mb: Option<u32> => Option<u32> = Optional(Int(1, 256)),
    }
    Whole::with(Keys {
        synonyms: &[("source", &["code", "script"])],
        misplaced: &[("timeoutMs", USE_JOB_TIMEOUT), ("timeout", USE_JOB_TIMEOUT)],
        ..Keys::STRICT
    })
}

const USE_JOB_TIMEOUT: &str = "set `timeoutMs` on the job, beside `body`";

words! {
    /// Something that a body may do.
    pub enum Capability {
        /// Query records.
        "api.read" ApiRead,
        /// Insert, update and delete records.
        "api.write" ApiWrite,
        /// Group calls in a transaction.
        "api.transaction" ApiTransaction,
        /// Write to the run's log.
        "log" Log,
        /// Make random UUIDs.
        "crypto.uuid" CryptoUuid,
    }
    removed::CAPABILITIES
}

impl Body {
    /// A body with the default heap limit. Whether the source compiles is for the sandbox to say.
    ///
    /// # Errors
    /// If the source is empty.
    pub fn new(source: &str, capabilities: &[Capability]) -> Result<Self, Faults> {
        Self::from_value(&json!({"language": "js", "source": source, "capabilities": capabilities}))
    }

    /// Whether the body declares `capability`.
    pub fn allows(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

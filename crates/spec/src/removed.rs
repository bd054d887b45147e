//! Keys that older definitions may still use. Validation refuses them and migration rewrites them.

/// A key or value that is no longer accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// The old spelling.
    pub name: &'static str,
    /// The key that now takes the same value; without one, the old key is deleted.
    pub renamed_to: Option<&'static str>,
    /// The last major version of the ObjectStack schemas that accepted it.
    pub last_version: u8,
    note: &'static str,
}

impl Removed {
    const fn deleted(name: &'static str, last_version: u8, note: &'static str) -> Self {
        Self { name, renamed_to: None, last_version, note }
    }

    const fn renamed(name: &'static str, to: &'static str, last_version: u8) -> Self {
        Self { name, renamed_to: Some(to), last_version, note: "" }
    }

    pub(crate) fn fault(&self) -> crate::Fault {
        let edit = match self.renamed_to {
            Some(new) => format!("rename it to `{new}`, keeping the value"),
            None => format!("delete it{}", self.note),
        };
        let command = format!("tidemill migrate meta --from {} --write", self.last_version);
        crate::Fault::because(format!("`{}` was removed", self.name))
            .with_remedy(format!("{edit}, or run `{command}` on this file"))
    }
}

/// Keys of a job.
pub const JOB: &[Removed] = &[
    Removed::renamed("timeout", "timeoutMs", 17),
    Removed::deleted("id", 16, " (`name` identifies the job)"),
];

/// Keys of a job's `retryPolicy`.
pub const RETRY_POLICY: &[Removed] = &[Removed::renamed("retryDelayMs", "backoffMs", 16)];

/// Entries of a body's `capabilities`.
pub const CAPABILITIES: &[Removed] =
    &[Removed::deleted("crypto.hash", 16, " and the calls to `ctx.crypto.hash` (nothing replaces it)")];

/// Keys of a mapping.
pub const MAPPING: &[Removed] = &[
    Removed::deleted("extractQuery", 16, ""),
    Removed::deleted("errorPolicy", 16, ""),
    Removed::deleted("batchSize", 16, ""),
];

/// Keys of the `params` of a field map.
pub const FIELD_MAP_PARAMS: &[Removed] = &[
    Removed::deleted("object", 17, ""),
    Removed::deleted("fromField", 17, ""),
    Removed::deleted("toField", 17, ""),
    Removed::deleted("autoCreate", 17, ""),
];

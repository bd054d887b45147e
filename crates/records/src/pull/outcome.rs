//! How a pull ends: with a summary of its rows, or with an error and nothing written.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Error, connector::Secret};

const KEPT_REFUSALS: usize = 100;

/// Why a pull failed. It wrote nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", .reason.code())]
#[non_exhaustive]
pub struct PullError {
    /// The kind of failure.
    pub reason: Reason,
    /// Its cause, free of credentials.
    pub message: String,
}

impl PullError {
    /// An error for a [`Client`](crate::connector::Client) to return.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn without(self, secret: Option<&Secret>) -> Self {
        match secret {
            Some(secret) => Self { message: secret.remove_from(&self.message), ..self },
            None => self,
        }
    }
}

impl From<Error> for PullError {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::UnknownObject(_) | Error::InvalidField { .. } | Error::Forbidden(_) => {
                Reason::MappingTargetRefused
            }
            _ => Reason::Database,
        };
        Self::new(reason, error.to_string())
    }
}

/// The kinds of [`PullError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No mapping has the name.
    MappingNotFound,
    /// The mapping has no `connectorSource`.
    NoConnectorSource,
    /// The connector is undeclared, disabled or without a provider.
    ConnectorNotRegistered,
    /// The connector's credential or settings are unusable.
    ConnectorDegraded,
    /// The connector's provider is not registered.
    ConnectorProviderUnsupported,
    /// The provider has no such action.
    ConnectorActionUnknown,
    /// The mode matches rows, but there is no `upsertKey`.
    UpsertKeyEmpty,
    /// A field map uses `javascript`.
    UnsupportedTransform,
    /// No field map copies the watermark's field.
    WatermarkFieldUnmapped,
    /// `input.query` is not an object.
    InputQueryNotObject,
    /// The action does not take this input.
    InputSchemaMismatch,
    /// The target object or one of its fields is missing, or may not be written.
    MappingTargetRefused,
    /// The response's status is not 2xx.
    UpstreamNotOk,
    /// There is no array at `recordsPath`.
    RecordsNotArray,
    /// An item of that array is not an object.
    RecordNotObject,
    /// The call failed, was too slow, or its response was too large or malformed.
    Transport,
    /// The database failed.
    Database,
    /// The run was cancelled.
    Cancelled,
}

impl Reason {
    /// The name that starts the error's text.
    pub fn code(self) -> &'static str {
        match self {
            Self::MappingNotFound => "mapping_not_found",
            Self::NoConnectorSource => "no_connector_source",
            Self::ConnectorNotRegistered => "connector_not_registered",
            Self::ConnectorDegraded => "connector_degraded",
            Self::ConnectorProviderUnsupported => "connector_provider_unsupported",
            Self::ConnectorActionUnknown => "connector_action_unknown",
            Self::UpsertKeyEmpty => "upsert_key_empty",
            Self::UnsupportedTransform => "unsupported_transform",
            Self::WatermarkFieldUnmapped => "watermark_field_unmapped",
            Self::InputQueryNotObject => "input_query_not_object",
            Self::InputSchemaMismatch => "input_schema_mismatch",
            Self::MappingTargetRefused => "mapping_target_refused",
            Self::UpstreamNotOk => "upstream_not_ok",
            Self::RecordsNotArray => "records_not_array",
            Self::RecordNotObject => "record_not_object",
            Self::Transport => "transport_error",
            Self::Database => "database_error",
            Self::Cancelled => "cancelled",
        }
    }
}

/// What became of the rows of one pull.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The records in the response.
    pub total: usize,
    /// Those that created a row.
    pub created: usize,
    /// Those that matched a row and updated it.
    pub updated: usize,
    /// Those that matched nothing in `update` mode.
    pub skipped: usize,
    /// Those that failed.
    pub errors: usize,
    /// The first 100 that failed.
    pub refused: Vec<RefusedRow>,
}

impl Summary {
    /// The reason to record the run as degraded with, if any row failed. Otherwise it is a success.
    pub fn degraded(&self) -> Option<String> {
        let RefusedRow { row, cause, .. } = self.refused.first()?;
        let Self { total, created, updated, skipped, errors, .. } = self;
        Some(format!(
            "{errors} of {total} rows failed (total {total}, created {created}, updated {updated}, \
             skipped {skipped}, errors {errors}); first, row {row}: {cause}"
        ))
    }
}

/// A record that was not written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RefusedRow {
    /// Its place in the response, from 1.
    pub row: usize,
    /// Why it failed.
    pub cause: String,
    /// Its JSON text, cut at 1,000 bytes.
    pub record: String,
}

/// A [`Summary`] in the making. Rows fail at several stages, and so not in order.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) summary: Summary,
    pub(super) causes: BTreeMap<usize, String>,
}

impl Tally {
    pub(super) fn refuse(&mut self, index: usize, cause: &Error) {
        self.summary.errors += 1;
        if self.causes.len() < KEPT_REFUSALS || self.causes.keys().next_back() > Some(&index) {
            self.causes.insert(index, cause.to_string());
        }
        if self.causes.len() > KEPT_REFUSALS {
            self.causes.pop_last();
        }
    }
}

//! Where the application has mounted the router, so that links and cookies point there.

use std::convert::Infallible;
use std::fmt;

use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;

/// The path prefix, without a final slash: empty at the root.
#[derive(Debug, Clone)]
pub(crate) struct Mount(String);

impl Mount {
    pub(crate) fn of(request: &Parts) -> Self {
        let whole = request.extensions.get::<OriginalUri>().map_or(&request.uri, |uri| &uri.0).path();
        let prefix = whole.strip_suffix(request.uri.path()).unwrap_or(whole);
        Self(prefix.trim_end_matches('/').to_owned())
    }

    /// The overview's path. A nested router answers at its prefix only without the final slash.
    pub(crate) fn home(&self) -> &str {
        if self.0.is_empty() { "/" } else { &self.0 }
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<S: Sync> FromRequestParts<S> for Mount {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(request))
    }
}

//! Where the application has mounted the router, so that links and cookies point there.

use std::convert::Infallible;
use std::fmt;

use axum::extract::{FromRequestParts, NestedPath, OriginalUri};
use axum::http::request::Parts;

/// The overview's path. It displays without a final slash, as the prefix of every other path.
#[derive(Debug, Clone)]
pub(crate) struct Mount(String);

impl Mount {
    pub(crate) fn of(request: &Parts) -> Self {
        let whole = request.extensions.get::<OriginalUri>().map_or(&request.uri, |uri| &uri.0).path();
        let prefix = whole.strip_suffix(request.uri.path()).unwrap_or(whole).trim_end_matches('/');
        // A nested router answers at its prefix only as the application spelled it: with a final slash or without.
        let slash = request.extensions.get::<NestedPath>().is_none_or(|path| path.as_str().ends_with('/'));
        Self(format!("{prefix}{}", if slash { "/" } else { "" }))
    }

    pub(crate) fn home(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_end_matches('/'))
    }
}

impl<S: Sync> FromRequestParts<S> for Mount {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(request))
    }
}

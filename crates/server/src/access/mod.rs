//! Who may do what: tokens, browser sessions, and the checks that every request passes.

pub(crate) mod guard;
pub(crate) mod session;

use std::fmt;
use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use subtle::ConstantTimeEq;

/// What a caller may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Look at everything, payloads included, and change nothing.
    Read,
    /// Everything.
    Write,
}

/// Why a token cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It is empty.
    #[error("the token is empty")]
    Empty,
    /// It could not be sent in an HTTP header.
    #[error("a token may hold only visible ASCII characters, and no spaces")]
    Unsendable,
    /// The read-only token would grant everything.
    #[error("the read-only token is the same as the full one")]
    NotDistinct,
}

/// How a [`Server`](crate::Server) authorises requests. There is no default.
#[derive(Clone)]
pub struct Auth(Scheme);

type Judge = dyn Fn(&Parts) -> Option<Access> + Send + Sync;

#[derive(Clone)]
enum Scheme {
    Tokens(Vec<Token>),
    Custom(Arc<Judge>),
}

#[derive(Clone)]
pub(crate) struct Token {
    secret: String,
    access: Access,
}

impl Token {
    fn new(secret: String, access: Access) -> Result<Self, TokenError> {
        if secret.is_empty() {
            Err(TokenError::Empty)
        } else if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err(TokenError::Unsendable)
        } else {
            Ok(Self { secret, access })
        }
    }
}

impl Auth {
    /// Admits those who send `token` as `Authorization: Bearer`, or sign in to the dashboard with it.
    pub fn token(token: impl Into<String>) -> Result<Self, TokenError> {
        Ok(Self(Scheme::Tokens(vec![Token::new(token.into(), Access::Write)?])))
    }

    /// As [`Auth::token`], with a second token that grants [`Access::Read`] only.
    pub fn tokens(full: impl Into<String>, read_only: impl Into<String>) -> Result<Self, TokenError> {
        let full = Token::new(full.into(), Access::Write)?;
        let read_only = Token::new(read_only.into(), Access::Read)?;
        if full.secret == read_only.secret {
            return Err(TokenError::NotDistinct);
        }
        Ok(Self(Scheme::Tokens(vec![full, read_only])))
    }

    /// Leaves the decision to the application. `judge` sees each request's headers and extensions, such as
    /// the user that an outer middleware has looked up, and refuses by answering `None`.
    pub fn custom(judge: impl Fn(&Parts) -> Option<Access> + Send + Sync + 'static) -> Self {
        Self(Scheme::Custom(Arc::new(judge)))
    }

    pub(crate) fn judge(&self, request: &Parts) -> Option<Access> {
        match &self.0 {
            Scheme::Custom(judge) => judge(request),
            Scheme::Tokens(tokens) => match bearer(request) {
                Some(offered) => self.find(offered).map(|token| token.access),
                None => session::resume(&request.headers, tokens),
            },
        }
    }

    pub(crate) fn find(&self, offered: &str) -> Option<&Token> {
        let Scheme::Tokens(tokens) = &self.0 else { return None };
        tokens.iter().find(|token| token.secret.as_bytes().ct_eq(offered.as_bytes()).into())
    }

    pub(crate) fn has_sign_in(&self) -> bool {
        matches!(self.0, Scheme::Tokens(_))
    }
}

fn bearer(request: &Parts) -> Option<&str> {
    let (scheme, token) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth").finish_non_exhaustive()
    }
}

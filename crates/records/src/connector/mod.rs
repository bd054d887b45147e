//! What a pull calls. `rest` is built in; implement [`Provider`] and [`Client`] to add another.

mod rest;

use std::{collections::HashMap, fmt, sync::Arc};

use async_trait::async_trait;
pub use rest::Rest;
use serde_json::{Map, Value, value::RawValue};
use tidemill_spec::{Auth, Connector};

use crate::{PullError, Reason};

/// The code behind one value of a connector's `provider`.
pub trait Provider: Send + Sync + 'static {
    /// Checks a connector's settings and prepares for calls, without making one. `secret` is what its
    /// `credentialRef` resolved to.
    ///
    /// # Errors
    /// What is wrong with the settings.
    fn client(&self, connector: &Connector, secret: Option<&Secret>) -> Result<Box<dyn Client>, String>;
}

/// One connector, ready to be called.
#[async_trait]
pub trait Client: Send + Sync + 'static {
    /// Checks at start-up that the action exists and takes this input.
    ///
    /// # Errors
    /// [`Reason::ConnectorActionUnknown`] or [`Reason::InputSchemaMismatch`].
    fn check(&self, action: &str, input: &Map<String, Value>) -> Result<(), PullError>;

    /// Makes one call, and does not retry. The future is dropped if the run is cancelled.
    ///
    /// # Errors
    /// [`Reason::Transport`] when no response could be had.
    async fn call(&self, action: &str, input: Map<String, Value>) -> Result<Response, PullError>;
}

/// The result of an action.
#[derive(Debug, Clone)]
pub struct Response {
    /// An HTTP status, or its like. Only 200 to 299 is ok.
    pub status: u16,
    /// The body as JSON text, which keeps long integers exact. A body that is not JSON is one string.
    pub body: Box<RawValue>,
}

impl Response {
    /// A response with this body.
    pub fn new(status: u16, body: &Value) -> Self {
        Self { status, body: serde_json::value::to_raw_value(body).unwrap_or_default() }
    }

    /// Whether the status is 2xx.
    pub fn ok(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// A credential. It does not show in `Debug` output.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The credential itself, to be sent and never logged.
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(crate) fn remove_from(&self, text: &str) -> String {
        text.replace(&self.0, "[redacted]")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

type Credentials = dyn Fn(&str) -> Option<String> + Send + Sync;

/// The providers that connectors may name. The default has `rest`, and reads credentials from the
/// environment.
#[derive(Clone)]
pub struct Providers {
    by_name: HashMap<String, Arc<dyn Provider>>,
    credentials: Arc<Credentials>,
}

impl Default for Providers {
    fn default() -> Self {
        Self { by_name: HashMap::new(), credentials: Arc::new(|name| std::env::var(name).ok()) }
            .register(Connector::REST, Rest::default())
    }
}

impl Providers {
    /// Adds a provider, in place of any of that name.
    #[must_use]
    pub fn register(mut self, name: &str, provider: impl Provider) -> Self {
        self.by_name.insert(name.to_owned(), Arc::new(provider));
        self
    }

    /// Resolves each `credentialRef` with `resolve` instead of the environment.
    #[must_use]
    pub fn credentials(self, resolve: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { credentials: Arc::new(resolve), ..self }
    }

    /// Checks that a connector could be called, without a call or a database.
    ///
    /// # Errors
    /// If its provider is unknown, its credential is missing or its settings are unusable.
    pub fn check(&self, connector: &Connector) -> Result<(), PullError> {
        self.connect(connector).map(drop)
    }

    pub(crate) fn connect(
        &self,
        connector: &Connector,
    ) -> Result<(Box<dyn Client>, Option<Secret>), PullError> {
        let refuse =
            |reason, why: String| PullError::new(reason, format!("connector {:?} {why}", connector.name()));
        let Some(name) = connector.provider() else {
            return Err(refuse(
                Reason::ConnectorNotRegistered,
                "has no `provider` to call it with".to_owned(),
            ));
        };
        if !connector.enabled() {
            return Err(refuse(Reason::ConnectorNotRegistered, "is disabled".to_owned()));
        }
        let provider = self.by_name.get(name).ok_or_else(|| {
            refuse(Reason::ConnectorProviderUnsupported, format!("has the unknown provider {name:?}"))
        })?;
        let resolve = |variable: &str| {
            // A secret read from a file often ends in a line break, which no header can carry.
            let secret =
                (self.credentials)(variable).map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
            // Authors paste the secret itself into `credentialRef`, so only a conventional name is repeated.
            let is_name = variable.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            let named =
                if is_name { format!("{variable:?}") } else { "that `credentialRef` names".to_owned() };
            let why = format!("needs the environment variable {named}, which is unset or empty");
            secret.filter(|text| !text.is_empty()).map(Secret).ok_or(refuse(Reason::ConnectorDegraded, why))
        };
        let secret = connector.auth().and_then(Auth::credential_ref).map(resolve).transpose()?;
        match provider.client(connector, secret.as_ref()) {
            Ok(client) => Ok((client, secret)),
            Err(why) => Err(refuse(Reason::ConnectorDegraded, format!("cannot be set up: {why}"))
                .without(secret.as_ref())),
        }
    }
}

impl fmt::Debug for Providers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.by_name.keys()).finish()
    }
}

//! An HTTP server on loopback, and pulls from it.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{HeaderMap, Method, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tidemill_records::{Providers, Pull, PullError, Records, Store, Summary};
use tidemill_spec::{Connector, Mapping};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) const SECRET: &str = "s3cr3t+/=";

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

pub(crate) struct Upstream {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Upstream {
    pub(crate) async fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (seen, answer) = (Arc::clone(&requests), Arc::new(answer));
        let app = Router::new().fallback(async move |method, uri, headers, body| {
            let request = Request { method, uri, headers, body };
            seen.lock().push(request.clone());
            answer(&request)
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, app).await });
        Self { url, requests }
    }

    pub(crate) async fn serving(body: Value) -> Self {
        Self::start(move |_| Json(&body).into_response()).await
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// Binds a pull into `item`. The keys of `mapping` and `connector` replace those of a plain one.
    pub(crate) fn bind(&self, store: &Store, mapping: Value, connector: Value) -> Result<Pull, PullError> {
        self.bind_with(&Providers::default(), store, mapping, connector)
    }

    pub(crate) fn bind_with(
        &self,
        providers: &Providers,
        store: &Store,
        mapping: Value,
        connector: Value,
    ) -> Result<Pull, PullError> {
        let plain = json!({
            "name": "feed", "targetObject": "item", "fieldMapping": copy(&["name"]),
            "connectorSource": {"connector": "api", "action": "request"},
        });
        let mapping = Mapping::from_value(&merged(plain, mapping)).unwrap();
        let plain = json!({
            "name": "api", "label": "API", "type": "api", "provider": "rest", "providerConfig": {"baseUrl": self.url},
        });
        let connector = Connector::from_value(&merged(plain, connector)).unwrap();
        let providers = providers.clone().credentials(|name| (name == "TOKEN").then(|| SECRET.to_owned()));
        Pull::bind("feed", &[mapping], &[connector], &providers, store)
    }
}

/// A JSON merge patch: objects are merged, and null removes a key.
fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(entries), Value::Object(changes)) = (base.as_object_mut(), &patch) else { return patch };
    for (key, change) in changes {
        let old = entries.remove(key).unwrap_or_default();
        entries.extend((!change.is_null()).then(|| (key.clone(), merged(old, change.clone()))));
    }
    base
}

/// Field maps that copy each name to the field of that name.
pub(crate) fn copy(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"source": name, "target": name})).collect()
}

pub(crate) async fn run(pull: &Pull, records: &Records) -> Result<Summary, PullError> {
    pull.run(records, &CancellationToken::new()).await
}

/// Pulls `feed` as a job without an organization.
pub(crate) async fn pull(store: &Store, mapping: &Value, feed: Value) -> Summary {
    let pull = Upstream::serving(feed).await.bind(store, mapping.clone(), json!({})).unwrap();
    run(&pull, &store.records(None)).await.unwrap()
}

/// Total, created, updated, skipped and errors.
pub(crate) fn counts(summary: &Summary) -> [usize; 5] {
    [summary.total, summary.created, summary.updated, summary.skipped, summary.errors]
}

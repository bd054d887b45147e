//! Puts the API, the dashboard and the probes together.

use std::time::Duration;
use std::{fmt, io};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::get;
use axum::serve::ListenerExt;
use tidemill_queue_core::Queue;
use tokio::net::TcpListener;
use tower_http::csrf::CsrfLayer;

use crate::access::guard;
use crate::app::{App, RenderMetrics};
use crate::failure::Failure;
use crate::{Auth, api, dashboard, health, metrics};

/// How long requests under way may take once the server is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// The HTTP API, dashboard, metrics and health checks of one queue.
#[must_use]
pub struct Server {
    queue: Queue,
    auth: Auth,
    more_metrics: Option<RenderMetrics>,
}

impl Server {
    /// A server for `queue` that admits whom `auth` admits.
    pub fn new(queue: &Queue, auth: Auth) -> Self {
        Self { queue: queue.clone(), auth, more_metrics: None }
    }

    /// Appends what `render` returns, in Prometheus's text format, to `/metrics`. Pass the renderer of the
    /// process's `metrics` recorder to expose its workers' counters there.
    pub fn with_metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.more_metrics = Some(Box::new(render));
        self
    }

    /// A router to nest or merge into an application's own. Until it is dropped, a task samples the charts,
    /// listens for wake-ups and keeps up the storage.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let app = self.start();
        routes(&app).with_state(app)
    }

    /// Serves on `listener` until `shutdown` resolves. Long polls then end at once, and other requests have
    /// five seconds.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let app = self.start();
        let closing = app.closing.clone();
        let listener = listener.tap_io(|stream| {
            if let Err(error) = stream.set_nodelay(true) {
                tracing::debug!(%error, "a connection keeps Nagle's algorithm");
            }
        });
        let router = routes(&app).fallback_service(dashboard::not_found(&app)).with_state(app);
        let serving = axum::serve(listener, router).with_graceful_shutdown(closing.clone().cancelled_owned());
        let deadline = async {
            shutdown.await;
            closing.cancel();
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            served = serving.into_future() => served,
            () = deadline => Ok(()),
        }
    }

    fn start(self) -> App {
        App::start(self.queue, self.auth, self.more_metrics)
    }
}

fn routes(app: &App) -> Router<App> {
    api::routes()
        .route("/metrics", get(metrics::scrape))
        .route_layer(from_fn_with_state(app.clone(), guard::authorise))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .merge(dashboard::routes(app))
        .method_not_allowed_fallback(Failure::wrong_method)
        .layer((
            map_response(guard::harden),
            CsrfLayer::new().with_rejection_response(guard::refuse_cross_site),
            DefaultBodyLimit::max(app.body_limit()),
        ))
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("queue", &self.queue).finish_non_exhaustive()
    }
}

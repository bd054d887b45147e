//! The style sheet, script and icon, embedded in the binary. The sign-in page needs them, so they are public.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::app::App;

const STYLES: &str = concat!(
    include_str!("../../assets/theme.css"),
    include_str!("../../assets/layout.css"),
    include_str!("../../assets/components.css"),
);

const FILES: [(&str, &str, &str); 3] = [
    ("/assets/dashboard.css", "text/css; charset=utf-8", STYLES),
    ("/assets/dashboard.js", "text/javascript; charset=utf-8", include_str!("../../assets/dashboard.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

/// Pages put this in the assets' URLs, so browsers may keep them for good.
pub(super) static FINGERPRINT: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    hasher.finish()
});

pub(super) fn routes() -> Router<App> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=31536000, immutable")];
        router.route(path, get((headers, text)))
    })
}

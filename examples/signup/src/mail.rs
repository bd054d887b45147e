//! The way out for mail.

use std::io;
use std::sync::Arc;

/// Shared by all jobs. Tests put their own in its place.
pub(crate) type Mailer = Arc<dyn Fn(Mail) -> io::Result<()> + Send + Sync>;

#[derive(Debug, PartialEq)]
pub(crate) struct Mail {
    pub(crate) to: String,
    pub(crate) text: String,
}

/// A real service would talk to its mail server here.
pub(crate) fn to_the_log() -> Mailer {
    Arc::new(|mail| {
        tracing::info!(to = ?mail.to, text = mail.text, "mail");
        Ok(())
    })
}

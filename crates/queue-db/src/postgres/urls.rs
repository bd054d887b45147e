//! From a `postgres://` URL to the driver's options.

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tidemill_queue_core::{Error, Result};
use url::{ParseError, Url};

/// What the driver understands. It would pass over the rest, and so store messages in the wrong schema after a typo.
const DRIVER_PARAMETERS: &str = "application_name dbname host hostaddr options password port sslcert sslkey sslmode \
    sslrootcert ssl-ca ssl-cert ssl-key ssl-mode ssl-root-cert statement-cache-capacity user";
/// Hosting providers put these in the URLs that they hand out.
const UNSUPPORTED_PARAMETERS: &str =
    "channel_binding connect_timeout gssencmode keepalives pgbouncer target_session_attrs";

pub(super) fn parse_url(text: &str) -> Result<Url> {
    let refusal = |reason: String| Error::invalid("database URL", reason);
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "postgres" | "postgresql") => Ok(url),
        Ok(_) => Err(refusal("it does not start with postgres://".to_owned())),
        Err(error @ ParseError::InvalidPort) => {
            Err(refusal(format!("{error}; in a password, write `#`, `/` and `?` as %23, %2F and %3F")))
        }
        Err(error) => Err(refusal(error.to_string())),
    }
}

fn check_parameter(key: &str) -> Result<()> {
    let is_in = |names: &str| names.split(' ').any(|name| name == key);
    if is_in(UNSUPPORTED_PARAMETERS) {
        tracing::warn!("the parameter {key} of the database URL is not supported, and has no effect");
    } else if !is_in(DRIVER_PARAMETERS) && !key.starts_with("options[") {
        // What follows an unescaped `?` in a password looks like a parameter too.
        let shown =
            if key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') { key } else { "***" };
        return Err(Error::invalid("database URL", format!("it has the unknown parameter `{shown}`")));
    }
    Ok(())
}

pub(super) fn connect_options(url: &Url) -> Result<PgConnectOptions> {
    url.query_pairs().try_for_each(|(key, _)| check_parameter(&key))?;
    let mut options =
        PgConnectOptions::from_url(url).map_err(|error| Error::invalid("database URL", error))?;
    if let Some((_, root)) = url.query_pairs().find(|(key, _)| key == "sslrootcert") {
        // As in libpq. The driver alone would ignore the root and accept any certificate.
        if matches!(options.get_ssl_mode(), PgSslMode::Require) {
            options = options.ssl_mode(PgSslMode::VerifyCa);
        }
        if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa | PgSslMode::VerifyFull) {
            std::fs::File::open(&*root)
                .map_err(|error| Error::invalid("sslrootcert", format!("{root}: {error}")))?;
        }
    }
    // Poolers refuse this start-up parameter, and PostgreSQL has not needed it since version 12.
    Ok(options.extra_float_digits(None))
}

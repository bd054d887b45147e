//! Makes a database URL fit to print.

use url::Url;

const HIDDEN: &str = "***";
/// Parameters that say which database is meant. Any other may hold a secret, or another URL.
const SHOWN_PARAMETERS: [&str; 6] = ["schema", "host", "port", "dbname", "user", "sslmode"];

/// `url` without its password, or any parameter that might hold one.
pub fn redact(url: &str) -> String {
    if url == "memory" || url.starts_with("sqlite:") {
        return url.to_owned();
    }
    // An unescaped `/`, `?` or `#` in a password moves the rest of it, and the `@` after it, out of the authority.
    let has_stray_at = |url: &Url| {
        url.path().contains('@')
            || url.fragment().is_some()
            || url.query_pairs().any(|(key, _)| key.contains('@'))
    };
    let Some(mut parsed) = Url::parse(url).ok().filter(|url| url.has_authority() && !has_stray_at(url))
    else {
        return "(a malformed URL)".to_owned();
    };
    if parsed.password().is_some() {
        // Fails only without a host, and such a URL has no password.
        parsed.set_password(Some(HIDDEN)).ok();
    }
    let parameters: Vec<_> = parsed.query_pairs().into_owned().collect();
    parsed.set_query(None);
    for (key, value) in &parameters {
        let is_shown = SHOWN_PARAMETERS.contains(&key.as_str());
        parsed.query_pairs_mut().append_pair(key, if is_shown { value } else { HIDDEN });
    }
    parsed.into()
}

//! Keeping secrets out of logs and errors.

use std::sync::{PoisonError, RwLock};

/// Shorter values would match ordinary words and numbers.
const SHORTEST: usize = 4;
const SECRET_WORDS: [&str; 9] =
    ["password", "passwd", "secret", "token", "credential", "jaas", "key", "user-info", "authorization"];
const HARMLESS_ENDINGS: [&str; 10] =
    ["location", "path", "type", "provider", "source", "enabled", "url", "uri", "endpoint", "serializer"];

static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Whether a property with this name, such as `s3.secret-access-key`, holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) && !HARMLESS_ENDINGS.iter().any(|end| name.ends_with(end))
}

/// Has [`scrub`] hide this value from now on. A plugin's errors and logs are scrubbed as they leave it, so it needs
/// to call this only for a secret that it derives or fetches.
pub fn register(secret: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    if secret.len() >= SHORTEST && !known.iter().any(|other| other == secret) {
        known.push(secret.to_owned());
        // One secret may contain another.
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
}

/// Registers the password in a URL or JDBC address, if it has one.
pub fn register_url(url: &str) {
    let Some((_, rest)) = url.split_once("://") else { return };
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let user_info = address.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    user_info.and_then(|(user, _)| user.split_once(':')).into_iter().for_each(|(_, password)| register(password));
    let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
    parameters.filter(|(name, _)| is_secret_name(name)).for_each(|(_, value)| register(value));
}

/// The text with every registered secret replaced by `***`.
pub fn scrub(text: &str) -> String {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

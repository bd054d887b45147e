//! Numbers and times as people read them.

use std::borrow::Borrow;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tidemill_queue_core::Rate;

/// `1,234,567`.
pub(crate) fn count(number: impl Borrow<u64>) -> String {
    let number = *number.borrow();
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

/// `1 message`, `2 messages`.
pub(crate) fn plural(number: impl Borrow<u64>, noun: &str) -> String {
    let number = *number.borrow();
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// With as many decimals as a glance can use: `0.25`, `2.5`, `1,250`.
pub(crate) fn amount(number: f64) -> String {
    match number {
        10.0.. => count(number.round() as u64),
        1.0.. => ((number * 10.0).round() / 10.0).to_string(),
        _ => ((number * 100.0).round() / 100.0).to_string(),
    }
}

/// The two largest units: `250ms`, `4s`, `2m 5s`, `3d 4h`.
pub(crate) fn span(duration: impl Borrow<Duration>) -> String {
    const UNITS: [(u64, &str); 4] = [(86_400, "d"), (3_600, "h"), (60, "m"), (1, "s")];
    let duration = duration.borrow();
    let seconds = duration.as_secs();
    let Some(largest) = UNITS.iter().position(|&(size, _)| seconds >= size) else {
        return format!("{}ms", duration.as_millis());
    };
    let (size, unit) = UNITS[largest];
    match UNITS.get(largest + 1) {
        Some(&(next, next_unit)) if seconds % size >= next => {
            format!("{}{unit} {}{next_unit}", seconds / size, seconds % size / next)
        }
        None if seconds < 10 => format!("{}s", amount(duration.as_secs_f64())),
        _ => format!("{}{unit}", seconds / size),
    }
}

/// `4s ago`, `just now`, `in 2m 5s`.
pub(crate) fn relative(at: DateTime<Utc>, now: DateTime<Utc>) -> String {
    let distance = span(Duration::from_secs((at - now).num_seconds().unsigned_abs()));
    match (at - now).num_seconds() {
        0 if at > now => "in a moment".to_owned(),
        0 => "just now".to_owned(),
        1.. => format!("in {distance}"),
        _ => format!("{distance} ago"),
    }
}

/// `100 per 1m`.
pub(crate) fn rate(rate: Rate) -> String {
    format!("{} per {}", count(u64::from(rate.limit)), span(rate.per))
}

/// The first `length` characters, with an ellipsis if there were more.
pub(crate) fn clip(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_spans_read_well() {
        assert_eq!([0, 999, 1_002_030].map(count), ["0", "999", "1,002,030"]);
        assert_eq!([0.0, 0.254, 2.54, 1250.4].map(amount), ["0", "0.25", "2.5", "1,250"]);
        let spans =
            [250, 1_500, 42_000, 125_000, 3_601_000, 273_600_000].map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(spans, ["250ms", "1.5s", "42s", "2m 5s", "1h", "3d 4h"]);
    }
}

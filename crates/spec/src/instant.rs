//! Instants as definitions spell them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, SecondsFormat, Timelike, Utc};
use serde::{Serialize, Serializer};

use crate::rule::{Parsed, View};
use crate::{Fault, Faults, quoted};

/// An instant together with its author's spelling, which normalising keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Instant {
    text: String,
    time: DateTime<Utc>,
}

pub(crate) const INSTANT: Parsed<Instant> = Parsed {
    parse: |text| Ok(Instant { time: parse(text)?, text: text.to_owned() }),
    pattern: r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?Z$",
};

/// Reads an instant of the form `YYYY-MM-DDTHH:MM:SS[.digits]Z`.
///
/// # Errors
/// For any other form, with the right spelling where the meaning is plain.
pub fn parse_instant(text: &str) -> Result<DateTime<Utc>, Faults> {
    Ok(parse(text)?)
}

pub(crate) fn spell(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

fn parse(text: &str) -> Result<DateTime<Utc>, Fault> {
    let is_strict = text.as_bytes().get(10) == Some(&b'T') && text.ends_with('Z');
    match DateTime::parse_from_rfc3339(text) {
        Ok(time) if is_strict && !is_leap_second(&time) => Ok(time.to_utc()),
        _ => {
            let remedy = match plain_meaning(text.trim()).filter(|time| !is_leap_second(time)) {
                Some(time) => format!("in UTC, write `{}`", spell(time)),
                None => "write a real date and time as `YYYY-MM-DDTHH:MM:SSZ`".to_owned(),
            };
            Err(Fault::because(format!("{} is not an instant", quoted(text))).with_remedy(remedy))
        }
    }
}

fn is_leap_second(time: &impl Timelike) -> bool {
    time.nanosecond() >= 1_000_000_000
}

/// What a misspelt instant means, reading a time without an offset as UTC.
fn plain_meaning(text: &str) -> Option<DateTime<Utc>> {
    if let Ok(time) = text.parse::<DateTime<Utc>>() {
        return Some(time);
    }
    let text = text.to_ascii_uppercase().replacen(' ', "T", 1);
    let text = text.trim_end_matches('Z');
    let formats = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y%m%dT%H%M%S"];
    let time = formats.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok());
    Some(time.or_else(|| text.parse::<NaiveDate>().ok()?.and_hms_opt(0, 0, 0))?.and_utc())
}

impl Serialize for Instant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl View<'_, DateTime<Utc>> for Instant {
    fn view(&self) -> DateTime<Utc> {
        self.time
    }
}

impl View<'_, Option<DateTime<Utc>>> for Option<Instant> {
    fn view(&self) -> Option<DateTime<Utc>> {
        self.as_ref().map(|instant| instant.time)
    }
}

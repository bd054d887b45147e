//! Real zones to offer in place of a name that is not one.

use super::zone::{Zone, names};
use crate::{quoted, suggest};

/// Populous zones, which make better suggestions than the first in the alphabet.
const WELL_KNOWN: &str = "America/New_York America/Chicago America/Denver America/Los_Angeles \
    America/Anchorage America/Phoenix America/Halifax America/St_Johns America/Mexico_City America/Bogota \
    America/Sao_Paulo Pacific/Honolulu Europe/London Europe/Berlin Europe/Paris Europe/Athens Europe/Moscow \
    Europe/Istanbul Africa/Lagos Africa/Johannesburg Africa/Nairobi Asia/Tehran Asia/Dubai Asia/Kabul \
    Asia/Karachi Asia/Kolkata Asia/Jerusalem Asia/Kathmandu Asia/Dhaka Asia/Yangon Asia/Jakarta Asia/Bangkok \
    Asia/Shanghai Asia/Singapore Asia/Hong_Kong Asia/Tokyo Asia/Seoul Australia/Perth Australia/Adelaide \
    Australia/Sydney Australia/Brisbane Pacific/Auckland";

/// Mid-January and mid-July of 2027: fixed, because validation never consults the clock.
const SEASONS: [i64; 2] = [1_800_000_000, 1_815_600_000];

pub(super) fn instead_of(name: &str) -> String {
    let name = name.trim();
    if name.eq_ignore_ascii_case("z") {
        return suggest::did_you_mean("UTC");
    }
    if let Some(offset) = parse_offset(name) {
        let mut zones = well_known(|zone| SEASONS.map(|at| zone.offset_at(at)).iter().min() == Some(&offset));
        let fixed = format!("Etc/GMT{:+}", -offset / 3600);
        if offset % 3600 == 0 && Zone::find(&fixed).is_some() {
            zones.push(format!("`{fixed}` (a fixed offset, whose sign is reversed)"));
        }
        return offer(&zones);
    }
    // Windows spells the abbreviations out, as in `Pacific Standard Time`.
    let initials: String = name.split_whitespace().filter_map(|word| word.chars().next()).collect();
    let short = if name.contains(' ') { &initials } else { name };
    let zones =
        well_known(|zone| SEASONS.iter().any(|&at| zone.abbreviation_at(at).eq_ignore_ascii_case(short)));
    if !zones.is_empty() {
        return offer(&zones);
    }
    let city = |name: &str| suggest::fold(name.rsplit('/').next().unwrap_or(name));
    let places = names().filter(|known| known.contains('/'));
    suggest::near_miss(name, names())
        .or_else(|| places.clone().find(|known| city(known) == city(name)))
        .or_else(|| suggest::nearest(name, places))
        .map_or_else(|| offer(&[]), suggest::did_you_mean)
}

fn well_known(fits: impl Fn(&Zone) -> bool) -> Vec<String> {
    let zones = WELL_KNOWN.split_whitespace().filter_map(Zone::find);
    zones.filter(fits).take(3).map(|zone| quoted(zone.name())).collect()
}

fn offer(zones: &[String]) -> String {
    match zones {
        [] => "name a place, such as `Europe/Berlin` or `America/New_York`, or use `UTC`".to_owned(),
        _ => format!("use {}", suggest::list(zones, "or")),
    }
}

/// The seconds east of UTC in `UTC+8`, `GMT-05:00`, `+0530` and the like.
fn parse_offset(name: &str) -> Option<i64> {
    let name = name.to_ascii_uppercase().replace([' ', ':'], "");
    let signed = name.trim_start_matches("UTC").trim_start_matches("GMT");
    let number = i64::from(signed.parse::<i16>().ok().filter(|_| signed.starts_with(['+', '-']))?);
    Some(if signed.len() <= 3 { number * 3600 } else { number / 100 * 3600 + number % 100 * 60 })
}

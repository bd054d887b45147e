//! The dates that a cron expression matches.

use std::collections::BTreeSet;

use chrono::{Datelike, NaiveDate, Weekday};

use super::field::{Field, Values, is_wildcard, number};
use crate::{Fault, quoted};

/// The longest wait for a date that exists: 29 February on a given weekday, across a century's end.
const LONGEST_WAIT_YEARS: i32 = 40;

/// The last year that an instant can be written in.
const LAST_YEAR: i32 = 9999;

pub(super) struct Calendar {
    /// `None` stands for a lone wildcard, in each of these three.
    pub(super) days: Option<Days>,
    pub(super) weekdays: Option<Days>,
    pub(super) years: Option<Values>,
    pub(super) months: Values,
    /// Whether a date must match both day fields, rather than either.
    pub(super) needs_both: bool,
}

/// The day field or the weekday field.
pub(super) struct Days {
    pub(super) plain: Values,
    pub(super) extras: BTreeSet<Extra>,
}

/// An item whose date depends on the month.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extra {
    /// `nW`
    WorkdayNearest(u32),
    /// `LW`
    LastWorkday,
    /// `L`
    LastDay,
    /// `d#n`
    Nth { nth: u32, weekday: u32 },
    /// `dL` or `d#L`
    Last { weekday: u32 },
}

impl Calendar {
    pub(super) fn parse(day: &str, month: &str, weekday: &str, year: &str) -> Result<Self, Fault> {
        let demanded = weekday.strip_prefix('+');
        Ok(Self {
            days: Days::parse(day, Field::DAY, Extra::of_day)?,
            months: Field::MONTH.parse(month)?,
            weekdays: Days::parse(demanded.unwrap_or(weekday), Field::WEEKDAY, Extra::of_weekday)?,
            years: (!is_wildcard(year)).then(|| Field::YEAR.parse(year)).transpose()?,
            needs_both: demanded.is_some(),
        })
    }

    /// The first matching date on or after `from`.
    pub(super) fn first_from(&self, from: NaiveDate) -> Option<NaiveDate> {
        let in_year = |year: i32| {
            let months = self.months.set.range(if year == from.year() { from.month() } else { 1 }..);
            months.copied().find_map(|month| {
                let first = NaiveDate::from_ymd_opt(year, month, 1)?.max(from);
                first
                    .iter_days()
                    .take_while(|date| date.month() == month)
                    .find(|&date| self.matches_day(date))
            })
        };
        match &self.years {
            Some(years) => {
                years.set.iter().map(|&year| year as i32).filter(|&y| y >= from.year()).find_map(in_year)
            }
            None => (from.year()..=LAST_YEAR.min(from.year() + LONGEST_WAIT_YEARS)).find_map(in_year),
        }
    }

    fn matches_day(&self, date: NaiveDate) -> bool {
        let day = self.days.as_ref().map(|days| days.matches(date.day(), date));
        let weekday = self.weekdays.as_ref().map(|days| days.matches(weekday_number(date), date));
        match (day, weekday) {
            (Some(day), Some(weekday)) if !self.needs_both => day || weekday,
            _ => day.unwrap_or(true) && weekday.unwrap_or(true),
        }
    }
}

impl Days {
    fn parse(
        text: &str,
        field: Field,
        extra: fn(&str) -> Result<Option<Extra>, Fault>,
    ) -> Result<Option<Self>, Fault> {
        if is_wildcard(text) {
            return Ok(None);
        }
        let mut days = Self { plain: Values::none(field), extras: BTreeSet::new() };
        for item in text.split(',') {
            match extra(&item.to_ascii_uppercase())? {
                Some(extra) => days.extras.extend([extra]),
                None => days.plain.add(item)?,
            }
        }
        Ok(Some(days))
    }

    fn matches(&self, value: u32, date: NaiveDate) -> bool {
        self.plain.set.contains(&value) || self.extras.iter().any(|extra| extra.matches(date))
    }
}

impl Extra {
    fn of_day(item: &str) -> Result<Option<Self>, Fault> {
        match item {
            "L" => Ok(Some(Self::LastDay)),
            "LW" => Ok(Some(Self::LastWorkday)),
            _ => {
                item.strip_suffix('W').map(|day| Field::DAY.value(day).map(Self::WorkdayNearest)).transpose()
            }
        }
    }

    fn of_weekday(item: &str) -> Result<Option<Self>, Fault> {
        let weekday = |text| Field::WEEKDAY.value(text).map(|weekday| weekday % 7);
        if let Some(day) = item.strip_suffix("#L").or_else(|| item.strip_suffix('L')) {
            return Ok(Some(Self::Last { weekday: weekday(day)? }));
        }
        let Some((day, nth)) = item.split_once('#') else { return Ok(None) };
        let nth = number(nth, 1, 5).ok_or_else(|| {
            Fault::because(format!("{} names no week of a month", quoted(item)))
                .advise("use `#1` to `#5`, or `#L`")
        })?;
        Ok(Some(Self::Nth { nth, weekday: weekday(day)? }))
    }

    fn matches(self, date: NaiveDate) -> bool {
        let (day, last) = (date.day(), u32::from(date.num_days_in_month()));
        match self {
            Self::LastDay => day == last,
            Self::LastWorkday => workday_nearest(last, date) == Some(day),
            Self::WorkdayNearest(target) => workday_nearest(target, date) == Some(day),
            Self::Nth { nth, weekday } => weekday_number(date) == weekday && day.div_ceil(7) == nth,
            Self::Last { weekday } => weekday_number(date) == weekday && day + 7 > last,
        }
    }
}

fn weekday_number(date: NaiveDate) -> u32 {
    date.weekday().num_days_from_sunday()
}

/// The Monday-to-Friday day nearest `target` that is in the month of `date`, if the month has `target`.
fn workday_nearest(target: u32, date: NaiveDate) -> Option<u32> {
    Some(match date.with_day(target)?.weekday() {
        Weekday::Sat if target == 1 => 3,
        Weekday::Sat => target - 1,
        Weekday::Sun if target == u32::from(date.num_days_in_month()) => target - 2,
        Weekday::Sun => target + 1,
        _ => target,
    })
}

//! A cron expression as an English phrase. It describes what the expression matches rather than how it
//! is spelt, so `*/45` comes out as "at minutes 0 and 45".

use super::calendar::{Calendar, Days, Extra};
use super::field::{Field, Values};
use super::{Parts, Pattern};
use crate::suggest::list;

/// More times of day than this are described by their fields.
const MOST_TIMES: usize = 6;

impl Pattern {
    pub(in crate::schedule) fn in_words(&self) -> String {
        let calendar = &self.0.calendar;
        let times = listed_times(&self.0);
        let days = days(calendar).or_else(|| times.as_ref().map(|_| "every day".to_owned()));
        let months = (!calendar.months.is_full()).then(|| format!("in {}", runs(&calendar.months)));
        let years = calendar.years.as_ref().map(|years| format!("in {}", runs(years)));
        let times = times.unwrap_or_else(|| repeating_times(&self.0));
        [Some(times), days, months, years].into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

fn listed_times(Parts { seconds, minutes, hours, .. }: &Parts) -> Option<String> {
    if hours.set.len() * minutes.set.len() * seconds.set.len() > MOST_TIMES {
        return None;
    }
    let mut times = Vec::new();
    for hour in &hours.set {
        for minute in &minutes.set {
            times.extend(seconds.set.iter().map(|second| match second {
                0 => format!("{hour:02}:{minute:02}"),
                _ => format!("{hour:02}:{minute:02}:{second:02}"),
            }));
        }
    }
    Some(format!("at {}", list(&times, "and")))
}

/// Goes from the finest field that says anything to the coarsest: "at minute 5 of every hour".
fn repeating_times(Parts { seconds, minutes, hours, .. }: &Parts) -> String {
    let on_the_minute = seconds.set.iter().eq(&[0]);
    let mut phrase = String::new();
    let mut finer_repeats = false;
    for values in [seconds, minutes, hours].into_iter().skip(on_the_minute.into()) {
        let unit = values.field.unit;
        let step = even_step(values);
        let is_finest = phrase.is_empty();
        phrase += &match (is_finest, step) {
            (true, Some(1)) => format!("every {unit}"),
            (true, Some(step)) => format!("every {step} {unit}s"),
            (true, None) => format!("at {}", counted(values)),
            (false, Some(1)) if finer_repeats => String::new(),
            (false, Some(1)) => format!(" of every {unit}"),
            (false, _) => format!(" of {}", counted(values)),
        };
        finer_repeats = step.is_some_and(|step| is_finest || step == 1);
    }
    phrase
}

/// The distance between values, if they start at 0 and stay evenly spaced when the field wraps round.
fn even_step(values: &Values) -> Option<u32> {
    let step = *values.set.iter().nth(1)?;
    let size = values.field.size;
    (size.is_multiple_of(step) && values.set.iter().copied().eq((0..size).step_by(step as usize)))
        .then_some(step)
}

fn days(calendar: &Calendar) -> Option<String> {
    let of_month = calendar.days.as_ref().map(|days| format!("on {} of the month", items(days, counted)));
    let of_week = calendar.weekdays.as_ref().map(|days| items(days, runs));
    match (of_month, of_week) {
        (Some(days), Some(weekdays)) if calendar.needs_both => Some(format!("{days} if it is {weekdays}")),
        (Some(days), Some(weekdays)) => Some(format!("{days} and also on {weekdays}")),
        (days, weekdays) => days.or(weekdays.map(|weekdays| format!("on {weekdays}"))),
    }
}

fn items(days: &Days, plain: fn(&Values) -> String) -> String {
    let extras = days.extras.iter().map(|extra| match *extra {
        Extra::WorkdayNearest(day) => format!("the weekday nearest day {day}"),
        Extra::LastWorkday => "the last weekday".to_owned(),
        Extra::LastDay => "the last day".to_owned(),
        Extra::Nth { nth, weekday } => {
            let nth = ["first", "second", "third", "fourth", "fifth"][nth as usize - 1];
            format!("the {nth} {} of the month", Field::WEEKDAY.name(weekday))
        }
        Extra::Last { weekday } => format!("the last {} of the month", Field::WEEKDAY.name(weekday)),
    });
    let plain = (!days.plain.set.is_empty()).then(|| plain(&days.plain));
    list(&plain.into_iter().chain(extras).collect::<Vec<_>>(), "and")
}

/// The values after their unit: "hours 9 to 17".
fn counted(values: &Values) -> String {
    format!("{}{} {}", values.field.unit, if values.set.len() == 1 { "" } else { "s" }, runs(values))
}

/// The values by name, with three or more in a row as a range: "Monday to Wednesday and Friday".
fn runs(values: &Values) -> String {
    let name = |&value: &u32| values.field.name(value);
    let all: Vec<_> = values.set.iter().copied().collect();
    let parts = all.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{} to {}", name(first), name(last))],
        _ => run.iter().map(name).collect(),
    });
    list(&parts.collect::<Vec<_>>(), "and")
}

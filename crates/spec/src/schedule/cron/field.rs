//! The grammar that all cron fields share: lists, ranges and steps.

use std::collections::BTreeSet;
use std::fmt;

use crate::{Fault, quoted};

pub(super) const WILDCARDS: [char; 2] = ['*', '?'];

pub(super) fn is_wildcard(text: &str) -> bool {
    text.strip_prefix(WILDCARDS) == Some("")
}

/// One of the seven positions in an expression.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) unit: &'static str,
    min: u32,
    max: u32,
    /// How many distinct values there are, which is also the largest step.
    pub(super) size: u32,
    /// The names of the values from `min` on. Expressions use their first three letters.
    names: &'static [&'static str],
}

impl Field {
    pub(super) const SECOND: Self = Self::new("second", 0, 59);
    pub(super) const MINUTE: Self = Self::new("minute", 0, 59);
    pub(super) const HOUR: Self = Self::new("hour", 0, 23);
    pub(super) const DAY: Self = Self::new("day", 1, 31);
    pub(super) const YEAR: Self = Self::new("year", 1970, 2099);
    #[rustfmt::skip]
    pub(super) const MONTH: Self = Self {
        names: &[
            "January", "February", "March", "April", "May", "June",
            "July", "August", "September", "October", "November", "December",
        ],
        ..Self::new("month", 1, 12)
    };
    pub(super) const WEEKDAY: Self = Self {
        size: 7,
        names: &["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
        ..Self::new("weekday", 0, 7)
    };

    const fn new(unit: &'static str, min: u32, max: u32) -> Self {
        Self { unit, min, max, size: max - min + 1, names: &[] }
    }

    pub(super) fn parse(self, text: &str) -> Result<Values, Fault> {
        let mut values = Values::none(self);
        text.split(',').try_for_each(|item| values.add(item))?;
        Ok(values)
    }

    pub(super) fn name(self, value: u32) -> String {
        self.names.get((value - self.min) as usize).map_or_else(|| value.to_string(), |&name| name.to_owned())
    }

    pub(super) fn value(self, text: &str) -> Result<u32, Fault> {
        self.meanings(text).next().ok_or_else(|| self.not_a_value(text))
    }

    /// The values that `text` may stand for: none if it is invalid, and both 0 and 7 for `SUN`.
    fn meanings(self, text: &str) -> impl Iterator<Item = u32> {
        let named =
            (self.min..).zip(self.names).filter(move |(_, name)| name[..3].eq_ignore_ascii_case(text));
        number(text, self.min, self.max).into_iter().chain(named.map(|(value, _)| value))
    }

    fn not_a_value(self, text: &str) -> Fault {
        let Self { unit, min, max, .. } = self;
        let short = |name: &str| name[..3].to_ascii_uppercase();
        let names = match self.names.get(self.size as usize - 1) {
            Some(last) => format!(", or `{}` to `{}`", short(self.names[0]), short(last)),
            None => String::new(),
        };
        let problem = match text {
            "" => format!("a value is missing in the {unit} field"),
            _ => format!("{} is not valid in the {unit} field", quoted(text)),
        };
        Fault::because(problem).with_remedy(format!("use {min} to {max}{names}"))
    }

    /// The first value, the last value and the step of one item of a list.
    fn item(self, item: &str) -> Result<(u32, u32, u32), Fault> {
        let refuse =
            |what: &str| Fault::because(format!("{} in the {} field {what}", quoted(item), self.unit));
        let (range, step) = match item.split_once('/') {
            Some(("", step)) => {
                return Err(
                    refuse("has no start").with_remedy(format!("write {}", quoted(&format!("*/{step}"))))
                );
            }
            Some((range, step)) => {
                let bad_step =
                    || refuse("has an invalid step").with_remedy(format!("use 1 to {}", self.size));
                (range, Some(number(step, 1, self.size).ok_or_else(bad_step)?))
            }
            None => (item, None),
        };
        let (first, last) = match range.split_once('-') {
            _ if is_wildcard(range) => (self.min, self.max),
            Some((first, last)) => {
                (self.value(first)?, self.meanings(last).last().ok_or_else(|| self.not_a_value(last))?)
            }
            None if step.is_some() => (self.value(range)?, self.max),
            None => (self.value(range)?, self.value(range)?),
        };
        if first > last {
            let remedy = format!("split it, as in `{first}-{},{}-{last}`", self.max, self.min);
            return Err(refuse("runs backwards").with_remedy(remedy));
        }
        Ok((first, last, step.unwrap_or(1)))
    }
}

/// Plain digits, whose value is between `min` and `max`.
pub(super) fn number(text: &str, min: u32, max: u32) -> Option<u32> {
    text.parse().ok().filter(|value| !text.starts_with('+') && (min..=max).contains(value))
}

/// The values that a field matches. It displays as the `cron` crate reads it.
pub(super) struct Values {
    pub(super) field: Field,
    pub(super) set: BTreeSet<u32>,
}

impl Values {
    pub(super) fn none(field: Field) -> Self {
        Self { field, set: BTreeSet::new() }
    }

    pub(super) fn add(&mut self, item: &str) -> Result<(), Fault> {
        let Field { min, size, .. } = self.field;
        let (first, last, step) = self.field.item(item)?;
        // The remainder turns weekday 7 into 0, and changes nothing else.
        self.set.extend((first..=last).step_by(step as usize).map(|value| min + (value - min) % size));
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        self.set.len() == self.field.size as usize
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_full() {
            return f.write_str("*");
        }
        f.write_str(&self.set.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }
}

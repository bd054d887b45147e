//! Compares fire times with a daemon that wakes every minute and reads the wall clock.

use chrono::DateTime;
use jiff::Timestamp;
use jiff::civil::DateTime as Wall;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use proptest::prelude::*;
use proptest::sample::select;
use tidemill_spec::Schedule;

const WINDOW: i64 = 2 * 86_400;

/// Changes of an hour, half an hour and two hours, at midnight, against the season, and of a whole day.
const ZONES: &[&str] = &[
    "America/New_York",
    "Europe/Berlin",
    "Europe/Dublin",
    "Australia/Lord_Howe",
    "Antarctica/Troll",
    "America/Santiago",
    "America/Havana",
    "Africa/Casablanca",
    "Pacific/Chatham",
    "Pacific/Apia",
];

/// The text of a field, and the values that it stands for.
#[derive(Clone, Debug)]
struct Field(String, Vec<i8>);

fn field(min: i8, max: i8, likely: &'static [i8]) -> impl Strategy<Value = Field> {
    let value = move || prop_oneof![3 => select(likely), 1 => min..=max];
    prop_oneof![
        Just(Field("*".to_owned(), (min..=max).collect())),
        (1..=max)
            .prop_map(move |step| Field(format!("*/{step}"), (min..=max).step_by(step as usize).collect())),
        value().prop_map(|one| Field(one.to_string(), vec![one])),
        (value(), value()).prop_map(|(a, b)| Field(format!("{a},{b}"), vec![a, b])),
        (value(), value(), 1..4_usize).prop_map(|(a, b, step)| {
            let (low, high) = (a.min(b), a.max(b));
            Field(format!("{low}-{high}/{step}"), (low..=high).step_by(step).collect())
        }),
    ]
}

fn mostly_any(min: i8, max: i8, likely: &'static [i8]) -> impl Strategy<Value = Field> {
    prop_oneof![2 => Just(Field("*".to_owned(), (min..=max).collect())), 1 => field(min, max, likely)]
}

fn matches([minute, hour, day, weekday]: &[Field; 4], wall: Wall) -> bool {
    let by_day = day.1.contains(&wall.day());
    let by_weekday = weekday.1.iter().any(|number| number % 7 == wall.weekday().to_sunday_zero_offset());
    let date = if day.0 == "*" || weekday.0 == "*" { by_day && by_weekday } else { by_day || by_weekday };
    date && minute.1.contains(&wall.minute()) && hour.1.contains(&wall.hour())
}

fn reference(fields: &[Field; 4], zone: &TimeZone, after: i64) -> Vec<i64> {
    let is_fixed = !fields[0].0.starts_with('*') && !fields[1].0.starts_with('*');
    let wall = |local: i64| TimeZone::UTC.to_datetime(Timestamp::from_second(local).unwrap());
    let local = |at: i64| at + i64::from(zone.to_offset(Timestamp::from_second(at).unwrap()).seconds());
    let start = after / 60 * 60 - 3 * 3600;
    let mut latest_seen = local(start);
    let fires = (start..=after + WINDOW).step_by(60).filter(|&at| {
        let now = local(at);
        // A fixed time is due when the clock first reaches or passes it.
        let due = if is_fixed { latest_seen + 60..=now } else { now..=now };
        latest_seen = latest_seen.max(now);
        due.step_by(60).any(|minute| matches(fields, wall(minute))) && at > after
    });
    fires.collect()
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn fires_match_across_clock_changes(
        minute in field(0, 59, &[0, 15, 30, 45, 59]),
        hour in field(0, 23, &[0, 1, 2, 3, 23]),
        day in mostly_any(1, 31, &[1, 28, 30, 31]),
        weekday in mostly_any(0, 7, &[0, 6, 7]),
        name in select(ZONES),
        nth_change in 0..45_usize,
        lead in prop_oneof![-7200..86_400_i64, -2..2_i64, -7200..7200_i64],
    ) {
        let zone = TimeZoneDatabase::bundled().get(name).unwrap();
        let changes: Vec<_> = zone.following("2011-01-01T00:00:00Z".parse().unwrap()).take(45).collect();
        let after = changes[nth_change % changes.len()].timestamp().as_second() - lead;
        let expression = format!("{} {} {} * {}", minute.0, hour.0, day.0, weekday.0);
        let schedule = Schedule::cron(&expression, name).unwrap();
        let fires = schedule.fires_after(DateTime::from_timestamp(after, 0).unwrap()).map(|fire| fire.timestamp());
        let fires: Vec<_> = fires.take_while(|&fire| fire <= after + WINDOW).collect();
        prop_assert_eq!(fires, reference(&[minute, hour, day, weekday], &zone, after), "{} in {}", expression, name);
    }
}

use std::time::Duration;

use serde_json::json;
use tidemill_spec::{Backoff, BackoffError, MAX_INT, MaxAgeError, RetryPolicy, parse_max_age};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[test]
fn a_policy_waits_by_its_formula() {
    let policy =
        json!({"maxRetries": 4, "backoffMs": 100, "backoffMultiplier": 2.5, "maxRetryDelayMs": 1000});
    let policy = RetryPolicy::from_value(&policy).unwrap();
    assert_eq!([1, 2, 3, 4].map(|retry| policy.backoff().delay(retry)), [100, 250, 625, 1000].map(ms));
    assert_eq!(RetryPolicy::new(4, policy.backoff()), Ok(policy));
    assert_eq!(RetryPolicy::default().attempts(), 1);
}

#[test]
fn extremes_do_not_overflow() {
    let steep = |base| Backoff::new(ms(base), f64::MAX, ms(MAX_INT), false).unwrap();
    assert_eq!(steep(MAX_INT).delay(u32::MAX), ms(MAX_INT));
    assert_eq!(steep(0).delay(u32::MAX), ms(0));
}

#[test]
fn jitter_spreads_over_the_upper_half() {
    let backoff = Backoff::new(ms(1000), 1.0, ms(1000), true).unwrap();
    let delays: Vec<_> = (0..2000).map(|_| backoff.delay(1)).collect();
    assert!((ms(500)..ms(600)).contains(delays.iter().min().unwrap()));
    assert!((ms(900)..=ms(1000)).contains(delays.iter().max().unwrap()));
}

#[test]
fn invalid_backoffs_cannot_be_made() {
    for multiplier in [0.99, f64::NAN, f64::INFINITY] {
        assert_eq!(Backoff::new(ms(1), multiplier, ms(1), false), Err(BackoffError::Multiplier));
    }
    assert_eq!(Backoff::new(ms(1), 1.0, Duration::MAX, false), Err(BackoffError::TooLong));
    let shrinking = json!({"backoffMs": 1, "backoffMultiplier": 0.5, "maxRetryDelayMs": 1, "jitter": false});
    assert!(serde_json::from_value::<Backoff>(shrinking).is_err());
}

#[test]
fn ages_are_digits_and_a_unit() {
    assert_eq!(parse_max_age("2w"), Ok(Duration::from_secs(14 * 86_400)));
    for text in ["", "d", "7", "7m", "+7d", " 7d", "1.5d", "7D"] {
        assert_eq!(parse_max_age(text), Err(MaxAgeError::Malformed), "{text}");
    }
    assert_eq!(parse_max_age("99999999999999999999y"), Err(MaxAgeError::TooLong));
}

//! `tidemill publish`

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Process, Site, on_both_databases, wait_until};

on_both_databases!(
    every_flag_reaches_the_record,
    a_bad_line_says_what_was_stored,
    a_repeated_key_is_a_duplicate
);

fn every_flag_reaches_the_record(site: &Site) {
    let parent = site.publish(&["mail", "-1", "--debounce-key", "d", "--delay-ms", "60000"]);
    let flags = "--priority -5 --attempts 7 --backoff-ms 250 --backoff-multiplier 3 --max-retry-delay-ms 9000 \
        --no-jitter --timeout-ms 1500 --expires-after-ms 60000 --idempotency-key k --group g --organization acme \
        --scheduled-for 2020-01-02T03:04:05Z --traceparent t --metadata {\"by\":1} --after";
    let args: Vec<_> =
        ["mail", "[1]"].into_iter().chain(flags.split_whitespace()).chain([&*parent]).collect();
    let record = site.message(&site.publish(&args));

    let expected = json!({
        "data": [1], "priority": -5, "maxAttempts": 7, "timeoutMs": 1500, "idempotencyKey": "k", "group": "g",
        "organization": "acme", "scheduledFor": "2020-01-02T03:04:05Z", "traceparent": "t",
        "metadata": {"by": 1}, "waitingOn": 1,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field}");
    }
    let backoff =
        ["backoffMs", "backoffMultiplier", "maxRetryDelayMs"].map(|it| record["backoff"][it].as_f64());
    assert_eq!(backoff, [250.0, 3.0, 9000.0].map(Some));
    assert_eq!(record["backoff"]["jitter"], false);
    assert!(record["expiresAt"].is_string());
    assert_eq!(site.message(&parent)["debounceKey"], "d");
    assert_eq!(site.count("mail", "delayed"), 1);
}

fn a_bad_line_says_what_was_stored(site: &Site) {
    let input = "{}\n".repeat(2500) + "\n{oops\n{}\n";
    let finished = site.run_with_input(&["publish", "mail"], input).failed(1, "line 2502: invalid JSON");
    assert!(finished.stderr.contains("up to and including line 2501 (2500 messages)"), "{finished:#?}");
    assert_eq!(finished.stdout.lines().count(), 2500);
    assert_eq!(site.count("mail", "pending"), 2500);
}

fn a_repeated_key_is_a_duplicate(site: &Site) {
    let id = site.publish(&["mail", "1", "--idempotency-key", "k"]);
    let again = site.json(&["publish", "mail", "2", "--idempotency-key", "k"]);
    assert_eq!(again, json!({"id": id, "duplicate": true}));
    assert_eq!(site.run_with_input(&["publish", "mail", "--idempotency-key", "k"], "3\n").ok().trim(), id);
    assert_eq!(site.count("mail", "pending"), 1);
}

#[test]
fn lines_as_editors_save_them_reach_the_handler_exactly() {
    let site = Site::sqlite();
    let input = "\u{feff}{\"n\": 12345678901234567890123}\r\n\r\n  \n \"\\u0000é\" \r\nnull";
    assert_eq!(site.run_with_input(&["publish", "mail"], input).ok().lines().count(), 3);
    site.work_off("mail", "cat >> seen");
    assert_eq!(site.read("seen"), "{\"n\": 12345678901234567890123}\n\"\\u0000é\"\nnull\n");
}

#[test]
fn a_slow_pipe_is_not_held_back_and_an_interruption_says_how_far_it_got() {
    let site = Site::sqlite();
    let mut publisher = Process::start(site.command(&["publish", "mail"]).stdin(Stdio::piped()));
    let mut pipe = publisher.child.stdin.take().unwrap();
    pipe.write_all(b"1\n[2,").unwrap();
    wait_until("the first id", || publisher.stdout().lines().count() == 1);
    pipe.write_all(b"3]\n").unwrap();
    wait_until("the second id", || publisher.stdout().lines().count() == 2);
    publisher.stop().failed(1, "up to and including line 2");
}

#[test]
fn bad_input_is_refused_and_stores_nothing() {
    let site = Site::sqlite();
    site.run(&["publish", "mail", "{oops"]).failed(1, "invalid JSON");
    site.run(&["publish", "", "1"]).failed(1, "queue name");
    site.run(&["publish", "mail", "--attempts", "0"]).failed(1, "attempts");
    site.run(&["publish", "mail", "1", "--after", "99"]).failed(1, "99");
    site.run(&["publish", "mail", "1", "--debounce-key", "a", "--idempotency-key", "b"])
        .failed(1, "choose one");
    site.run_with_input(&["publish", "mail", "--idempotency-key", "k"], "1\n2\n").failed(1, "duplicate");
    site.run_with_input(&["publish", "mail"], b"\"\xff\"\n").failed(1, "line 1: it is not UTF-8");
    for length in [(1 << 20) - 1, 5 << 20] {
        let line = format!("\"{}\"\n", "x".repeat(length));
        site.run_with_input(&["publish", "mail"], line).failed(1, "line 1: the payload is over the limit");
    }
    assert_eq!(site.count("mail", "pending"), 0);
}

#[test]
fn a_closed_standard_output_loses_no_message() {
    let site = Site::sqlite();
    let mut command = site.command(&["publish", "mail"]);
    let mut publisher =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    drop(publisher.stdout.take());
    publisher.stdin.take().unwrap().write_all("1\n".repeat(3000).as_bytes()).unwrap();
    assert!(publisher.wait().unwrap().success());
    assert_eq!(site.count("mail", "pending"), 3000);
}

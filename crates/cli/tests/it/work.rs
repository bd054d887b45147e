//! `tidemill work`, with several processes on one queue.

use std::process::Stdio;

use rustix::process::Signal;

use crate::support::{Process, Site, on_both_databases, wait_until};

const MESSAGES: u64 = 2000;

on_both_databases!(
    two_workers_handle_each_message_once,
    a_killed_worker_loses_nothing,
    a_failure_is_retried_and_ends_as_a_dead_letter,
    a_limit_holds_across_workers,
);

fn publish_numbers(site: &Site, count: u64) {
    let lines: String = (0..count).map(|number| format!("{number}\n")).collect();
    assert_eq!(site.run_with_input(&["publish", "numbers"], lines).ok().lines().count() as u64, count);
}

fn worker(site: &Site, lease_ms: &str, script: &str) -> Process {
    let options = ["work", "numbers", "--concurrency", "4", "--until-empty", "--lease-ms", lease_ms];
    site.spawn(&[&options[..], &["--", "sh", "-c", script]].concat())
}

fn handled(site: &Site) -> Vec<u64> {
    let mut numbers: Vec<_> =
        (site.read("a") + &site.read("b")).lines().map(|it| it.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

fn two_workers_handle_each_message_once(site: &Site) {
    publish_numbers(site, MESSAGES);
    // Each waits for the other to have started, so that both take part however they are scheduled.
    let script = |own, other| format!("read n; echo $n >> {own}; until [ -e {other} ]; do sleep 0.05; done");
    for worker in [script("a", "b"), script("b", "a")].map(|script| worker(site, "60000", &script)) {
        worker.wait().ok();
    }
    assert_eq!(handled(site), Vec::from_iter(0..MESSAGES));
    assert_eq!(site.count("numbers", "completed"), MESSAGES);
}

fn a_killed_worker_loses_nothing(site: &Site) {
    publish_numbers(site, MESSAGES);
    let hang_midway =
        "read n; if [ $n -ge 500 ]; then echo $TIDEMILL_MESSAGE_ID >> held; sleep 600; fi; echo $n >> a";
    let victim = worker(site, "2000", hang_midway);
    wait_until("the first worker to hold four messages", || site.read("held").lines().count() == 4);
    let survivor = worker(site, "60000", "read n; echo $n >> b");
    wait_until("the second worker to start", || !site.read("b").is_empty());
    victim.signal(Signal::KILL);
    survivor.wait().ok();

    let mut handled = handled(site);
    handled.dedup();
    assert_eq!(handled, Vec::from_iter(0..MESSAGES));
    assert_eq!(site.count("numbers", "completed"), MESSAGES);
    for id in site.read("held").lines() {
        let record = site.message(id);
        assert_eq!((&record["attempts"], &record["errors"][0]["kind"]), (&1.into(), &"lapse".into()));
    }
}

fn a_failure_is_retried_and_ends_as_a_dead_letter(site: &Site) {
    let id = site.publish(&["mail", "{}", "--attempts", "2", "--backoff-ms", "10"]);
    site.work_off("mail", "echo \"no luck on try $TIDEMILL_ATTEMPT\" >&2; exit 3");
    let record = site.message(&id);
    assert_eq!(record["status"], "dlq");
    assert_eq!(record["errors"][0]["message"], "exit status: 3: no luck on try 1");
    assert_eq!(record["lastError"], "exit status: 3: no luck on try 2");
}

fn a_limit_holds_across_workers(site: &Site) {
    site.ok(&["queue", "limit", "numbers", "--concurrency", "1"]);
    publish_numbers(site, 30);
    let script = "mkdir lock || echo overlap >> overlaps; sleep 0.01; rmdir lock";
    for worker in [(); 2].map(|()| worker(site, "60000", script)) {
        worker.wait().ok();
    }
    assert_eq!((site.read("overlaps").as_str(), site.count("numbers", "completed")), ("", 30));
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_work() {
    let site = Site::sqlite();
    site.publish(&["mail", "{}", "--attempts", "1"]);
    // More than a pipe holds, and then a failure for the worker to log.
    let mut command = site.command(&["work", "mail", "--until-empty", "--", "sh", "-c", "seq 5000; false"]);
    let worker = command.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the outcome is stored", || site.count("mail", "dlq") == 1);
    let log = String::from_utf8(worker.wait_with_output().unwrap().stderr).unwrap();
    assert!(log.contains(" 5000 ") && log.contains("stopped"), "{log}");
}

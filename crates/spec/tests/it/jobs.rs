use std::time::Duration;

use serde_json::{Value, json};
use tidemill_spec::{
    Body, Capability, Cron, Job, JobExecution, JobExecutionStatus, Misfire, Overlap, RunForm, Schedule,
    parse_instant,
};

fn job() -> Value {
    json!({"name": "tidy", "schedule": {"type": "cron", "expression": "@daily"}, "handler": "tidy", "retryPolicy": {}})
}

#[test]
fn every_case() {
    for case in crate::job_cases() {
        match (Job::from_value(&case["input"]), case["path"].as_str()) {
            (Ok(job), None) => assert_eq!(json!(job), case["normalized"], "{case}"),
            (Err(faults), Some(path)) => {
                let is_under =
                    |found: &str| path.is_empty() || format!("{found}.").starts_with(&format!("{path}."));
                assert!(faults.iter().any(|fault| is_under(&fault.path())), "{faults}\n{case}");
                assert!(serde_json::from_value::<Job>(case["input"].clone()).is_err(), "{case}");
            }
            // Whether a body compiles is checked where there is a sandbox.
            (Ok(_), Some("body.source")) => assert!(case["input"]["body"]["source"].is_string(), "{case}"),
            (outcome, _) => panic!("{outcome:?}\n{case}"),
        }
    }
}

#[test]
fn each_fault_says_what_to_do() {
    let once = |at| json!({"type": "once", "at": at});
    for (path, value, remedy) in [
        (
            "timeout",
            json!(5),
            "rename it to `timeoutMs`, keeping the value, or run `tidemill migrate meta --from 17",
        ),
        ("id", json!("x"), "--from 16"),
        ("retryPolicy.retryDelayMs", json!(5), "`backoffMs`"),
        ("retryPolicy.maxAttempts", json!(5), "did you mean `maxRetries`?"),
        ("tenant_ID", json!("x"), "did you mean `organization`?"),
        ("descripton", json!("x"), "did you mean `description`?"),
        ("name", json!("tidyUp now"), "did you mean `tidy_up_now`?"),
        ("timeoutMs", json!("500"), "remove the quotes"),
        ("timeoutMs", json!("5m"), "in milliseconds"),
        ("label", json!(5), "put it in quotes"),
        ("misfire", json!("catch-up"), "expected `once`, `skip` or `all`"),
        ("schedule.expression", json!("0 22-2 * * *"), "`22-23,0-2`"),
        ("schedule.expression", json!("@every 5m"), "`type: interval`"),
        ("schedule", once("2031-05-06T09:08:09+02:00"), "`2031-05-06T07:08:09Z`"),
        ("schedule", once("2031-05-06 07:08"), "`2031-05-06T07:08:00Z`"),
        ("body", json!({"language": "js", "source": "1", "timeoutMs": 5}), "on the job"),
        ("body", json!({"language": "js", "source": "1", "caps": []}), "did you mean `capabilities`?"),
    ] {
        let mut input = job();
        crate::set(&mut input, path, value);
        let faults = Job::from_value(&input).unwrap_err();
        assert!(
            faults.len() == 1 && faults[0].remedy().is_some_and(|text| text.contains(remedy)),
            "{faults}"
        );
    }
}

#[test]
fn all_faults_are_reported_together() {
    let input =
        json!({"name": "A", "schedule": {"type": "cron", "expression": "x", "timezone": "x"}, "id": 1});
    let paths: Vec<_> = Job::from_value(&input).unwrap_err().iter().map(|fault| fault.path()).collect();
    assert_eq!(paths, ["id", "name", "schedule.expression", "schedule.timezone", "body"]);
}

#[test]
fn messages_hold_no_control_characters() {
    let mut input = job();
    input["\u{1b}[2J\n"] = json!(1);
    assert!(!Job::from_value(&input).unwrap_err().to_string().contains(char::is_control));
}

#[test]
fn the_builder_follows_the_same_rules() {
    let builder = || Job::builder("tidy", Cron::new("@daily", "UTC").unwrap());
    let plain = builder().build().unwrap();
    assert_eq!(plain.run_form(), RunForm::Handler("tidy"));
    assert_eq!((plain.misfire(), plain.overlap()), (Misfire::Once, Overlap::Skip));

    let body = Body::new("return;", &[Capability::Log]).unwrap();
    let both = builder().handler("old").body(body.clone()).timeout(Duration::from_secs(2)).build().unwrap();
    assert_eq!((both.run_form(), both.timeout()), (RunForm::Body(&body), Some(Duration::from_secs(2))));

    assert_eq!(builder().body(body).pull("feed").timeout(Duration::MAX).build().unwrap_err().len(), 2);
    assert!(Schedule::every(Duration::from_micros(999)).is_err());
}

#[test]
fn an_execution_has_its_wire_form() {
    let [start, end] = ["2030-01-01T00:00:00Z", "2030-01-01T00:00:01.500Z"];
    let instant = |text| parse_instant(text).unwrap();
    let run = JobExecution::new(
        "tidy",
        JobExecutionStatus::Degraded,
        instant(start),
        Some(instant(end)),
        Some("idle"),
    );
    let mut wire = json!({
        "jobId": "tidy", "startedAt": start, "completedAt": end, "status": "degraded", "error": "idle", "durationMs": 1500,
    });
    assert_eq!(json!(run.unwrap()), wire);
    wire["status"] = json!("done");
    assert_eq!(JobExecution::from_value(&wire).unwrap_err()[0].path(), "status");
}

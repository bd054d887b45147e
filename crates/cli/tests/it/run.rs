//! `tidemill run`: a stack file, bound to a running node.

use serde_json::{Value, json};

use crate::support::{Site, on_both_databases, wait_for, wait_until};

on_both_databases!(
    a_function_runs_in_its_folder_and_knows_its_run,
    a_run_that_fails_for_good_calls_on_failure,
    an_isolated_stack_keeps_organizations_apart,
);

/// A job that fires only when it is triggered, with these further keys.
pub(crate) fn job(mut keys: Value) -> Value {
    keys["schedule"] = json!({"type": "once", "at": "2099-01-01T00:00:00Z"});
    keys
}

pub(crate) fn body(source: &str) -> Value {
    json!({"language": "js", "source": source, "capabilities": ["api.read", "api.write", "log"]})
}

fn script(text: &str) -> Value {
    json!({"command": ["sh", "-c", text]})
}

/// Triggers a job, and returns the record of its last attempt once the run has ended.
pub(crate) fn trigger(site: &Site, args: &[&str]) -> Value {
    site.run(&[&["jobs", "trigger", "--wait"], args].concat());
    site.json(&["jobs", "history", args[0]])[0].take()
}

fn a_function_runs_in_its_folder_and_knows_its_run(site: &Site) {
    let mut report = script(
        "cat > data; echo $TIDEMILL_JOB $TIDEMILL_ORGANIZATION $TIDEMILL_ATTEMPT $COLOUR $TIDEMILL_SCHEDULED_FOR",
    );
    (report["cwd"], report["env"]) = ("work".into(), json!({"COLOUR": "teal"}));
    let stack = json!({
        "tenancy": {"organizations": ["acme"]},
        "jobs": {"nightly": job(json!({"handler": "report", "organization": "acme"}))},
        "functions": {"report": report},
    });
    site.write("app/stack.json", stack.to_string());
    site.write("app/work/data", "");
    let node = site.node(&["app/stack.json"]);

    let run = trigger(site, &["nightly", r#"{"day": 7}"#]);
    assert_eq!(run["log"], format!("nightly acme 1 teal {}\n", run["scheduledFor"].as_str().unwrap()));
    assert_eq!(site.read("app/work/data"), "{\"day\": 7}\n");
    node.stop().ok();
}

fn a_run_that_fails_for_good_calls_on_failure(site: &Site) {
    let stack = json!({
        "jobs": {"sync": job(json!({"handler": "fail", "retryPolicy": {"maxRetries": 1, "backoffMs": 1}}))},
        "onFailure": "alert",
        "functions": {"fail": script("echo no route >&2; exit 1"), "alert": script("cat >> alerts")},
    });
    site.write("stack.json", stack.to_string());
    let _node = site.node(&["stack.json"]);

    assert_eq!(trigger(site, &["sync"])["attempt"], 2);
    let alert: Value = wait_for("the alert", || serde_json::from_str(&site.read("alerts")).ok());
    assert_eq!(
        [&alert["job"], &alert["status"], &alert["reason"]],
        ["sync", "failed", "exit status: 1: no route"]
    );
}

fn an_isolated_stack_keeps_organizations_apart(site: &Site) {
    let tally = body("const o = ctx.api.object('tally'); await o.insert({seen: await o.count({})})");
    let stack = json!({
        "tenancy": {"posture": "isolated", "organizations": ["acme", "globex"]},
        "objects": {"tally": {"fields": {"seen": {"type": "number"}}}},
        "jobs": {
            "for_acme": job(json!({"body": tally, "organization": "acme"})),
            "for_globex": job(json!({"body": tally, "organization": "globex"})),
            "for_nobody": job(json!({"body": tally})),
        },
    });
    site.write("stack.json", stack.to_string());
    let node = site.node(&["stack.json"]);
    assert!(node.stderr().contains("\"for_nobody\" declares no `organization`"));
    site.run(&["jobs", "trigger", "for_nobody"]).failed(1, "no job is named");

    for name in ["for_acme", "for_acme", "for_globex"] {
        assert_eq!(trigger(site, &[name])["status"], "success");
    }
    assert_eq!(site.json(&["records", "tally"]).as_array().unwrap().len(), 3);
    let of_globex = site.json(&["records", "tally", "--where", r#"{"organization_id": "globex"}"#]);
    assert_eq!(of_globex[0]["seen"].as_f64(), Some(0.0));
    site.run(&["records", "sys_job"]).failed(1, "there are tally");
}

#[test]
fn each_way_that_a_body_ends_has_its_status() {
    let site = Site::sqlite();
    let jobs = json!({
        "success": job(json!({"body": body("ctx.log.warn('low', {left: 2})"), "handler": "never_called"})),
        "degraded": job(json!({"body": body("return {outcome: 'degraded', reason: 'half done'}")})),
        "failed": job(json!({"body": body("throw new Error('no luck')")})),
        "timeout": job(json!({"body": body("for (;;);"), "timeoutMs": 200})),
    });
    site.write("stack.json", json!({"jobs": jobs}).to_string());
    let node = site.node(&["stack.json"]);

    let expected = [
        ("success", "log", r#"WARN low {"left":2}"#),
        ("degraded", "error", "half done"),
        ("failed", "error", "no luck"),
        ("timeout", "error", "200"),
    ];
    for (status, field, text) in expected {
        let run = trigger(&site, &[status]);
        assert!(run["status"] == status && run[field].as_str().unwrap().contains(text), "{run}");
    }
    let log = node.stop().stderr;
    let complaints =
        |job: &str| log.lines().filter(|line| line.contains(job) && !line.contains("INFO")).count();
    assert_eq!(["/degraded", "/failed", "/timeout"].map(complaints), [1; 3], "{log}");
}

#[test]
fn a_stack_that_could_not_work_is_refused_before_the_database_is_touched() {
    let site = Site::sqlite();
    let refusal = |stack: Value, cause| {
        site.write("stack.json", stack.to_string());
        site.run(&["run", "stack.json"]).failed(1, cause);
    };
    refusal(json!({"jobs": {"sync": {"handler": "rust"}}}), "stack.json:1");

    let jobs = json!({"fine": job(json!({"body": body("1")})), "sync": job(json!({"handler": "rust"}))});
    refusal(json!({"jobs": jobs, "functions": {"rust": {}}}), "job \"sync\" calls the function \"rust\"");
    refusal(json!({"onFailure": "rust", "functions": {"rust": {}}}), "`onFailure` calls");
    refusal(pull_without_its_credential(), "TIDEMILL_TEST_UNSET");
    assert!(!site.path("test.db").exists());
}

pub(crate) fn pull_without_its_credential() -> Value {
    json!({
        "objects": {"item": {"fields": {"name": {"type": "text"}}}},
        "connectors": {"shop": {
            "label": "Shop", "type": "api", "provider": "rest", "providerConfig": {"baseUrl": "https://shop.invalid"},
            "auth": {"type": "bearer", "credentialRef": "TIDEMILL_TEST_UNSET"},
        }},
        "mappings": {"items": {
            "targetObject": "item", "fieldMapping": [{"source": "name", "target": "name"}],
            "connectorSource": {"connector": "shop", "action": "request"},
        }},
        "jobs": {"fetch": job(json!({"pull": {"mapping": "items"}}))},
    })
}

#[test]
fn the_identity_is_the_flag_else_the_manifest_else_the_file() {
    let site = Site::sqlite();
    let jobs = json!({"sync": job(json!({"body": body("1")}))});
    site.write("plain.json", json!({"jobs": jobs}).to_string());
    site.write("named.json", json!({"jobs": jobs, "manifest": {"id": "billing"}}).to_string());
    for args in [&["plain.json"][..], &["named.json"], &["named.json", "--stack-id", "host-7"]] {
        site.node(args).stop().ok();
    }
    let listed = site.json(&["jobs", "list"]);
    let scopes: Vec<_> = listed.as_array().unwrap().iter().map(|job| &job["scope"]).collect();
    assert_eq!(scopes, ["billing", "host-7", "plain"]);
}

#[test]
fn limits_and_retention_overrides_take_effect() {
    let site = Site::sqlite();
    let stack = json!({
        "queues": {"mail": {"groupConcurrency": 1, "rate": {"limit": 5, "perMs": 1000}}},
        "lifecycle": {"retention_overrides": {"sys_job_queue": {"maxAge": "1h"}}},
    });
    site.write("stack.json", stack.to_string());
    let node = site.node(&["stack.json"]);
    assert_eq!(site.json(&["queue", "limit", "mail"])["limits"], stack["queues"]["mail"]);
    wait_until("the sweep to see the override", || node.stderr().contains("below the idempotency window"));
}

#[test]
fn a_role_named_like_the_queue_schema_does_not_expose_its_tables() {
    let Some(site) = Site::postgres() else { return };
    let mut url = url::Url::parse(&site.db).unwrap();
    let role = url.username().to_owned();
    url.query_pairs_mut().append_pair("schema", &role);
    let db = url.as_str();
    let stack = json!({"objects": {"messages": {"fields": {"queue": {"type": "text"}}}}});
    site.write("stack.json", stack.to_string());
    site.publish(&["mail", "{}", "--db", db]);
    site.node(&["stack.json", "--db", db]).stop().ok();
    assert_eq!(site.json(&["records", "messages", "--db", db]), json!([]));
}

#[test]
fn a_start_that_is_refused_leaves_the_stored_jobs_alone() {
    let site = Site::sqlite();
    let stack = |name: &str| json!({"jobs": {name: job(json!({"body": body("return 1")}))}}).to_string();
    site.write("stack.json", stack("old"));
    site.node(&["stack.json"]).stop().ok();

    site.write("stack.json", stack("new"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    site.run(&["run", "stack.json", "--listen", &address]).failed(1, "cannot listen");
    let jobs = site.json(&["jobs", "list"]);
    assert!(matches!(&jobs.as_array().unwrap()[..], [it] if it["name"] == "old" && it["active"] == true));
}

#[test]
fn an_operator_cannot_lift_the_limit_that_keeps_runs_apart() {
    let site = Site::sqlite();
    let stack = json!({
        "jobs": {"tick": job(json!({"body": body("return 1")}))},
        "lifecycle": {"retention_overrides": {"sys_job_queue": {"maxAge": "999y"}}},
    });
    site.write("stack.json", stack.to_string());
    site.node(&["stack.json"]).stop().ok();
    site.run(&["queue", "limit", "job:stack/tick", "--group-concurrency", "2"]).failed(1, "`overlap`");
    assert_eq!(site.json(&["queue", "limit", "job:stack/tick", "--clear"])["limits"]["groupConcurrency"], 1);
}

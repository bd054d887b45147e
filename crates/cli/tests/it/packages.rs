//! `tidemill package`, with nodes that follow it.

use serde_json::{Value, json};

use crate::run::{body, job, pull_without_its_credential, trigger};
use crate::support::{Site, on_both_databases, wait_until};

on_both_databases!(a_running_node_follows_installs_and_a_restarted_one_remembers_them);

fn install(site: &Site, id: &str, mut stack: Value) -> Value {
    stack["manifest"] = json!({"id": id, "version": "1.0.0"});
    site.write("package.json", stack.to_string());
    site.json(&["package", "install", "package.json"])
}

fn saying(word: &str) -> Value {
    job(json!({"body": body(&format!("ctx.log.info('{word}')"))}))
}

fn active_jobs(site: &Site) -> Vec<String> {
    let listed = site.json(&["jobs", "list"]);
    let active = listed.as_array().unwrap().iter().filter(|job| job["active"] == true);
    active
        .map(|job| format!("{}/{}", job["scope"].as_str().unwrap(), job["name"].as_str().unwrap()))
        .collect()
}

fn a_running_node_follows_installs_and_a_restarted_one_remembers_them(site: &Site) {
    let mut node = site.node(&[]);
    install(site, "a", json!({"jobs": {"greet": saying("first"), "dropped": saying("soon gone")}}));
    assert_eq!(trigger(site, &["greet"])["log"], "INFO first\n");

    install(site, "a", json!({"jobs": {"greet": saying("second")}}));
    wait_until("the new version", || node.stderr().matches("the package is loaded").count() == 2);
    install(site, "b", json!({"jobs": {"greet": saying("other")}}));
    assert_eq!(trigger(site, &["a/greet"])["log"], "INFO second\n");
    assert_eq!(active_jobs(site), ["a/greet", "b/greet"]);

    node.stop().ok();
    node = site.node(&[]);
    assert_eq!(trigger(site, &["b/greet"])["log"], "INFO other\n");

    site.ok(&["package", "uninstall", "a"]);
    node.wait_for_output("the package was uninstalled");
    assert_eq!(active_jobs(site), ["b/greet"]);
    assert_eq!(site.json(&["jobs", "history", "a/greet"]).as_array().unwrap().len(), 2);
    assert_eq!(site.json(&["package", "list"])[0]["id"], "b");
    site.run(&["package", "uninstall", "a"]).failed(1, "no package with the id \"a\"");
}

#[test]
fn a_refusal_names_every_offender_and_changes_nothing() {
    let site = Site::sqlite();
    let disabled = job(json!({"handler": "old", "enabled": false}));
    let installed = install(&site, "a", json!({"jobs": {"kept": saying("hello"), "disabled": disabled}}));
    assert_eq!(installed["jobs"], json!(["kept"]));

    let jobs = json!([
        job(json!({"name": "declared_function", "handler": "backup"})),
        job(json!({"name": "undeclared_function", "handler": "unknown"})),
        job(json!({"name": "broken_body", "body": body("return (")})),
        job(json!({"name": "unbound_pull", "pull": {"mapping": "missing"}})),
    ]);
    let stack =
        json!({"manifest": {"id": "a"}, "jobs": jobs, "functions": {"backup": {"command": ["true"]}}});
    site.write("bad.json", stack.to_string());
    let refusal = site.run(&["package", "install", "bad.json"]).failed(1, "VALIDATION_ERROR").stderr;
    for job in jobs.as_array().unwrap() {
        assert_eq!(refusal.matches(&job["name"].to_string()).count(), 1, "{refusal}");
    }
    site.write("unnamed.json", "{}");
    site.run(&["package", "install", "unnamed.json"]).failed(1, "manifest.id");
    assert_eq!(active_jobs(&site), ["a/kept"]);
}

#[test]
fn a_job_that_cannot_be_bound_is_reported_and_the_rest_run() {
    let site = Site::sqlite();
    let mut stack = pull_without_its_credential();
    stack["jobs"]["greet"] = saying("hello");
    install(&site, "a", stack);
    let node = site.node(&[]);
    assert!(node.stderr().contains("job \"fetch\" cannot pull"));
    assert_eq!(trigger(&site, &["greet"])["status"], "success");
}

#[test]
fn a_package_obeys_the_stricter_posture_of_its_node() {
    let site = Site::sqlite();
    install(&site, "a", json!({"jobs": {"greet": saying("hello")}}));
    site.write("stack.yaml", "tenancy: {posture: isolated}");
    let node = site.node(&["stack.yaml"]);
    assert!(node.stderr().contains("\"greet\" declares no `organization`"));
    assert!(active_jobs(&site).is_empty());
}

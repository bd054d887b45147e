//! Rewriting old definitions.

use serde_json::{Value, json};
use tidemill_stack::{Migration, Source, Version};

fn migrate(file: &str, text: &str, from: Version) -> Migration {
    Source::new(file, text).migrate(from).unwrap()
}

/// Checks the exact text, as Unix and as Windows save it, and that a second run finds nothing.
#[track_caller]
fn check(file: &str, before: &str, after: &str) {
    for save in [str::to_owned, |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let migration = migrate(file, &save(before), Version::V16);
        assert_eq!((migration.text, migration.manual), (save(after), vec![]));
        assert_eq!(migrate(file, &save(after), Version::V16).edits, []);
    }
}

#[test]
fn every_case() {
    for line in include_str!("../../../spec/tests/cases/migrate.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let from = if case["migrateFrom"] == 16 { Version::V16 } else { Version::V17 };
        for text in [format!("{}", case["input"]), format!("{:#}", case["input"])] {
            let report = Source::new("job.json", &text).job().unwrap_err();
            let paths: Vec<_> = report.diagnostics().iter().map(|found| found.fault().path()).collect();
            assert_eq!(json!(paths), case["paths"]);
            let migrated = migrate("job.json", &text, from).text;
            assert_eq!(migrated.parse::<Value>().unwrap(), case["migrated"]);
            assert_eq!(json!(Source::new("job.json", &migrated).job().unwrap()), case["normalized"]);
        }
    }
}

#[test]
fn yaml_keeps_its_comments_and_layout() {
    check(
        "s.yaml",
        "# Old.
---
jobs:
  - id: a
    name: a
    'timeout': 5000   # five seconds
    retryPolicy:
      retryDelayMs: 10 # short
    # About the body.
    body:
      capabilities:
      - crypto.hash
  - name: b
    id: \"b\" # the same
    timeout: 1
    timeoutMs: 1.0
    retryPolicy: {}
    body: {capabilities: [crypto.hash, log, crypto.hash]}
mappings:
  feed:
    extractQuery:
      object: x
    errorPolicy: |
      skip
    fieldMapping:
      - params:
          object: x
          autoCreate:
    batchSize: 5",
        "# Old.
---
jobs:
  - name: a
    'timeoutMs': 5000   # five seconds
    retryPolicy:
      backoffMs: 10 # short
      maxRetries: 3
      backoffMultiplier: 2
    # About the body.
    body:
      capabilities: []
  - name: b
    # the same
    timeoutMs: 1.0
    retryPolicy: {maxRetries: 3, backoffMultiplier: 2}
    body: {capabilities: [log]}
mappings:
  feed:
    fieldMapping:
      - params: {}
",
    );
}

#[test]
fn json_keeps_its_comments_and_layout() {
    check(
        "s.json",
        r#"{"jobs": [{
  "name": "a", // kept
  "timeout": 5000,
  "retryPolicy": {
    "jitter": true // why
  }, /* also kept */
  "id": "a"
}]}"#,
        r#"{"jobs": [{
  "name": "a", // kept
  "timeoutMs": 5000,
  "retryPolicy": {
    "jitter": true, // why
    "maxRetries": 3,
    "backoffMultiplier": 2
  } /* also kept */
}]}"#,
    );
}

#[test]
fn toml_keeps_its_comments_and_layout() {
    check(
        "s.toml",
        r#"[[jobs]]
id = "a"
name = "a"
retryPolicy.retryDelayMs = 10 # short
timeout   = 5000

[[jobs]]
name = "b"
[jobs.retryPolicy] # empty

[[jobs]]
retryPolicy = { maxRetries = 1 }

[[mappings]]
[[mappings.fieldMapping]]
params.object = "x"
[mappings.extractQuery]
object = "x"
"#,
        r#"[[jobs]]
name = "a"
retryPolicy.backoffMs = 10 # short
retryPolicy.maxRetries = 3
retryPolicy.backoffMultiplier = 2
timeoutMs   = 5000

[[jobs]]
name = "b"
[jobs.retryPolicy] # empty
maxRetries = 3
backoffMultiplier = 2

[[jobs]]
retryPolicy = { maxRetries = 1, backoffMultiplier = 2 }

[[mappings]]
[[mappings.fieldMapping]]
params = {}
"#,
    );
}

#[test]
fn an_anchor_is_edited_once() {
    check(
        "s.yaml",
        "x-base: &base\n  timeout: 5\n  retryPolicy: &retry {maxRetries: 1}\n\
         jobs:\n  a: {<<: *base}\n  b: {<<: *base, timeout: 6, retryPolicy: *retry}\n",
        "x-base: &base\n  timeoutMs: 5\n  retryPolicy: &retry {maxRetries: 1, backoffMultiplier: 2}\n\
         jobs:\n  a: {<<: *base}\n  b: {<<: *base, timeoutMs: 6, retryPolicy: *retry}\n",
    );
}

#[test]
fn version_17_gets_only_its_own_edits() {
    let migration = migrate("s.yaml", "jobs: {a: {id: a, timeout: 5, retryPolicy: {}}}", Version::V17);
    assert_eq!(migration.text, "jobs: {a: {id: a, timeoutMs: 5, retryPolicy: {}}}");
    assert_eq!(
        json!(migration.edits),
        json!([{"path": "jobs.a.timeout", "before": "timeout: 5", "after": "timeoutMs: 5"}])
    );
}

#[test]
fn what_cannot_be_proved_is_left_to_a_person() {
    let text = "jobs:
  - {name: a, timeout: 1, timeoutMs: 2, retryPolicy: {maxRetries: 11, backoffMultiplier: 0.5}}
  - {id: b, body: {source: 'ctx.crypto.hash(1)'}}
  - {id: &c c, name: *c}
  - {id: d, name: d}
";
    let migration = migrate("s.yaml", text, Version::V16);
    assert_eq!(migration.text, text.replace("id: d, ", ""));
    assert_eq!(
        migration.manual.iter().map(|work| work.path.as_str()).collect::<Vec<_>>(),
        [
            "jobs.0.retryPolicy.backoffMultiplier",
            "jobs.0.retryPolicy.maxRetries",
            "jobs.0.timeout",
            "jobs.1.body.source",
            "jobs.1.id",
            "jobs.2.id",
        ]
    );
}

#[cfg(unix)]
#[test]
fn writing_keeps_links_and_permissions() {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("real.yaml"), folder.path().join("link.yaml"));
    fs::write(&file, "jobs: {a: {timeout: 5}}").unwrap();
    symlink(&file, &link).unwrap();
    let migration = Source::read(&link).unwrap().migrate(Version::V17).unwrap();

    fs::set_permissions(&file, PermissionsExt::from_mode(0o440)).unwrap();
    assert!(migration.write(&link).unwrap_err().to_string().contains("read-only"));

    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    migration.write(&link).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "jobs: {a: {timeoutMs: 5}}");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink() && fs::read_dir(&folder).unwrap().count() == 2);
}

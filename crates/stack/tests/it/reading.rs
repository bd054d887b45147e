//! Stack files as people write and save them.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tidemill_stack::{MAX_FILE_BYTES, Report, Source, Version, read_stack, starter_stack};

const YAML: &str = r#"# Two jobs.
x-defaults: &defaults
  retryPolicy: {maxRetries: 2}
  timeoutMs: 1
jobs:
  - name: launch # soon
    <<: *defaults
    label: Café
    timeoutMs: 1e3
    schedule: {type: once, at: 2031-05-06T07:08:09.50Z}
    body:
      language: js
      source: |
        const a = 1;
        return a;

  - name: tidy
    label: no
    schedule: {type: cron, expression: '*/5 * * * *'}
    handler: tidy
functions: {tidy: {}}
---
"#;

const JSON: &str = r#"// Two jobs.
{
  "jobs": [
    {
      "name": "launch", /* soon */ "label": "Caf\u00e9", "timeoutMs": 1000.0, "retryPolicy": {"maxRetries": 2},
      "schedule": {"type": "once", "at": "2031-05-06T07:08:09.50Z"},
      "body": {"language": "js", "source": "const a = 1;\nreturn a;\n"},
    },
    {"name": "tidy", "label": "no", "schedule": {"type": "cron", "expression": "*/5 * * * *"}, "handler": "tidy"}
  ],
  "functions": {"tidy": {}}
}
"#;

const TOML: &str = r#"# Two jobs.
[[jobs]]
name = "launch" # soon
label = "Café"
timeoutMs = 1_000
retryPolicy.maxRetries = 2
schedule = { type = "once", at = 2031-05-06 07:08:09.50Z }

[jobs.body]
language = "js"
source = """
const a = 1;
return a;
"""

[functions.tidy]

[[jobs]]
name = "tidy"
label = "no"
schedule = { type = "cron", expression = "*/5 * * * *" }
handler = "tidy"
"#;

const SAMPLES: [(&str, &str); 3] = [("s.yaml", YAML), ("s.json", JSON), ("s.toml", TOML)];

fn as_windows_saves(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

fn refusal(file: &str, text: &str) -> Report {
    Source::new(file, text).stack().unwrap_err()
}

#[test]
fn every_format_gives_the_same_stack_however_it_is_saved() {
    let expected = Source::new("s.json", JSON).stack().unwrap();
    assert_eq!(json!(expected)["jobs"][0]["timeoutMs"], 1000);
    for (file, text) in SAMPLES {
        for text in [text, text.trim_end(), &as_windows_saves(text)] {
            assert_eq!(Source::new(file, text).stack(), Ok(expected.clone()), "{text}");
        }
    }
}

#[test]
fn every_job_case_as_json_and_as_yaml() {
    for line in include_str!("../../../spec/tests/cases/jobs.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        for file in ["job.json", "job.yaml"] {
            let job = Source::new(file, &format!("{:#}", case["input"])).job();
            assert_eq!(json!(job.ok()), case["normalized"], "{case}");
        }
    }
}

#[test]
fn faults_point_at_their_text_in_every_format() {
    for (file, text) in SAMPLES {
        let text =
            text.replace("maxRetries", "maxRetrys").replace("*/5", "*/0").replace("return a", "return a a");
        for text in [text.clone(), as_windows_saves(&text)] {
            let report = refusal(file, &text);
            let marked = |path: &str| -> String {
                let found = report.diagnostics().iter().find(|found| found.fault().path() == path).unwrap();
                text.lines().nth(found.line() - 1).unwrap().chars().skip(found.column() - 1).collect()
            };
            assert_eq!(report.diagnostics().len(), 3, "{report}");
            assert!(
                marked("jobs.0.retryPolicy.maxRetrys").trim_start_matches('"').starts_with("maxRetrys"),
                "{report}"
            );
            assert!(marked("jobs.1.schedule.expression")[1..].starts_with("*/0"), "{report}");
            assert!(marked("jobs.0.body.source").contains("a;"), "{report}");
        }
    }
}

#[test]
fn a_report_reads_like_a_compilers() {
    let report =
        refusal("a,b.yaml", "jobs:\n  - {name: tidy, timeout: 5, body: {language: js, source: x}}\n");
    let expected = "\
error: missing key `schedule`
 --> a,b.yaml:2:5
  |
2 |   - {name: tidy, timeout: 5, body: {language: js, source: x}}
  |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ jobs.0.schedule
  |
  = help: add it, as an object with a `type`
";
    assert!(
        report.to_string().starts_with(expected) && report.to_string().ends_with("a,b.yaml: 2 faults"),
        "{report}"
    );
    let annotation = report.github_annotations().nth(1).unwrap();
    assert!(
        annotation
            .starts_with("::error file=a%2Cb.yaml,line=2,col=18::jobs.0.timeout: `timeout` was removed; ")
    );
}

#[test]
fn a_report_repeats_no_secret() {
    for (text, says) in [
        ("connectors:\n  a:\n    auth:\n      type: api-key\n      key: 271828\n", "connectors.a.auth.key"),
        ("connectors:\n  a:\n    auth: Basic 271828\n", "found a string"),
        ("connectors:\n  a: {label: 7, authentication: {type: basic, pin: 271828}}\n", "connectors.a.label"),
        ("connectors:\n  a: {label: 7, url: 'https://me:271828@api.invalid'}\n", "connectors.a.label"),
        ("functions:\n  f:\n    command: [x]\n    env:\n      PIN: 271828\n", "found a number"),
        ("functions:\n  f:\n    command: login 271828\n", "expected an array"),
        ("API_KEY: 271828: x\n", "invalid YAML"),
    ] {
        let report = refusal("s.yaml", text);
        let shown = format!("{report} {}", json!(report.diagnostics()));
        assert!(report.to_string().contains(says) && !shown.contains("271828"), "{shown}");
    }
}

#[test]
fn a_long_line_is_cut_and_its_columns_stay_true() {
    let report = refusal("s.json", &format!(r#"{{"notes": "{}", "jobs": 1}}"#, "é".repeat(5000))).to_string();
    assert!(report.contains("s.json:1:5023\n") && report.len() < 1000, "{report}");
}

#[test]
fn bad_files_get_one_clear_fault() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(9));
    let bomb = format!("k0: &k0 x\n{}", (1..12).map(level).collect::<String>());
    let chain: String = (1..100).map(|n| format!("k{n}: &k{n} [*k{}]\n", n - 1)).collect();
    for (file, text, says) in [
        ("s.yaml", "# nothing\n", "is empty"),
        ("s.json", " ", "is empty"),
        ("s.toml", "", "is empty"),
        ("s.yaml", "- a", "expected an object, found an array"),
        ("s.json", "7", "expected an object, found 7"),
        ("s.yaml", "jobs: []\njobs: []", "duplicate key `jobs`"),
        ("s.json", r#"{"jobs": [], "jobs": []}"#, "duplicate key `jobs`"),
        ("s.toml", "jobs = []\njobs = []", "duplicate key"),
        ("s.json", r#"{"a": 1 "b": 2}"#, "invalid JSON"),
        ("s.json", r#"{"a": 1e999}"#, "out of range"),
        ("s.yaml", "a: .inf", "finite"),
        ("s.toml", "a = nan", "finite"),
        ("s.yaml", "a: 1\n---\nb: 2", "second YAML document"),
        ("s.yaml", "a: !env HOME", "tag `!env`"),
        ("s.yaml", "a: &a [*a]", "its own anchor"),
        ("s.yaml", "<<: 1", "only mappings"),
        ("s.yaml", "expression: */5 * * * * # often", "quote it: `\"*/5 * * * *\"`"),
        ("s.yaml", "a: {expression: * * * * *, b: 1}", "quote it: `\"* * * * *\"`"),
        ("s.yaml", "expression: @daily", "quote it: `\"@daily\"`"),
        ("s.yaml", &bomb, "limit of 64 MiB"),
        ("s.yaml", &format!("k0: &k0 x\n{chain}"), "limit of 64 levels"),
        ("s.yaml", &nested(100_000), "limit of 64 levels"),
        ("s.yaml", &"- ".repeat(100_000), "limit of 64 levels"),
        ("s.json", &nested(70), "limit of 64 levels"),
        ("s.json", &nested(100_000), "limit of 64 levels"),
        ("s.toml", &format!("a = {}", nested(100_000)), "limit of 64 levels"),
        ("s.toml", &format!("{}a = 1", "a.".repeat(100_000)), "limit of 64 levels"),
    ] {
        let report = refusal(file, text);
        assert!(
            report.diagnostics().len() == 1 && report.to_string().contains(says),
            "no {says:?} in {report}"
        );
        assert!(report.to_string().len() < 1000, "{report}");
    }
}

#[test]
fn files_that_cannot_be_text_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stack.yaml");
    let why = || read_stack(&path).unwrap_err().to_string();
    assert!(why().contains("cannot read the file"));
    std::fs::write(&path, b"label: caf\xe9").unwrap();
    assert!(why().contains("save it as UTF-8"));
    std::fs::File::create(&path).unwrap().set_len(MAX_FILE_BYTES as u64 * 100).unwrap();
    assert!(why().contains("limit of 32 MiB"));
}

#[test]
fn a_report_cannot_steer_the_terminal() {
    let report = refusal("\u{1b}[2J.json", "{\"jobs\": \"\\u001b[2J\" /* \u{1b}[2J \u{9b}2J */}");
    assert!(!report.to_string().contains(|c: char| c.is_control() && c != '\n'), "{report:?}");
}

#[test]
fn each_starter_is_valid_and_has_its_own_id() {
    let id = |project| {
        Source::new("s.yaml", &starter_stack(project)).stack().unwrap().manifest().unwrap().id().to_owned()
    };
    assert!(id("My \"Shop\"").starts_with("my-shop-") && id("日本").starts_with("stack-"));
    assert_ne!(id("shop"), id("shop"));
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_files_never_panic(
        (file, text) in select(&SAMPLES[..]),
        damage in prop::collection::vec((any::<Index>(), 0..6_usize, "[-\\[\\]{}:,.=#&*!|>?\"' \t\r\né夜\u{feff}]{0,3}"), 1..4),
    ) {
        let mut text: Vec<_> = text.replace("timeoutMs", "timeout").replace("label", "id").chars().collect();
        for (at, length, insert) in damage {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + length), insert.chars());
        }
        let source = Source::new(file, &text.into_iter().collect::<String>());
        if let Err(report) = source.stack() {
            prop_assert!(report.to_string().starts_with("error: "));
        }
        if let Ok(migration) = source.migrate(Version::V16) {
            prop_assert_eq!(Source::new(file, &migration.text).migrate(Version::V16).unwrap().edits, []);
        }
    }
}

#[test]
fn a_default_that_its_field_cannot_hold_is_a_fault() {
    let text = "objects:\n  item:\n    fields:\n      n: {type: number, defaultValue: many}\n";
    let report = Source::new("stack.yaml", text).stack().unwrap_err();
    let [only] = report.diagnostics() else { panic!("{report}") };
    assert_eq!((only.fault().path().as_str(), only.line()), ("objects.item.fields.n.defaultValue", 4));
}

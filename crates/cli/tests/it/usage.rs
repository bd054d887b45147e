//! What holds for every command.

use serde_json::Value;

use crate::support::{Process, Site};

#[test]
fn wrong_usage_exits_with_2() {
    Site::sqlite().run(&["completions", "cobol"]).failed(2, "cobol");
}

#[test]
fn completions_name_the_options() {
    assert!(Site::sqlite().ok(&["completions", "bash"]).contains("--no-migrate"));
}

#[test]
fn the_version_names_the_time_zone_rules() {
    let version = Site::sqlite().ok(&["--version"]);
    assert!(version.contains(&format!("tzdata {}", tidemill_spec::tzdata_version())), "{version}");
}

#[test]
fn a_password_is_never_printed() {
    let site = Site::sqlite();
    // A server of our own that hangs up on everybody.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));

    for url in [
        format!("postgres://ada:hunter2@{address}/app"),
        format!("postgres://ada@{address}/app?password=hunter2"),
        format!("postgres://ada:hunter2@{address}:no-port/app"),
        format!("mysql://ada:hunter2@{address}/app"),
    ] {
        let flag = format!("--database={url}");
        for args in [&["stats"][..], &["publish", "q", "1"], &["stats", "--help"], &[&url], &["stats", &flag]]
        {
            let finished = Process::start(site.command(args).env("TIDEMILL_DB", &url)).wait();
            assert_eq!(finished.status.success(), args.contains(&"--help"), "{finished:#?}");
            assert!(!format!("{finished:?}").contains("hunter2"), "{finished:#?}");
        }
    }
}

#[test]
fn the_log_can_be_json() {
    let site = Site::sqlite();
    site.publish(&["mail", "{}"]);
    let finished =
        site.run(&["work", "mail", "--log-format", "json", "--until-empty", "--", "echo", "hello"]);
    let lines: Vec<Value> = finished.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "hello" && line["stream"] == "stdout"), "{lines:#?}");
}

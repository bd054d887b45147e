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

#[test]
fn a_url_in_place_of_a_file_keeps_its_password() {
    let url = "postgres://ada:hunter2@db.invalid/app";
    for command in [&["run"][..], &["validate"], &["next"], &["migrate", "meta"], &["package", "install"]] {
        let finished = Site::sqlite().run(&[command, &[url]].concat()).failed(2, "--db");
        assert!(!format!("{finished:?}").contains("hunter2"), "{finished:#?}");
    }
}

#[test]
fn a_misspelt_parameter_or_log_level_is_refused() {
    let site = Site::sqlite();
    site.run(&["stats", "--db", "postgres://db.invalid/app?shema=jobs"]).failed(1, "`shema`");
    let with_level = |level| Process::start(site.command(&["publish", "q", "1"]).env("TIDEMILL_LOG", level));
    with_level("warning").wait().failed(1, "not a level");
    with_level("").wait().ok();
}

#[test]
fn a_pause_in_the_wrong_folder_says_that_its_database_is_new() {
    let site = Site::sqlite();
    assert!(site.run(&["queue", "pause", "mail"]).stderr.contains("a new and empty one"));
    assert_eq!(site.run(&["queue", "resume", "mail"]).stderr, "");
}

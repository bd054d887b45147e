//! What holds for every command.

use crate::support::Site;

#[test]
fn wrong_usage_exits_with_2() {
    Site::sqlite().run(&["completions", "cobol"]).failed(2, "cobol");
}

#[test]
fn completions_name_the_options() {
    assert!(Site::sqlite().ok(&["completions", "bash"]).contains("--no-migrate"));
}

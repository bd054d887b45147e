//! `serve` and `run --listen`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Process, Site, on_both_databases, wait_for, wait_until};

const ANY_PORT: [&str; 2] = ["--listen", "127.0.0.1:0"];

fn word_after(process: &mut Process, marker: &str) -> String {
    let rest = |text: String| Some(text.split_once(marker)?.1.split_once('\n')?.0.to_owned());
    process.wait_for_output(marker);
    wait_for("a whole line", || rest(process.stderr()))
}

/// The whole answer, head and body.
fn call(address: &str, token: &str, method_and_path: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("Authorization: Bearer {token}\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{method_and_path} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn serves_with_a_token_of_its_own(site: &Site) {
    let mut server = site.spawn(&["serve", ANY_PORT[0], ANY_PORT[1]]);
    let (address, token) = (word_after(&mut server, "at http://"), word_after(&mut server, "?token="));
    let publish = |token| call(&address, token, "POST /api/v1/queues/mail/messages", r#"{"data": 1}"#);

    assert!(publish("wrong").starts_with("HTTP/1.0 401"));
    assert!(publish(&token).starts_with("HTTP/1.0 200"));
    assert_eq!(site.count("mail", "pending"), 1);
    let pages =
        ["/", "/queues/mail", "/messages?text=1", "/messages/1", "/dead-letters", "/schedules", "/workers"];
    for path in pages.into_iter().chain(["/metrics", "/readyz"]) {
        let answer = call(&address, &token, &format!("GET {path}"), "");
        assert!(answer.starts_with("HTTP/1.0 200"), "{path}: {answer}");
    }
    assert!(call(&address, &token, "GET /nowhere", "").contains("<h1>404 Not Found</h1>"));
    site.run(&["serve", "--listen", &address]).failed(1, "cannot listen on");
    server.stop().ok();
}
on_both_databases!(serves_with_a_token_of_its_own);

#[test]
fn a_node_serves_its_own_workers_metrics_and_never_prints_a_given_token() {
    let site = Site::sqlite();
    let job = "{name: tick, schedule: {type: interval, intervalMs: 50}, body: {language: js, source: '1'}}";
    site.write("stack.yaml", format!("jobs: [{job}]"));
    let mut command = site.command(&["run", "stack.yaml", ANY_PORT[0], ANY_PORT[1]]);
    let mut node = Process::start(command.env("TIDEMILL_TOKEN", "s3cret").env("TIDEMILL_READ_TOKEN", "look"));
    let address = word_after(&mut node, "at http://");

    wait_until("an attempt is measured", || {
        call(&address, "look", "GET /metrics", "").contains("tidemill_attempt_duration_seconds_bucket{")
    });
    assert!(call(&address, "look", "POST /api/v1/jobs/tick/pause", "").starts_with("HTTP/1.0 403"));
    assert!(call(&address, "s3cret", "POST /api/v1/jobs/tick/pause", "").contains(r#""paused":true"#));
    assert!(!node.stderr().contains("s3cret"));
    node.stop().ok();
}

#[test]
fn an_empty_token_is_refused() {
    let site = Site::sqlite();
    let mut command = site.command(&["serve", ANY_PORT[0], ANY_PORT[1]]);
    Process::start(command.env("TIDEMILL_TOKEN", "")).wait().failed(1, "TIDEMILL_TOKEN: the token is empty");
}

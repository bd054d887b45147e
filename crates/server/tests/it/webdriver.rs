//! Just enough of the WebDriver protocol to use headless Chromium as a person would.

use std::process::Stdio;

use reqwest::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::{answer, client, is_installed, succeed, wait_for};

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
];
const ELEMENT_KEY: &str = "element-6066-11e4-a52e-4f735466cecf";
pub(crate) const ENTER: char = '\u{e007}';

pub(crate) struct Browser {
    driver: Child,
    client: Client,
    url: String,
    _profile: TempDir,
}

impl Browser {
    /// `None` if Chromium's driver is not installed.
    pub(crate) async fn start() -> Option<Self> {
        if !is_installed("chromedriver") {
            return None;
        }
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut driver = command.spawn().unwrap();
        let mut output = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = loop {
            let line = output.next_line().await.unwrap().expect("chromedriver names its port");
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = output.next_line().await {} });

        let mut flags = Vec::from(FLAGS.map(String::from));
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium will not start as root inside its sandbox.
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted =
            json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let url = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { driver, client: client(), url, _profile: profile };
        let session = browser.command("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.url = format!("{}/{}", browser.url, session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        succeed(self.client.post(format!("{}{path}", self.url)).json(&body)).await["value"].take()
    }

    /// `None` while the element is missing, hidden, or has just been replaced by a refresh.
    async fn try_on(&self, xpath: &str, verb: &str, body: &Value) -> Option<()> {
        let find = self.client.post(format!("{}/element", self.url));
        let (_, found) = answer(find.json(&json!({ "using": "xpath", "value": xpath }))).await;
        let url = format!("{}/element/{}/{verb}", self.url, found["value"][ELEMENT_KEY].as_str()?);
        (answer(self.client.post(url).json(body)).await.0 == 200).then_some(())
    }

    pub(crate) async fn open(&self, url: &str) {
        self.command("/url", json!({ "url": url })).await;
    }

    pub(crate) async fn click(&self, xpath: &str) {
        wait_for(xpath, async || self.try_on(xpath, "click", &json!({})).await).await;
    }

    pub(crate) async fn type_into(&self, xpath: &str, text: &str) {
        wait_for(xpath, async || self.try_on(xpath, "value", &json!({ "text": text })).await).await;
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// Waits until the first element that matches the CSS `selector` shows `text`.
    pub(crate) async fn see(&self, selector: &str, text: &str) {
        let shows =
            format!("document.querySelector({})?.innerText.includes({})", json!(selector), json!(text));
        wait_for(&shows, async || (self.evaluate(&shows).await == true).then_some(())).await;
    }

    /// Script errors and breaches of the content security policy so far.
    pub(crate) async fn complaints(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({ "type": "browser" })).await;
        let serious = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        log.as_array().unwrap().iter().filter(serious).cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if let Some(group) = self.driver.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

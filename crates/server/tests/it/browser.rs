//! An operator's night, in headless Chromium.

use serde_json::json;
use tidemill_queue_core::{Json, Status};
use tidemill_scheduler::{RunContext, Scheduler};
use tidemill_worker::{Context, Worker};

use crate::support::{MARKUP, Site, TOKEN, yearly_job};
use crate::webdriver::{Browser, ENTER};

async fn press(browser: &Browser, label: &str) {
    browser.click(&format!("//main//button[normalize-space() = '{label}']")).await;
}

async fn answer_dialog(browser: &Browser, question: &str, label: &str) {
    browser.see("dialog[open]", question).await;
    browser.click(&format!("//dialog//button[. = '{label}']")).await;
}

async fn go_to(browser: &Browser, section: &str) {
    browser.click(&format!("//nav//a[span = '{section}']")).await;
    browser.see("h1", section).await;
}

#[tokio::test]
async fn an_operator_signs_in_mends_a_dead_letter_and_controls_a_job() {
    let Some(browser) = Browser::start().await else { return };
    let site = Site::start().await;

    browser.open(&format!("{}/workers", site.url)).await;
    browser.type_into("//input[@name = 'token']", &format!("{TOKEN}{ENTER}")).await;
    browser.see("h1", "Workers").await;

    replay_a_dead_letter_that_holds_markup(&browser, &site).await;
    trigger_and_pause_a_job(&browser, &site).await;
    purge_a_selection_after_second_thoughts(&browser, &site).await;
    limit_a_queue(&browser, &site).await;
    assert_eq!(json!(browser.complaints().await), json!([]));

    browser.click("//button[@aria-label = 'Sign out']").await;
    browser.see("h1", "Sign in").await;
}

async fn replay_a_dead_letter_that_holds_markup(browser: &Browser, site: &Site) {
    let payload = json!({ "html": MARKUP, "account": 9_007_199_254_740_993_u64 });
    let id = site.dead_letter("mail", payload, &format!("refused: {MARKUP}")).await;
    let worker = Worker::new(&site.queue, ());
    worker.subscribe("mail", async |_: Json, _: Context<()>| Ok(())).unwrap();

    go_to(browser, "Dead letters").await;
    browser.see("#groups", MARKUP).await;
    browser.click(&format!("//a[. = '#{id}']")).await;
    browser.see(".json", MARKUP).await;
    browser.see(".json", "9007199254740993").await;
    browser.see(".incidents", MARKUP).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length").await, 0);

    press(browser, "Replay").await;
    browser.see("h1", "completed").await;
    assert_eq!(site.record(id).await.status, Status::Completed);
}

async fn trigger_and_pause_a_job(browser: &Browser, site: &Site) {
    let scheduler = Scheduler::new(&site.queue);
    let handler = async |run: RunContext| {
        run.log("sent 3 reports");
        Ok(())
    };
    scheduler.schedule(yearly_job("report"), handler).await.unwrap();
    scheduler.start().await.unwrap();

    go_to(browser, "Schedules").await;
    browser.click("//main//a[. = 'report']").await;
    browser.see(".fires", "03:00:00 Europe/Berlin").await;
    press(browser, "Run now").await;
    answer_dialog(browser, "Run report now", "Run now").await;
    browser.see(".runs", "success").await;
    browser.see(".runs", "sent 3 reports").await;

    press(browser, "Pause").await;
    browser.see("h1", "paused").await;
    let job = scheduler.jobs().get("report").await.unwrap();
    assert_eq!((job.paused, job.run_count), (true, 1));
}

async fn purge_a_selection_after_second_thoughts(browser: &Browser, site: &Site) {
    let kept = site.dead_letter("sms", json!(1), "no signal").await;
    let purged = site.dead_letter("sms", json!(2), "no signal").await;

    go_to(browser, "Dead letters").await;
    press(browser, "Purge all").await;
    answer_dialog(browser, "Delete all dead letters in every queue?", "Go back").await;
    browser.click(&format!("//input[@value = '{purged}']")).await;
    press(browser, "Purge selected").await;
    answer_dialog(browser, "Delete the selected", "Purge selected").await;
    browser.see("#toast", "Deleted 1 message").await;

    let left = site.queue.list_failed(None, 10, 0).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|record| record.id)), [kept]);
}

async fn limit_a_queue(browser: &Browser, site: &Site) {
    go_to(browser, "Queues").await;
    browser.click("//main//a[. = 'sms']").await;
    browser.type_into("//input[@name = 'rate.limit']", "30").await;
    // What was typed outlasts a refresh of the page around it.
    site.queue.pause("sms").await.unwrap();
    browser.see("h1", "paused").await;
    press(browser, "Save limits").await;
    browser.see("#toast", "Saved the limits").await;

    let limits = site.queue.settings("sms").await.unwrap().limits;
    assert_eq!(json!(limits), json!({ "rate": { "limit": 30, "perMs": 1000 } }));
}

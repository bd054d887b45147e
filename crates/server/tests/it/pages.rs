//! The dashboard's pages, without a browser.

use std::collections::BTreeSet;

use axum::Router;
use reqwest::Method;
use serde_json::json;
use tidemill_queue_core::Message;
use tidemill_queue_memory::MemoryQueue;
use tidemill_scheduler::Jobs;
use tidemill_server::Server;

use crate::support::{MARKUP, PREFIX, Site, TOKEN, assert_holds, listener, tokens, yearly_job};

fn links(page: &str) -> impl Iterator<Item = String> {
    let values =
        page.split(" href=\"").chain(page.split(" src=\"")).filter(|it| !it.starts_with("<!doctype"));
    values.filter_map(|rest| Some(rest.split_once('"')?.0.replace("&#38;", "&").replace("&amp;", "&")))
}

#[tokio::test]
async fn every_link_stays_below_the_prefix_and_markup_stays_text() {
    let site = Site::start().await;
    let hostile = Message::new(MARKUP, MARKUP).group(MARKUP).idempotency_key(MARKUP).attempts(1);
    let parent = site.queue.publish(hostile).await.unwrap();
    let claimed = site.post("/claims", json!({ "queues": [MARKUP], "worker": MARKUP })).await;
    site.report(&claimed["messages"][0], "fail", json!({ "error": MARKUP })).await;
    site.queue.publish_to("next", &json!({ MARKUP: 1 })).after([parent]).await.unwrap();
    Jobs::new(&site.queue).define(MARKUP, &[yearly_job("report")], false).await.unwrap();

    let (mut seen, mut unvisited) = (BTreeSet::new(), vec![String::new()]);
    while let Some(path) = unvisited.pop() {
        let page = site.text(&path).await;
        assert!(!page.contains("<img src=x") && !page.contains("<script>"), "{path} holds markup");
        for link in links(&page).filter(|link| !link.starts_with(['#', '?'])) {
            let path = link.strip_prefix(PREFIX).unwrap_or_else(|| panic!("{path} links to {link}"));
            if seen.insert(path.to_owned()) && !path.starts_with("/api") && !path.starts_with("/assets") {
                unvisited.push(path.to_owned());
            }
        }
    }
    for expected in
        ["/messages/2", "/queues/next", "/schedules/", "/dead-letters?queue=", "/assets/dashboard.js"]
    {
        assert!(seen.iter().any(|path| path.starts_with(expected)), "{expected} is not in {seen:?}");
    }
}

#[tokio::test]
async fn it_can_be_mounted_in_any_way() {
    let queue = MemoryQueue::new();
    queue.publish_to("q", &1).await.unwrap();
    let router = || Server::new(&queue, tokens()).router();
    for (app, home) in [
        (Router::new().fallback(async || "the application's own").merge(router()), "/"),
        (Router::new().nest("/jobs/", router()), "/jobs/"),
        (Router::new().nest_service("/jobs", router()), "/jobs"),
        (Router::new().nest("/{tenant}", Router::new().nest("/jobs", router())), "/acme/jobs"),
    ] {
        let (listener, origin) = listener().await;
        tokio::spawn(axum::serve(listener, app).into_future());
        let (site, prefix) = (Site::at(&queue, origin), home.trim_end_matches('/'));
        assert_holds(&site.text(home).await, &format!("href=\"{prefix}/queues/q\""));
        assert_holds(&site.text(&format!("{prefix}/messages/1")).await, &format!("href=\"{home}\""));
    }
}

#[tokio::test]
async fn empty_pages_say_what_to_do() {
    let site = Site::start().await;
    for (path, hint) in [
        ("", "tidemill publish"),
        ("/queues", "tidemill publish"),
        ("/messages", "tidemill publish"),
        ("/messages?text=x&queue=&status=", "Clear the search"),
        ("/dead-letters", "No dead letters"),
        ("/schedules", "tidemill init"),
        ("/workers", "tidemill work"),
    ] {
        assert_holds(&site.text(path).await, hint);
    }
}

#[tokio::test]
async fn the_overview_names_what_is_stuck() {
    let site = Site::start().await;
    site.dead_letter("mail", json!(1), "boom").await;
    for queue in ["held", "forgotten"] {
        site.publish(queue, json!({ "data": 1 })).await;
    }
    site.queue.pause("held").await.unwrap();

    let page = site.text("").await;
    assert_holds(&page, "<b>1 dead letter</b> in mail");
    assert_holds(&page, "<b>held</b> is paused, with 1 message waiting");
    assert_holds(&page, "<b>forgotten</b> has 1 message waiting and no live worker");
}

#[tokio::test]
async fn a_missing_message_gets_a_page_that_says_so() {
    let site = Site::start().await;
    let response = site.anonymous(Method::GET, "/messages/9").bearer_auth(TOKEN).send().await.unwrap();
    assert_eq!(response.status(), 404);
    assert_holds(&response.text().await.unwrap(), "no message has the id 9</p>");
}

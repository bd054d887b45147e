//! Publishing, and how bad requests are refused.

use reqwest::Method;
use serde_json::json;

use crate::support::{Site, assert_holds, refusal, succeed};

const TRACE: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";

#[tokio::test]
async fn a_payload_passes_through_exactly_as_written() {
    let site = Site::start().await;
    let data = r#"{"z": 123456789012345678901234567890, "a":[1.10, "\u0000"]}"#;
    let single = format!("\u{feff}{{\"priority\": 5, \"data\": {data}}}\r\n");
    succeed(site.api(Method::POST, "/queues/q/messages").body(single)).await;
    succeed(
        site.api(Method::POST, "/messages")
            .body(format!(r#"{{"messages":[{{"queue":"q","data":{data}}}]}}"#)),
    )
    .await;

    let claim = site.posting("/claims", json!({ "queues": ["q"], "worker": "w", "limit": 2 }));
    assert_eq!(claim.send().await.unwrap().text().await.unwrap().matches(data).count(), 2);
    assert_holds(&site.text("/api/v1/messages/1").await, data);
    assert_holds(&site.text("/messages/1").await, ">123456789012345678901234567890<");
}

#[tokio::test]
async fn options_stand_beside_the_data() {
    let site = Site::start().await;
    let body = json!({ "data": null, "delay": 60_000, "attempts": 7, "idempotencyKey": "k", "metadata": { "m": 1 } });
    let id = site.publish("a%2Fb%20c", body.clone()).await;

    let record = site.record(id).await;
    assert_eq!((&*record.queue, record.data.as_str(), record.max_attempts), ("a/b c", "null", 7));
    assert_eq!((record.scheduled_for - record.created_at).num_seconds(), 60);
    assert_eq!(site.post("/queues/a%2Fb%20c/messages", body).await, json!({ "id": id, "duplicate": true }));
}

#[tokio::test]
async fn a_batch_is_atomic_and_may_be_a_graph() {
    let site = Site::start().await;
    let bad =
        json!({ "messages": [{ "queue": "q", "data": 1 }, { "queue": "q", "data": 2, "attempts": 0 }] });
    assert_holds(&refusal(site.posting("/messages", bad)).await, "(message 1)");
    assert_eq!(site.get("/stats").await, json!([]));

    let graph =
        json!({ "messages": [{ "queue": "q", "data": 1 }, { "queue": "r", "data": 2, "after": [0] }] });
    let published = site.post("/messages", graph).await;
    let edges = json!([{ "parent": published[0]["id"], "child": published[1]["id"] }]);
    assert_eq!(site.get("/messages/1/graph").await["edges"], edges);
}

#[tokio::test]
async fn the_trace_context_of_the_request_reaches_the_worker() {
    let site = Site::start().await;
    for (header, expected) in [(TRACE, json!(TRACE)), ("not-a-trace", json!(null))] {
        succeed(site.posting("/queues/q/messages", json!({ "data": 1 })).header("traceparent", header)).await;
        assert_eq!(site.claim("q").await["traceparent"], expected);
    }
}

#[tokio::test]
async fn bad_bodies_get_a_reason_and_store_nothing() {
    let site = Site::start().await;
    let oversized = format!(r#"{{"data": "{}"}}"#, "x".repeat(1 << 20));
    let one_byte_too_many = " ".repeat((16 << 20) + 1);
    for (body, status, reason) in [
        ("", "400", "it is empty"),
        ("{}", "400", "missing field `data`"),
        (r#"{"data": 1, "backoff": [5]}"#, "400", "backoff: it must be an object"),
        (r#"{"data": 1"#, "400", "EOF while parsing"),
        (r#"{"data": 1} x"#, "400", "trailing characters"),
        ("[1]", "400", "must be a JSON object"),
        (r#"{"data": 1, "dealy": 5}"#, "400", "unknown field `dealy`"),
        (r#"{"data": 1, "priority": "high"}"#, "400", "priority: invalid type"),
        (r#"{"data": 1, "after": ["99"]}"#, "404", "no message has the id 99"),
        (&oversized, "413", "over the limit of 1048576"),
        (&one_byte_too_many, "413", "over the limit of 16777216 bytes"),
    ] {
        let refused = refusal(site.api(Method::POST, "/queues/q/messages").body(body.to_owned())).await;
        assert!(refused.starts_with(status) && refused.contains(reason), "{refused}");
    }
    assert_eq!(site.get("/stats").await, json!([]));
}

#[tokio::test]
async fn bad_paths_and_queries_get_a_reason() {
    let site = Site::start().await;
    site.publish("q", json!({ "data": 1 })).await;
    for (path, expected) in [
        ("/nowhere", "404 NOT_FOUND"),
        ("/claims", "405 METHOD_NOT_ALLOWED"),
        ("/messages/abc", "400 VALIDATION_ERROR: invalid message id"),
        ("/messages/5", "404 MESSAGE_NOT_FOUND"),
        ("/jobs/%FF", "400 VALIDATION_ERROR"),
        ("/messages?limit=0", "0 is not between 1 and 200"),
        ("/messages?staus=dlq", "unknown field `staus`"),
        ("/messages?text=%00", "400 VALIDATION_ERROR"),
    ] {
        assert_holds(&refusal(site.api(Method::GET, path)).await, expected);
    }
}

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use tidemill_records::{
    Providers, PullError,
    connector::{Client, Provider, Response, Secret},
};
use tidemill_spec::Connector;

use crate::{
    databases::on_each_database,
    rows,
    upstream::{SECRET, Upstream, copy, run},
};

#[tokio::test]
async fn what_can_be_known_without_a_call_is_refused_at_binding() {
    let source = |source: Value| json!({"connectorSource": source});
    let watermark = json!({"field": "name", "param": "since"});
    let mappings = [
        (json!({"name": "other"}), "mapping_not_found"),
        (source(Value::Null), "no_connector_source"),
        (source(json!({"connector": "other"})), "connector_not_registered"),
        (source(json!({"action": "list"})), "connector_action_unknown"),
        (json!({"mode": "upsert"}), "upsert_key_empty"),
        (json!({"mode": "update", "upsertKey": []}), "upsert_key_empty"),
        (
            json!({"fieldMapping": [{"source": "a", "target": "name", "transform": "javascript"}]}),
            "unsupported_transform",
        ),
        (source(json!({"watermark": {"field": "at", "param": "since"}})), "watermark_field_unmapped"),
        (
            json!({"fieldMapping": [{"source": "name", "target": "name", "transform": "map"}], "connectorSource": {"watermark": watermark}}),
            "watermark_field_unmapped",
        ),
        (source(json!({"watermark": watermark, "input": {"query": "a=1"}})), "input_query_not_object"),
        (source(json!({"input": {"url": "/items"}})), "input_schema_mismatch"),
        (source(json!({"input": {"headers": {"X-A": "1\r\nX-B: 2"}}})), "input_schema_mismatch"),
        (json!({"targetObject": "sys_job_queue"}), "mapping_target_refused"),
        (json!({"fieldMapping": copy(&["nope"])}), "mapping_target_refused"),
        (json!({"fieldMapping": copy(&["total"])}), "mapping_target_refused"),
        (json!({"fieldMapping": copy(&["owner"])}), "mapping_target_refused"),
        (json!({"mode": "upsert", "upsertKey": ["id"]}), "mapping_target_refused"),
    ];
    let connectors = [
        (json!({"enabled": false}), "connector_not_registered"),
        (json!({"provider": null, "providerConfig": null}), "connector_not_registered"),
        (json!({"provider": "soap"}), "connector_provider_unsupported"),
        (json!({"auth": {"type": "bearer", "credentialRef": "UNSET"}}), "connector_degraded"),
    ];
    let fields = json!({
        "name": {"type": "text"}, "total": {"type": "formula"}, "owner": {"type": "lookup", "reference": "person"},
    });
    on_each_database(async |db| {
        let (store, upstream) = (db.items(fields.clone()).await, Upstream::serving(json!([])).await);
        for (mapping, code) in &mappings {
            let error = upstream.bind(&store, mapping.clone(), json!({})).unwrap_err();
            assert!(error.to_string().starts_with(code), "{mapping}: {error}");
        }
        for (connector, code) in &connectors {
            let error = upstream.bind(&store, json!({}), connector.clone()).unwrap_err();
            assert_eq!(error.reason.code(), *code, "{error}");
        }
        assert!(upstream.requests().is_empty());
    })
    .await;
}

/// Answers with one record that says what it was given.
struct Echo(bool);

impl Provider for Echo {
    fn client(&self, _: &Connector, secret: Option<&Secret>) -> Result<Box<dyn Client>, String> {
        Ok(Box::new(Self(secret.map(Secret::expose) == Some(SECRET))))
    }
}

#[async_trait]
impl Client for Echo {
    fn check(&self, _: &str, _: &Map<String, Value>) -> Result<(), PullError> {
        Ok(())
    }

    async fn call(&self, action: &str, input: Map<String, Value>) -> Result<Response, PullError> {
        Ok(Response::new(200, &json!([{"name": format!("{action} {} {}", input["page"], self.0)}])))
    }
}

#[tokio::test]
async fn an_embedding_program_may_register_a_provider() {
    let providers = Providers::default().register("echo", Echo(false));
    on_each_database(async |db| {
        let store = db.items(json!({"name": {"type": "text"}})).await;
        let mapping = json!({"connectorSource": {"action": "list", "input": {"page": 3}}});
        let connector = json!({"provider": "echo", "auth": {"type": "bearer", "credentialRef": "TOKEN"}});
        let pull =
            Upstream::serving(json!([])).await.bind_with(&providers, &store, mapping, connector).unwrap();
        let records = store.records(None);
        run(&pull, &records).await.unwrap();
        assert_eq!(rows(&records.object("item").unwrap(), &["name"]).await, json!([["list 3 true"]]));
    })
    .await;
}

#[test]
fn a_secret_in_place_of_its_variable_is_not_repeated() {
    let connector = json!({
        "name": "api", "label": "", "type": "api", "provider": "rest",
        "providerConfig": {"baseUrl": "https://api.invalid"},
        "auth": {"type": "bearer", "credentialRef": "live_hunter2"},
    });
    let connector = Connector::from_value(&connector).unwrap();
    let error = Providers::default().credentials(|_| None).check(&connector).unwrap_err().to_string();
    assert!(error.contains("credentialRef") && !error.contains("hunter2"), "{error}");
}

use serde_json::{Value, json};
use tidemill_records::{Admission, Affected, Store};

use crate::{
    assert_fails,
    databases::{Db, on_each_database},
    rows,
};

/// `item` declares the tenant column, `plain` does not, `renamed` calls it `owner`, and `shared` opts out.
pub(crate) async fn open(db: &Db, posture: &str, organizations: &[&str]) -> Store {
    let fields = json!({
        "name": {"type": "text", "unique": true}, "n": {"type": "number"}, "organization_id": {"type": "text"},
        "parent": {"type": "lookup", "reference": "item"},
    });
    let objects = json!([
        {"name": "item", "fields": fields},
        {"name": "plain", "fields": {}},
        {"name": "renamed", "fields": {}, "tenancy": {"tenantField": "owner"}},
        {"name": "shared", "fields": {}, "tenancy": {"enabled": false}},
    ]);
    db.open(objects, json!({"posture": posture, "organizations": organizations})).await.unwrap()
}

async fn insert(store: &Store, organization: Option<&str>, object: &str) -> tidemill_records::Result<Value> {
    store.records(organization).object(object)?.insert(json!({})).await.map(Value::from)
}

#[tokio::test]
async fn a_declared_organization_confines_every_call_under_every_posture() {
    for posture in ["single", "group", "isolated"] {
        on_each_database(async |db| {
            let store = open(db, posture, &["acme", "zeta"]).await;
            let [acme, zeta] = ["acme", "zeta"].map(|id| store.records(Some(id)).object("item").unwrap());
            zeta.insert(json!({"id": "z", "name": "same", "n": 100})).await.unwrap();
            acme.insert(json!({"id": "a", "name": "same", "n": 1})).await.unwrap();
            assert_fails(acme.insert(json!({"name": "same"})).await, "already has this name");

            let widening = json!({"$or": [{"organization_id": "zeta"}, {"$not": {"id": null}}]});
            assert_eq!(acme.find(json!({"where": widening})).await.unwrap().len(), 1);
            assert_eq!(acme.find_one(json!({"where": {"id": "z"}})).await.unwrap(), None);
            assert_eq!(acme.count(Value::Null).await.unwrap(), 1);
            let sum = json!({"aggregations": [{"function": "sum", "field": "n", "alias": "sum"}]});
            assert_eq!(acme.aggregate(sum).await.unwrap()[0]["sum"], 1);

            let refusal = "must be this run's organization";
            assert_fails(acme.insert(json!({"organization_id": "zeta"})).await, refusal);
            for owner in [json!("zeta"), Value::Null] {
                assert_fails(
                    acme.update(json!({"id": "a", "organization_id": owner}), Value::Null).await,
                    refusal,
                );
            }
            assert_eq!(
                acme.update(json!({"id": "z", "n": 0}), Value::Null).await.unwrap(),
                Affected::One(None)
            );
            assert_eq!(acme.delete(json!({"where": {"id": "z"}})).await.unwrap(), Affected::One(None));
            assert_eq!(
                acme.update(json!({"n": 0}), json!({"multi": true})).await.unwrap(),
                Affected::Many(1)
            );

            let transaction = store.records(Some("acme")).begin().await.unwrap();
            let deleted = transaction.object("item").unwrap().delete(json!({"multi": true})).await.unwrap();
            transaction.commit().await.unwrap();
            assert_eq!(deleted, Affected::Many(1));
            assert_eq!(rows(&zeta, &["id", "n", "organization_id"]).await, json!([["z", 100, "zeta"]]));
        })
        .await;
    }
}

#[tokio::test]
async fn under_single_a_write_takes_the_only_organization() {
    on_each_database(async |db| {
        let store = open(db, "single", &[]).await;
        assert_eq!(insert(&store, None, "item").await.unwrap()["organization_id"], Value::Null);
        open(db, "single", &["acme"]).await;
        assert_eq!(insert(&store, None, "item").await.unwrap()["organization_id"], "acme");
        open(db, "single", &["zeta"]).await;
        assert_fails(insert(&store, None, "item").await, "several organizations");
        let items = store.records(None).object("item").unwrap();
        assert_fails(items.delete(json!({"multi": true})).await, "several organizations");
        assert_eq!(items.count(Value::Null).await.unwrap(), 2);
        assert_eq!(insert(&store, None, "plain").await.unwrap().get("organization_id"), None);
    })
    .await;
}

#[tokio::test]
async fn under_single_an_undeclared_tenant_column_counts() {
    on_each_database(async |db| {
        db.execute("CREATE TABLE plain (id text PRIMARY KEY, organization_id text)").await;
        let store = open(db, "single", &["acme"]).await;
        insert(&store, None, "plain").await.unwrap();
        assert_eq!(db.count("plain WHERE organization_id = 'acme'").await, 1);
    })
    .await;
}

#[tokio::test]
async fn otherwise_every_object_is_scoped_unless_it_opts_out() {
    for posture in ["group", "isolated"] {
        on_each_database(async |db| {
            let store = open(db, posture, &["acme"]).await;
            assert_eq!(insert(&store, Some("acme"), "plain").await.unwrap()["organization_id"], "acme");
            assert_eq!(insert(&store, Some("acme"), "renamed").await.unwrap()["owner"], "acme");
            assert_fails(insert(&store, None, "plain").await, "must declare its `organization`");
            let read = store.records(None).object("plain").unwrap().count(Value::Null).await;
            assert_eq!(read.ok(), (posture == "group").then_some(1));

            insert(&store, None, "shared").await.unwrap();
            let shared = store.records(Some("acme")).object("shared").unwrap();
            assert_eq!(shared.count(Value::Null).await.unwrap(), 1);
        })
        .await;
    }
}

#[tokio::test]
async fn the_posture_decides_which_jobs_are_scheduled() {
    on_each_database(async |db| {
        let admit = async |posture, organization| {
            open(db, posture, &["acme"]).await.admit("nightly", organization).await.unwrap()
        };
        assert_eq!(admit("single", None).await, Admission::Admitted);
        assert!(matches!(admit("group", None).await, Admission::Warned(why) if why.contains("nightly")));
        assert!(matches!(admit("isolated", None).await, Admission::Refused(why) if why.contains("nightly")));
        assert_eq!(admit("isolated", Some("acme")).await, Admission::Admitted);
        assert!(
            matches!(admit("single", Some("acne")).await, Admission::Refused(why) if why.contains("acne"))
        );
    })
    .await;
}

#[tokio::test]
async fn seeding_adds_and_renames_organizations() {
    on_each_database(async |db| {
        db.open(json!([]), json!({"organizations": ["acme", "zeta"]})).await.unwrap();
        db.open(json!([]), json!({"organizations": [{"id": "acme", "name": "Acme Ltd"}]})).await.unwrap();
        assert_eq!(db.count("sys_organization WHERE name IN ('Acme Ltd', 'zeta')").await, 2);
    })
    .await;
}

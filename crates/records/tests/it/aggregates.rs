use serde_json::{Value, json};

use crate::{assert_fails, databases::on_each_database, filters::sample};

fn of(function: &str, field: &str) -> Value {
    json!({"function": function, "field": field, "alias": function})
}

#[tokio::test]
async fn count_counts_matching_records() {
    on_each_database(async |db| {
        let items = sample(db).await;
        assert_eq!(items.count(Value::Null).await.unwrap(), 5);
        assert_eq!(items.count(json!({"where": {"ok": true}})).await.unwrap(), 2);
        assert_fails(items.count(json!({"limit": 1})).await, "unknown field `limit`");
    })
    .await;
}

#[tokio::test]
async fn functions_agree_on_both_databases() {
    let all = ["count", "count_distinct", "sum", "avg", "min", "max"].map(|function| of(function, "n"));
    on_each_database(async |db| {
        let items = sample(db).await;
        let of_matching = async |filter: Value| {
            json!(items.aggregate(json!({"where": filter, "aggregations": all})).await.unwrap())
        };
        assert_eq!(
            of_matching(json!({"n": {"$lt": 1}})).await,
            json!([{"count": 2, "count_distinct": 2, "sum": 0.3, "avg": 0.15, "min": 0.1, "max": 0.2}])
        );
        assert_eq!(of_matching(json!({"n": {"$gt": 1}})).await[0]["avg"], 9.5);
        assert_eq!(of_matching(json!({"n": {"$lt": 10}})).await[0]["avg"], 9.3 / 3.0);
        assert_eq!(
            of_matching(json!({"n": null})).await,
            json!([{"count": 0, "count_distinct": 0, "sum": 0, "avg": null, "min": null, "max": null}])
        );

        let mixed = [of("max", "at"), of("min", "day"), of("count_distinct", "ok")];
        assert_eq!(
            json!(items.aggregate(json!({"aggregations": mixed})).await.unwrap()),
            json!([{"max": "2027-01-01T00:00:00.123456Z", "min": "2027-01-01", "count_distinct": 2}])
        );
    })
    .await;
}

#[tokio::test]
async fn groups_are_ordered_and_filtered_by_having() {
    let alias = "n\"; DROP TABLE item; --";
    let aggregations = json!([{"function": "count", "alias": alias}, of("max", "name")]);
    on_each_database(async |db| {
        let items = sample(db).await;
        let groups = async |having: Value| {
            let query = json!({"groupBy": ["ok"], "aggregations": aggregations, "having": having});
            json!(items.aggregate(query).await.unwrap())
        };
        let all = json!([
            {"ok": null, alias: 2, "max": ""},
            {"ok": false, alias: 1, "max": "apple 50%_"},
            {"ok": true, alias: 2, "max": "Éclair"},
        ]);
        assert_eq!(groups(json!({})).await, all);
        assert_eq!(groups(json!({alias: {"$gt": 1}, "ok": {"$ne": true}})).await, json!([all[0]]));
        assert_eq!(groups(json!({"max": {"$startsWith": "a"}})).await, json!([all[1]]));
    })
    .await;
}

#[tokio::test]
async fn bad_aggregates_name_their_fault() {
    let cases = [
        (json!({}), "missing field `aggregations`"),
        (json!({"aggregations": []}), "takes 1 to"),
        (json!({"aggregations": [of("median", "n")]}), "unknown variant `median`"),
        (json!({"aggregations": [of("sum", "name")]}), "need a number field"),
        (json!({"aggregations": [{"function": "sum", "alias": "x"}]}), "needs a field"),
        (json!({"aggregations": [of("sum", "n"), of("sum", "n")]}), "two results"),
        (json!({"aggregations": [of("sum", "n")], "groupBy": ["nope"]}), "no such field"),
        (json!({"aggregations": [of("sum", "n")], "having": {"n": 1}}), "sees only aliases"),
    ];
    on_each_database(async |db| {
        let items = sample(db).await;
        for (query, expected) in &cases {
            assert_fails(items.aggregate(query.clone()).await, expected);
        }
    })
    .await;
}

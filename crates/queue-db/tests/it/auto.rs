//! Choosing an adapter from configuration.

use tempfile::TempDir;
use tidemill_queue_db::{AdapterKind, Database, Error, QueueOptions, redact};

#[tokio::test]
async fn the_kind_and_the_url_choose_the_adapter() {
    let folder = TempDir::new().unwrap();
    let file = format!("sqlite:{}", folder.path().join("jobs.db").display());
    for (kind, url, expected) in [
        (AdapterKind::Auto, None, Some("memory")),
        (AdapterKind::Auto, Some("memory"), Some("memory")),
        (AdapterKind::Auto, Some(&*file), Some("sqlite")),
        (AdapterKind::Memory, Some(&*file), Some("memory")),
        (AdapterKind::Db, Some(&*file), Some("sqlite")),
        (AdapterKind::Db, Some("memory"), None),
        (AdapterKind::Db, None, None),
    ] {
        let chosen = Database::choose(kind, url).await.ok();
        assert_eq!(chosen.map(|database| database.adapter().name()), expected, "{kind:?} with {url:?}");
    }
}

#[tokio::test]
async fn each_database_migrates_and_takes_options() {
    let folder = TempDir::new().unwrap();
    for url in ["memory".to_owned(), format!("sqlite://{}", folder.path().join("a b.db").display())] {
        let options = QueueOptions { default_max_attempts: 9, ..QueueOptions::default() };
        let database = Database::connect(&url).await.unwrap().with_options(options).unwrap();
        database.migrate().await.unwrap();
        assert!(database.migration_status().await.unwrap().pending.is_empty());
        let id = database.publish_to("jobs", &1).await.unwrap().id;
        assert_eq!(database.get(id).await.unwrap().unwrap().max_attempts, 9);
    }
}

#[tokio::test]
async fn a_missing_file_is_not_created_by_those_who_only_look() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("jobs.db");
    for parameters in ["", "?mode=rwc"] {
        let url = format!("sqlite:{}{parameters}", file.display());
        let error = Database::connect_existing(&url).await.unwrap_err();
        assert!(error.to_string().contains("jobs.db: the file does not exist"), "{error}");
    }
    assert!(!file.exists());
}

#[tokio::test]
async fn a_bad_url_is_refused_without_showing_its_password() {
    for url in ["", "jobs.db", "mysql://app:hunter2@db/app", "postgres://app:hunter2@db:port/app"] {
        let error = Database::auto(Some(url)).await.unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn a_redacted_url_names_the_database_and_no_secret() {
    for url in ["memory", "sqlite:jobs.db", "postgres://app@db:5432/shop?schema=jobs"] {
        assert_eq!(redact(url), url);
    }
    assert_eq!(redact("postgres://app:hunter2@db/shop"), "postgres://app:***@db/shop");
    for url in [
        "postgres://db/shop?password=hunter2",
        "postgres://db/shop?listen_url=postgres://app:hunter2@direct/shop",
        "postgres://app:hunter2@db:port/shop",
        "postgres://app:12/hunter2@db/shop",
        "postgres://app:12?hunter2@db/shop",
        "postgres://app:12#hunter2@db/shop",
        "app:hunter2@db/shop",
        "host=db password=hunter2",
    ] {
        assert!(!redact(url).contains("hunter2"), "{}", redact(url));
    }
}

//! Databases that answer but refuse: each names the cause, and work goes on once it is gone.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tidemill_queue_db::{Database, Error, Message, MessageId};

use crate::site::{Address, Site, own_server, until};
use crate::worker::{Worker, plain, script};

/// A small file system in memory, which is unmounted when dropped.
struct Disk(TempDir);

impl Disk {
    fn new() -> Option<Self> {
        let disk = Self(TempDir::new().unwrap());
        if !disk.mount(&["-t", "tmpfs", "-o", "size=16m", "tmpfs"]) {
            eprintln!("skipped: this user may not mount a file system");
            return None;
        }
        Some(disk)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn mount(&self, args: &[&str]) -> bool {
        Command::new("mount").args(args).arg(self.path()).output().is_ok_and(|output| output.status.success())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.path()).output();
    }
}

/// A worker with 20 messages that wait at its gate.
async fn busy_worker(site: &Site, address: &Address) -> (Worker, Vec<MessageId>) {
    let ids = site.add_many(20, script([("*", "wait, succeed")])).await;
    let worker = Worker::start(address, "a", "--concurrency 20");
    worker.has_started(&ids).await;
    (worker, ids)
}

async fn fill_and_free(disk: &Disk, site: &Site, cause: &str) {
    let (worker, mut ids) = busy_worker(site, &site.address).await;
    let ballast = disk.path().join("ballast");
    std::io::copy(&mut std::io::repeat(0), &mut File::create(&ballast).unwrap()).unwrap_err();
    // Files have some room left inside them.
    let refusal = loop {
        match site.publish(plain("q")).await {
            Ok(published) => ids.push(published.id),
            Err(error) => break error,
        }
    };
    assert!(matches!(refusal, Error::Database(_)) && refusal.to_string().contains(cause), "{refusal}");
    worker.open_gate();
    worker.prints("could not ").await;

    fs::remove_file(ballast).unwrap();
    ids.push(site.add(plain("q")).await);
    site.all_complete_undisturbed(&ids).await;
    assert_eq!((worker.starts(), site.stats_of("q").await.completed), (ids.len(), ids.len() as u64));
}

#[tokio::test]
async fn a_full_disk_under_sqlite_is_named_and_loses_nothing() {
    let Some(disk) = Disk::new() else { return };
    let site = Address::new(format!("sqlite:{}/queue.db", disk.path().display())).migrated().await;
    fill_and_free(&disk, &site, "the disk is full").await;
}

#[tokio::test]
async fn a_full_disk_under_postgres_is_named_and_loses_nothing() {
    let Some(disk) = Disk::new() else { return };
    let Some(server) = own_server() else { return };
    let (tables, owner) = (disk.path().join("tables"), server.folder().metadata().unwrap());
    fs::create_dir(&tables).unwrap();
    chown(&tables, Some(owner.uid()), Some(owner.gid())).unwrap();
    let admin = Address::on_port(server.port()).migrated().await;
    admin.execute(&format!("create tablespace small location '{}'", tables.display())).await;
    admin.execute("alter role postgres set default_tablespace = small").await;
    let site = Address::on_port(server.port()).migrated().await;
    fill_and_free(&disk, &site, "No space left on device").await;
}

#[tokio::test]
async fn a_read_only_disk_is_named_and_the_same_handles_work_once_it_is_writable() {
    let Some(disk) = Disk::new() else { return };
    let original = Site::sqlite().migrated().await;
    let waiting = original.add(plain("q")).await;
    let file = disk.path().join("queue.db");
    original.execute(&format!("vacuum into '{}'", file.display())).await;
    assert!(disk.mount(&["-o", "remount,ro"]));

    let site = Address::new(format!("sqlite:{}", file.display())).migrated().await;
    let refusal = site.publish(plain("q")).await.unwrap_err().to_string();
    assert!(refusal.contains("queue.db") && refusal.contains("read-only"), "{refusal}");
    let worker = Worker::start(&site.address, "a", "");
    worker.prints("read-only").await;
    assert!(disk.mount(&["-o", "remount,rw"]));
    let published = site.add(plain("q")).await;
    site.all_complete_undisturbed(&[waiting, published]).await;
}

#[tokio::test]
async fn damage_inside_a_sqlite_file_is_named_and_a_waiting_worker_goes_on_once_it_is_restored() {
    let original = Site::sqlite().migrated().await;
    let ids = original.add_many(50, plain("q")).await;
    let page_size = original.number("pragma page_size").await as usize;
    let address = Site::sqlite();
    let file = address.folder.path().join("queue.db");
    original.execute(&format!("vacuum into '{}'", file.display())).await;
    let copy = sqlx::SqlitePool::connect(&address.url).await.unwrap();
    let root = "select rootpage from sqlite_schema where name = 'tidemill_messages'";
    let root: u32 = sqlx::query_scalar(root).fetch_one(&copy).await.unwrap();
    copy.close().await;
    let offset = (root as usize - 1) * page_size;
    let sound = fs::read(&file).unwrap()[offset..][..page_size].to_vec();
    let overwrite = |page: &[u8]| {
        let file = File::options().write(true).open(&file).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, page, offset as u64).unwrap();
    };

    overwrite(&vec![0xAB; page_size]);
    let worker = Worker::start(&address, "a", "");
    worker.prints("queue.db: the file is damaged").await;
    overwrite(&sound);
    address.migrated().await.all_complete_undisturbed(&ids).await;
}

/// A role that may run the queue, and the queue's address under it.
async fn granted_role(site: &Site) -> (&str, Address) {
    let role = site.pg().schema();
    site.execute(&format!("create role {role} login")).await;
    site.pg().grant(role).await.unwrap();
    (role, Address::new(site.address.url.replace("postgres@", &format!("{role}@"))))
}

#[tokio::test]
async fn revoked_privileges_are_named_and_lose_nothing() {
    let Some(site) = Site::postgres().await else { return };
    let (role, address) = granted_role(&site).await;
    let (worker, ids) = busy_worker(&site, &address).await;
    site.execute(&format!("revoke insert on all tables in schema {role} from {role}")).await;
    let producer = Database::connect(&address.url).await.unwrap();
    let refusal = producer.publish(Message::new("q", &0)).await.unwrap_err().to_string();
    assert!(refusal.contains("permission denied") && refusal.contains("--grant"), "{refusal}");
    worker.open_gate();
    worker.prints("permission denied").await;

    site.pg().grant(role).await.unwrap();
    site.all_complete_undisturbed(&ids).await;
    site.all_complete_undisturbed(&[producer.publish(plain("q")).await.unwrap().id]).await;
    assert_eq!(worker.starts(), 21);
}

#[tokio::test]
async fn a_server_that_is_read_only_as_in_a_failover_counts_as_away() {
    let Some(site) = Site::postgres().await else { return };
    let (role, address) = granted_role(&site).await;
    let (worker, ids) = busy_worker(&site, &address).await;
    site.execute(&format!("alter role {role} set default_transaction_read_only = on")).await;
    site.execute(&format!(
        "select pg_terminate_backend(pid, 60000) from pg_stat_activity where usename = '{role}'"
    ))
    .await;
    let producer = Database::connect(&address.url).await.unwrap();
    let refusal = producer.publish(plain("q")).await.unwrap_err();
    assert!(
        matches!(refusal, Error::Unavailable(_)) && refusal.to_string().contains("read-only"),
        "{refusal}"
    );
    worker.open_gate();
    worker.prints("could not ").await;

    site.execute(&format!("alter role {role} reset default_transaction_read_only")).await;
    until("the producer has reconnected", async || producer.publish(plain("other")).await.is_ok()).await;
    site.all_complete_undisturbed(&ids).await;
}

//! A database that goes away, and comes back.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tidemill_chaos::Process;
use tidemill_queue_db::{Error, MessageId};

use crate::site::{Address, Site, own_server, soon};
use crate::worker::{Worker, plain, script};

const LEASE: std::time::Duration = std::time::Duration::from_secs(4);

/// Two workers with 25 waiting messages each, and two that are idle.
async fn busy_fleet(site: &Site) -> (Vec<Worker>, Vec<MessageId>) {
    let (mut workers, mut ids) = (Vec::new(), Vec::new());
    for (id, messages) in [("a", 25), ("b", 25), ("c", 0), ("d", 0)] {
        let own = site.add_many(messages, script([("*", "wait, succeed")])).await;
        let options = format!("--concurrency 25 --lease-ms {}", LEASE.as_millis());
        let worker = Worker::start(&site.address, id, &options);
        worker.prints("ready").await;
        worker.has_started(&own).await;
        workers.push(worker);
        ids.extend(own);
    }
    (workers, ids)
}

/// `b` is still running when the database returns, and must keep its messages as surely as `a` its outcomes.
async fn nothing_ran_twice(site: &Site, workers: &[Worker], ids: &[MessageId]) {
    site.all_complete_undisturbed(&ids[..25]).await;
    workers.iter().for_each(Worker::open_gate);
    site.all_complete_undisturbed(ids).await;
    assert_eq!(workers.iter().map(Worker::starts).collect::<Vec<_>>(), [25, 25, 0, 0]);
    site.all_complete_undisturbed(&[site.add(plain("q")).await]).await;
}

#[tokio::test]
async fn a_server_crash_that_outlasts_the_leases_loses_no_outcome_and_repeats_no_work() {
    let Some(server) = own_server() else { return };
    let site = Address::on_port(server.port()).migrated().await;
    let (workers, ids) = busy_fleet(&site).await;
    server.crash().unwrap();
    workers[0].open_gate();
    tokio::time::sleep(LEASE).await;
    assert!(matches!(site.publish(plain("q")).await, Err(Error::Unavailable(_))));
    server.resume().unwrap();
    nothing_ran_twice(&site, &workers, &ids).await;
}

#[tokio::test]
async fn a_write_lock_that_outlasts_the_leases_loses_no_outcome_and_repeats_no_work() {
    let site = Site::sqlite().migrated().await;
    let (workers, ids) = busy_fleet(&site).await;
    let lock = site.write_lock().await;
    workers[0].open_gate();
    let release = async {
        tokio::time::sleep(LEASE * 3 / 2).await;
        drop(lock);
    };
    let (published, ()) = soon("a publish outlasts the lock", async {
        tokio::join!(site.publish(plain("other")).into_future(), release)
    })
    .await;
    published.unwrap();
    nothing_ran_twice(&site, &workers, &ids).await;
}

/// By how many megabytes a producer grows that abandons 512 MB of publishes after `stall` has been called.
fn growth_of_a_producer(address: &Address, stall: impl FnOnce()) -> u64 {
    let mut command = Process::command(env!("CARGO_BIN_EXE_impatient-producer"));
    command.arg(&address.url).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut producer = Process::spawn(command).unwrap();
    let lines = BufReader::new(producer.child().stdout.take().unwrap()).lines();
    let mut peaks = lines.map(|line| line.unwrap().parse::<u64>().unwrap() / 1024);
    let before = peaks.next().unwrap();
    stall();
    drop(producer.child().stdin.take());
    peaks.next().unwrap() - before
}

#[tokio::test]
async fn abandoned_publishes_do_not_pile_up_while_the_database_stalls() {
    let site = Site::sqlite().migrated().await;
    let _lock = site.write_lock().await;
    let growth = growth_of_a_producer(&site.address, || ());
    assert!(growth < 100, "{growth} MB on SQLite");

    let Some(site) = Site::postgres().await else { return };
    let (proxy, address) = site.proxied();
    let growth = growth_of_a_producer(&address, || proxy.stall(true));
    assert!(growth < 100, "{growth} MB on PostgreSQL");
}

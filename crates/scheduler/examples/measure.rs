//! Measures the scheduler on a scratch database, which it migrates and fills:
//!
//! ```sh
//! cargo run --release -p tidemill-scheduler --example measure -- sqlite:/tmp/scratch.db
//! ```

use std::time::{Duration, Instant};

use chrono::{DateTime, SubsecRound, Utc};
use tidemill_queue_db::{Database, Message, Queue};
use tidemill_scheduler::{Job, JobSet, Jobs, RunContext, Schedule, Scheduler, StoredSchedule};
use tokio::sync::mpsc;
use tokio::time::sleep;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const IDLE_SCHEDULES: u32 = 50_000;
const IDLE_FOR: Duration = Duration::from_secs(20);
const DUE_TOGETHER: u32 = 10_000;
const LONE_FIRES: usize = 300;

#[tokio::main]
async fn main() -> Result {
    let url = std::env::args().nth(1).ok_or("give the URL of an empty database")?;
    let queue = Database::connect(&url).await?;
    queue.migrate().await?;
    let node = Scheduler::new(&queue);
    if !queue.stats().await?.is_empty() || !node.jobs().list_all(Some("")).await?.is_empty() {
        return Err("the database is in use; give an empty one".into());
    }

    let started = Instant::now();
    store(node.jobs(), "idle", IDLE_SCHEDULES, &daily_at(Utc::now() + Duration::from_secs(3600))?).await?;
    println!("{IDLE_SCHEDULES} schedules stored in {:.2?}", started.elapsed());
    node.start().await?;
    lone_schedule(&node).await?;
    idle().await?;
    burst(&queue, node.jobs()).await?;
    Ok(node.stop().await?)
}

fn daily_at(time: DateTime<Utc>) -> Result<Schedule> {
    Ok(Schedule::cron(&time.format("%-S %-M %-H * * *").to_string(), "UTC")?)
}

async fn store(jobs: &Jobs, queue: &str, count: u32, schedule: &Schedule) -> Result {
    let one = |number| {
        StoredSchedule::new(format!("{queue}:{number}"), schedule.clone(), Message::new(queue, &number))
    };
    Ok(jobs.schedule_all((0..count).map(one)).await?)
}

/// From the due time to the handler's first line. It needs the database on this machine, to share its clock.
async fn lone_schedule(node: &Scheduler) -> Result {
    let (sender, mut delays) = mpsc::unbounded_channel();
    let report = move |run: RunContext| {
        std::future::ready(
            sender.send((Utc::now() - run.scheduled_for()).as_seconds_f64() * 1e3).map_err(Into::into),
        )
    };
    let job = Job::builder("lone", Schedule::every(Duration::from_millis(100))?).build()?;
    node.install(JobSet::new("measure").job(job, report)).await?;
    let mut all = Vec::new();
    while all.len() < LONE_FIRES {
        all.extend(delays.recv().await);
    }
    node.jobs().pause("lone").await?;
    all.sort_by(f64::total_cmp);
    let (median, p99) = (all[LONE_FIRES / 2], all[LONE_FIRES * 99 / 100 - 1]);
    println!("a lone schedule starts {median:.1} ms after its due time, {p99:.1} ms at the 99th percentile");
    Ok(())
}

async fn idle() -> Result {
    let before = processor_time()?;
    sleep(IDLE_FOR).await;
    let share = (processor_time()? - before).as_secs_f64() / IDLE_FOR.as_secs_f64();
    println!("an idle node uses {:.2}% of a core", share * 100.0);
    Ok(())
}

/// Linux counts it in hundredths of a second, in the 12th and 13th fields after the process's name.
fn processor_time() -> Result<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<std::result::Result<_, _>>()?;
    Ok(Duration::from_millis(ticks * 10))
}

async fn burst(queue: &Queue, jobs: &Jobs) -> Result {
    let due = Utc::now().trunc_subsecs(0) + Duration::from_secs(10);
    store(jobs, "burst", DUE_TOGETHER, &daily_at(due)?).await?;
    sleep((due - Utc::now()).to_std()?).await;
    while queue.queue_size("burst").await? < DUE_TOGETHER.into() {
        sleep(Duration::from_millis(25)).await;
    }
    println!(
        "{DUE_TOGETHER} schedules due at once are published in {} ms",
        (Utc::now() - due).num_milliseconds()
    );
    Ok(())
}

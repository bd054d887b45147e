//! Measures another job queue on one workload and prints the figures as JSON, for `cargo xtask bench --peers`.

mod apalis_peer;
mod awa_peer;
mod graphile_peer;
mod pools;
mod river_peer;

use std::sync::Arc;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tidemill_workloads::{Contender, Figures, Run, finish, within_limit};

/// Measures another job queue on one workload.
#[derive(Parser)]
struct Args {
    peer: Peer,
    #[command(flatten)]
    run: Run,
}

#[derive(Clone, ValueEnum)]
enum Peer {
    #[value(name = "graphile_worker")]
    GraphileWorker,
    Riverqueue,
    Awa,
    ApalisPostgres,
    ApalisSqlite,
}

#[tokio::main]
async fn main() {
    let Args { peer, run } = Args::parse();
    finish(within_limit(&run, measure(peer, &run)).await)
}

async fn measure(peer: Peer, run: &Run) -> Result<Figures> {
    let contender: Arc<dyn Contender> = match peer {
        Peer::GraphileWorker => Arc::new(graphile_peer::Graphile::open(run).await?),
        Peer::Riverqueue => Arc::new(river_peer::River::open(run).await?),
        Peer::Awa => Arc::new(awa_peer::Awa::open(run).await?),
        Peer::ApalisPostgres | Peer::ApalisSqlite => Arc::new(apalis_peer::Apalis::open(run).await?),
    };
    run.measure(contender).await
}

/// Reports a worker that has ended, which none should.
fn report_end(result: Result<(), impl std::fmt::Display>) {
    finish(Err(match result {
        Ok(()) => anyhow::anyhow!("the worker ended"),
        Err(error) => anyhow::anyhow!("the worker failed: {error}"),
    }))
}

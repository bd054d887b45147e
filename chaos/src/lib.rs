//! Real parts that can be made to fail: child processes, a loopback proxy and a throwaway PostgreSQL.

mod process;
mod proxy;

pub use process::Process;
pub use proxy::Proxy;
pub use xtask::postgres::{Installation, Server};

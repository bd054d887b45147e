//! The database queues, tested on real files and servers.

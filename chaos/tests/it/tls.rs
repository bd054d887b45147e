//! TLS to a server whose certificate comes from an authority of our own.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;

use tidemill_queue_db::PgQueue;

use crate::site::{Address, own_server};
use crate::worker::{Worker, plain};

/// Writes `NAME.crt` and `NAME.key`.
fn make_certificate(folder: &Path, name: &str, options: &str) {
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.crt {options}"
    );
    let output =
        Command::new("openssl").args(request.split_whitespace()).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn a_certificate_is_accepted_only_from_the_given_root_and_for_the_right_host() {
    if Command::new("openssl").arg("version").output().is_err() {
        return eprintln!("skipped: openssl is not on PATH");
    }
    let Some(server) = own_server() else { return };
    let (data, port) = (server.folder().join("data"), server.port());
    let url = |host: &str, mode: &str, root: &str| {
        format!(
            "postgres://postgres@{host}:{port}/postgres?sslmode={mode}&sslrootcert={}/{root}.crt",
            data.display()
        )
    };
    let refusal = async |url: String| match PgQueue::connect(&url).await {
        Err(error) if !error.is_transient() => error.to_string(),
        other => panic!("{url} gave {other:?}"),
    };
    make_certificate(&data, "ours", "");
    make_certificate(&data, "theirs", "");
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    make_certificate(&data, "server", &format!("-CA ours.crt -CAkey ours.key {extensions}"));
    assert!(refusal(url("127.0.0.1", "verify-full", "ours")).await.contains("does not support TLS"));

    let owner = data.metadata().unwrap();
    chown(data.join("server.key"), Some(owner.uid()), Some(owner.gid())).unwrap();
    std::fs::write(data.join("postgresql.auto.conf"), "ssl = on\n").unwrap();
    std::fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust\n").unwrap();
    server.crash().unwrap();
    server.resume().unwrap();

    let site = Address::new(url("127.0.0.1", "verify-full", "ours")).migrated().await;
    let _worker = Worker::start(&site.address, "a", "--poll-ms 3600000");
    site.all_complete_undisturbed(&site.add_many(100, plain("q")).await).await;

    for (url, cause) in [
        (url("127.0.0.1", "verify-full", "theirs"), "certificate"),
        (url("127.0.0.1", "require", "theirs"), "certificate"),
        (url("localhost", "verify-full", "ours"), "certificate"),
        (url("127.0.0.1", "verify-full", "missing"), "missing.crt"),
        (url("127.0.0.1", "disable", "ours"), "no encryption"),
    ] {
        let error = refusal(url).await;
        assert!(error.contains(cause), "{error}");
    }
}

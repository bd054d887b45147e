//! Metrics and spans.

use std::io::Write;
use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use tidemill_worker::testing::{TestResult, TestWorker};
use tidemill_worker::*;

use crate::support::*;

#[tokio::test]
async fn attempts_are_counted_and_timed() -> TestResult {
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let rig = TestWorker::new(()).handler(Handler::untyped("measured", no_op));
    publish(&rig, "measured", 3).await;
    rig.drain().await?;
    let page = recorder.render();
    for line in [
        r#"tidemill_attempts_total{queue="measured",outcome="completed"} 3"#,
        r#"tidemill_attempt_duration_seconds_count{queue="measured"} 3"#,
        r#"tidemill_wait_seconds_count{queue="measured"}"#,
    ] {
        assert!(page.contains(line), "{line} is not in {page}");
    }
    Ok(())
}

struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_handler_logs_inside_a_span_with_the_publishers_trace() -> TestResult {
    const TRACEPARENT: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";
    let log = Arc::new(Mutex::new(Vec::new()));
    let sink = log.clone();
    // Global, because tracing caches its interest in a call site for all threads.
    let subscriber =
        tracing_subscriber::fmt().with_ansi(false).with_writer(move || Log(sink.clone())).finish();
    #[cfg(feature = "opentelemetry")]
    let subscriber =
        tracing_subscriber::layer::SubscriberExt::with(subscriber, tracing_opentelemetry::layer());
    tracing::subscriber::set_global_default(subscriber)?;
    let rig = TestWorker::new(()).handler(Handler::untyped("traced", async |_, _| {
        tracing::info!("inside the handler");
        #[cfg(feature = "opentelemetry")]
        assert_eq!(current_traceparent().unwrap()[..35], TRACEPARENT[..35]);
        Ok(())
    }));
    let record = rig.run(Message::new("traced", &0).traceparent(TRACEPARENT)).await?;
    assert_eq!(record.last_error, None);
    let log = String::from_utf8(log.lock().clone())?;
    let line = log.lines().find(|line| line.contains("inside the handler")).unwrap();
    assert!(line.contains(r#"attempt{queue="traced""#) && line.contains(TRACEPARENT), "{line}");
    Ok(())
}

//! Bar charts of recent activity, drawn as SVG in percentages so that they fit any width.

use std::time::Duration;

use serde::Deserialize;

use crate::app::App;
use crate::inspect::activity::{POINTS, Point, Window};
use crate::words;

/// The share of its slot that a bar fills.
const BAR_FILL: f64 = 0.72;
/// In percent, so that a lone failure beside a burst can still be seen.
const LOWEST_BAR: f64 = 2.5;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WindowQuery {
    window: Window,
}

pub(super) struct Charts {
    pub(super) window: Window,
    pub(super) all: [Chart; 3],
}

pub(super) struct Chart {
    pub(super) title: &'static str,
    pub(super) tone: &'static str,
    pub(super) current: String,
    pub(super) peak: String,
    pub(super) bars: Vec<Bar>,
}

/// All measures are percentages of the plot.
pub(super) struct Bar {
    pub(super) x: f64,
    pub(super) width: f64,
    pub(super) height: f64,
    pub(super) label: String,
}

impl Charts {
    pub(super) fn new(app: &App, WindowQuery { window }: WindowQuery, queue: Option<&str>) -> Self {
        let points = app.activity.lock().points(window, queue);
        let per_second = |rate| format!("{}/s", words::amount(rate));
        let wait =
            |ms: f64| if ms < 1.0 { "0s".into() } else { words::span(Duration::from_millis(ms as u64)) };
        let all = [
            Chart::new("Throughput", "good", &points, |it| it.completed_per_sec, per_second),
            Chart::new("Failures", "bad", &points, |it| it.failures_per_sec, per_second),
            Chart::new("Oldest wait", "warn", &points, |it| it.oldest_wait_ms, wait),
        ];
        Self { window, all }
    }
}

impl Chart {
    fn new(
        title: &'static str,
        tone: &'static str,
        points: &[Point],
        value_of: fn(&Point) -> Option<f64>,
        say: fn(f64) -> String,
    ) -> Self {
        let peak = points.iter().filter_map(value_of).fold(0.0, f64::max);
        let slot = 100.0 / POINTS as f64;
        let bar = |(index, point): (usize, &Point)| {
            let value = value_of(point)?;
            Some(Bar {
                x: (index as f64 + 1.0 - BAR_FILL) * slot,
                width: BAR_FILL * slot,
                height: if value > 0.0 { (value / peak * 100.0).max(LOWEST_BAR) } else { 0.0 },
                label: format!("{} at {}", say(value), point.at.format("%H:%M:%S UTC")),
            })
        };
        Self {
            title,
            tone,
            current: points.last().and_then(value_of).map_or_else(|| "–".to_owned(), say),
            peak: say(peak),
            bars: points.iter().enumerate().filter_map(bar).collect(),
        }
    }
}

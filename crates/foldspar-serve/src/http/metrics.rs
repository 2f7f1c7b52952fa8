//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use foldspar::{Device, memory};

use super::App;
use crate::stats::Histogram;
use crate::{Engine, lock};

/// The name, type and meaning of each metric. A histogram's samples add a suffix to the name.
const METRICS: &[(&str, &str, &str)] = &[
    ("foldspar_requests_total", "counter", "Inference requests that have ended, in any way."),
    ("foldspar_errors_total", "counter", "Inference requests that got no answer."),
    ("foldspar_queue_seconds", "histogram", "How long each answered request waited."),
    ("foldspar_compute_seconds", "histogram", "How long each batch ran."),
    ("foldspar_batch_size", "histogram", "The requests in each batch."),
    ("foldspar_queued_requests", "gauge", "The requests that wait."),
    ("foldspar_model_version", "gauge", "The version that takes new requests."),
    ("foldspar_failed_reloads_total", "counter", "Reloads that left the old version in place."),
    ("foldspar_http_responses_total", "counter", "Responses on all routes."),
    ("foldspar_memory_allocated_bytes", "gauge", "The memory in live tensors."),
    ("foldspar_memory_reserved_bytes", "gauge", "That and the allocator's cache."),
    ("process_resident_memory_bytes", "gauge", "The resident memory of the process."),
];

/// The lines of each metric, which the format wants together.
#[derive(Default)]
struct Samples(BTreeMap<&'static str, String>);

pub(super) async fn metrics(State(app): State<Arc<App>>) -> impl IntoResponse {
    let (mut samples, mut devices) = (Samples::default(), vec![Device::Cpu]);
    for (name, engine) in app.models.all().into_iter().filter_map(|(name, entry)| Some((name, entry.engine?)))
    {
        samples.add_model(&label("model", name), &engine);
        devices.extend(Some(engine.shared().options.device).filter(|device| !devices.contains(device)));
    }
    for (status, count) in lock(&app.statuses).iter() {
        samples.add("foldspar_http_responses_total", &label("code", status), count);
    }
    for device in devices {
        let (stats, device) = (memory::stats(device), label("device", device));
        samples.add("foldspar_memory_allocated_bytes", &device, stats.allocated);
        samples.add("foldspar_memory_reserved_bytes", &device, stats.reserved);
    }
    if let Some(bytes) = resident_bytes() {
        samples.add("process_resident_memory_bytes", "", bytes);
    }
    let family = |(name, kind, help): &(&str, &str, &str)| {
        let lines = samples.0.get(name).map_or("", String::as_str);
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
    };
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        METRICS.iter().map(family).collect::<String>(),
    )
}

impl Samples {
    fn add(&mut self, metric: &'static str, labels: &str, value: impl Display) {
        self.add_part(metric, "", labels, value);
    }

    fn add_part(&mut self, metric: &'static str, suffix: &str, labels: &str, value: impl Display) {
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        *self.0.entry(metric).or_default() += &format!("{metric}{suffix}{labels} {value}\n");
    }

    fn add_model(&mut self, model: &str, engine: &Engine) {
        let (stats, tally) = (engine.stats(), lock(&engine.shared().tally).clone());
        let errors = [
            ("invalid", stats.invalid),
            ("overloaded", stats.overloaded),
            ("timed_out", stats.timed_out),
            ("internal", stats.internal),
            ("withdrawn", stats.withdrawn),
        ];
        self.add(
            "foldspar_requests_total",
            model,
            stats.answered + errors.iter().map(|it| it.1).sum::<u64>(),
        );
        for (cause, count) in errors {
            self.add("foldspar_errors_total", &format!("{model},{}", label("cause", cause)), count);
        }
        self.add_histogram("foldspar_queue_seconds", model, &tally.queue_seconds);
        self.add_histogram("foldspar_compute_seconds", model, &tally.compute_seconds);
        self.add_histogram("foldspar_batch_size", model, &tally.batch_sizes);
        self.add("foldspar_queued_requests", model, stats.queued);
        self.add("foldspar_model_version", model, stats.version);
        self.add("foldspar_failed_reloads_total", model, stats.failed_reloads);
    }

    fn add_histogram(&mut self, metric: &'static str, model: &str, histogram: &Histogram) {
        let (bounds, mut total) = (histogram.bounds.iter().map(f64::to_string).chain(["+Inf".into()]), 0);
        for (bound, count) in bounds.zip(&histogram.counts) {
            total += count;
            self.add_part(metric, "_bucket", &format!("{model},{}", label("le", bound)), total);
        }
        self.add_part(metric, "_sum", model, histogram.sum);
        self.add_part(metric, "_count", model, total);
    }
}

fn label(name: &str, value: impl Display) -> String {
    let escaped = value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    // The format has no escape for the other control characters, at which some readers end a line.
    let is_unsafe = |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}');
    let spelled =
        |letter: char| if is_unsafe(letter) { format!(r"\\u{:04x}", letter as u32) } else { letter.into() };
    format!("{name}=\"{}\"", escaped.chars().map(spelled).collect::<String>())
}

/// Only Linux tells this way.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

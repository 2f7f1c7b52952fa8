//! Times each kernel that a piece of work runs.
//!
//! ```
//! use foldspar::prelude::*;
//!
//! let x = Tensor::ones([8, 8])?;
//! let (result, profile) = foldspar::profile::record(|| x.matmul(&x).relu());
//! result?;
//! assert_eq!(profile.events()[0].op, "matmul");
//! println!("{profile}");
//! # Ok::<(), foldspar::Error>(())
//! ```

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use foldspar_core::View;

use crate::{Device, Shape};

thread_local! {
    /// When the innermost recording began.
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
    static EVENTS: RefCell<Vec<Event>> = RefCell::default();
}

/// One run of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The operation that it belongs to.
    pub op: &'static str,
    /// The shape of each operand.
    pub shapes: Vec<Shape>,
    /// When it began, from the start of the recording.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Where its operands are.
    pub device: Device,
    /// Whether that device lacks it, so that it ran on the CPU, with copies both ways.
    pub is_fallback: bool,
}

/// The kernels that [`record`] saw. It prints as a table of the time per operation.
#[derive(Clone, Debug)]
pub struct Profile {
    events: Vec<Event>,
    elapsed: Duration,
}

/// Runs `work`, and times the kernels that it calls from this thread.
///
/// On a GPU each kernel is waited for, so the time between kernels is longer than it otherwise is.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, Profile) {
    struct Outer(Option<Instant>, Vec<Event>);

    impl Drop for Outer {
        fn drop(&mut self) {
            START.set(self.0);
            EVENTS.set(std::mem::take(&mut self.1));
        }
    }

    let start = Instant::now();
    let _outer = Outer(START.replace(Some(start)), EVENTS.take());
    (work(), Profile { events: EVENTS.take(), elapsed: start.elapsed() })
}

/// The time now, if this thread is being profiled.
#[inline(always)]
pub(crate) fn begin() -> Option<Instant> {
    START.get().map(|_| Instant::now())
}

/// A kernel on the CPU that has just ended.
#[cold]
pub(crate) fn event(began: Instant, op: &'static str, inputs: &[View<'_>]) -> Event {
    let (duration, start) = (began.elapsed(), began - START.get().unwrap_or(began));
    let shapes = inputs.iter().map(|input| input.shape().clone()).collect();
    Event { op, shapes, start, duration, device: Device::Cpu, is_fallback: false }
}

#[cold]
pub(crate) fn add(event: Event) {
    EVENTS.with_borrow_mut(|events| events.push(event));
}

impl Profile {
    /// The kernels, in the order that they ran.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The events as JSON in Chrome's trace format, which Perfetto opens.
    pub fn to_trace(&self) -> String {
        let event = |event: &Event| {
            let [start, duration] = [event.start, event.duration].map(|time| time.as_secs_f64() * 1e6);
            let args = serde_json::json!({
                "shapes": format!("{:?}", event.shapes),
                "device": event.device.to_string(),
                "fallback": event.is_fallback,
            });
            serde_json::json!({"name": event.op, "ph": "X", "ts": start, "dur": duration, "pid": 1, "tid": 1, "args": args})
        };
        serde_json::json!({"traceEvents": self.events.iter().map(event).collect::<Vec<_>>()}).to_string()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut totals = BTreeMap::<(&str, bool), (Duration, usize)>::new();
        for event in &self.events {
            let (time, calls) = totals.entry((event.op, event.is_fallback)).or_default();
            (*time, *calls) = (*time + event.duration, *calls + 1);
        }
        let mut rows: Vec<_> = totals.into_iter().collect();
        rows.sort_by_key(|&(_, (time, _))| std::cmp::Reverse(time));
        let between = self.elapsed.saturating_sub(self.events.iter().map(|event| event.duration).sum());
        write!(f, "        ms   share   calls  op")?;
        let gaps = (("(between kernels)", false), (between, 0));
        for ((op, is_fallback), (time, calls)) in rows.into_iter().chain([gaps]) {
            let note = if is_fallback { " (fell back to the CPU)" } else { "" };
            let (ms, share) = (time.as_secs_f64() * 1e3, 100.0 * time.div_duration_f64(self.elapsed));
            write!(f, "\n{ms:>10.3}  {share:>5.1}%  {calls:>6}  {op}{note}")?;
        }
        Ok(())
    }
}

//! `Foldspar.Server`: an engine that lives as long as a process, and requests that live as long as their callers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldspar::{Error, Result};
use foldspar_serve::{Answer, Engine, Failure, Options, Port, Request, Source, Ticket};
use rustler::types::atom::{error, ok};
use rustler::{Encoder, Env, LocalPid, Monitor, NifResult, OwnedEnv, Resource, ResourceArc, Term};

use crate::run::{Exception, bury, dirty, lock, quick};
use crate::terms::{self, atom, map};
use crate::{files, model, tensor};

/// The longest that `receive` can wait.
const MAX_MILLISECONDS: u64 = u32::MAX as u64;

/// It is emptied when the server's process ends, however many callers still have the term on their heaps.
struct Served(Mutex<Option<Engine>>);

#[rustler::resource_impl]
impl Resource for Served {
    fn destructor(self, _: Env<'_>) {
        bury(self);
    }

    fn down<'a>(&'a self, _: Env<'a>, _: LocalPid, _: Monitor) {
        bury(lock(&self.0).take());
    }
}

impl Served {
    fn engine(&self) -> Result<Engine> {
        lock(&self.0).clone().ok_or_else(|| Error::io("", "the server has stopped"))
    }
}

/// A request that waits. Whoever takes the ticket, the worker or the caller, decides whether a reply is sent.
struct Pending(Arc<Mutex<Option<Ticket>>>);

#[rustler::resource_impl]
impl Resource for Pending {
    /// A caller that is killed may let go of the term before its monitor fires.
    fn destructor(self, _: Env<'_>) {
        self.abandon();
    }

    fn down<'a>(&'a self, _: Env<'a>, _: LocalPid, _: Monitor) {
        self.abandon();
    }
}

impl Pending {
    fn abandon(&self) {
        if let Some(ticket) = lock(&self.0).take() {
            bury(ticket);
        }
    }
}

fn milliseconds(term: Term<'_>) -> Result<Duration> {
    let count =
        if terms::infinity() == term { u64::MAX } else { terms::read(term, "milliseconds, or :infinity")? };
    Ok(if count > MAX_MILLISECONDS { Duration::MAX } else { Duration::from_millis(count) })
}

/// The engine belongs to the process that calls this.
#[rustler::nif(schedule = "DirtyIo")]
fn start_engine<'a>(env: Env<'a>, path: Term<'a>, options: Term<'a>) -> NifResult<ResourceArc<Served>> {
    dirty(env, "load", || {
        let options = terms::options(options, Options::new(), |options, key, value| match key {
            "device" => Ok(options.device(terms::device(value)?)),
            "workers" => Ok(options.workers(terms::count(value)?)),
            "max_batch" => Ok(options.max_batch(terms::count(value)?)),
            "max_queue" => Ok(options.max_queue(terms::count(value)?)),
            "latency_budget" => Ok(options.latency_budget(milliseconds(value)?)),
            "timeout" => Ok(options.timeout(milliseconds(value)?)),
            _ => Err(terms::unknown_option()),
        })?;
        let engine = Engine::start(Source::file(files::path(path)?), options)?;
        let served = ResourceArc::new(Served(Mutex::new(Some(engine))));
        env.monitor(&served, &env.pid());
        Ok(served)
    })
}

#[rustler::nif(schedule = "DirtyIo")]
fn reload<'a>(env: Env<'a>, served: ResourceArc<Served>, path: Term<'a>) -> NifResult<u64> {
    dirty(env, "reload", || served.engine()?.reload(Source::file(files::path(path)?)))
}

#[rustler::nif(schedule = "DirtyIo")]
fn engine_signature<'a>(env: Env<'a>, served: ResourceArc<Served>) -> NifResult<Term<'a>> {
    dirty(env, "signature", || {
        let describe = |port: Port| model::port(env, &port.name, port.dtype, port.shape.into_iter());
        let ports = |ports: Vec<Port>| ports.into_iter().map(describe).collect::<Vec<_>>().encode(env);
        let engine = served.engine()?;
        Ok(map(env, &[("inputs", ports(engine.inputs())), ("outputs", ports(engine.outputs()))]))
    })
}

#[rustler::nif]
fn stats<'a>(env: Env<'a>, served: ResourceArc<Served>) -> NifResult<Term<'a>> {
    quick("stats", || {
        let stats = served.engine()?.stats();
        let figures = [
            ("version", stats.version),
            ("failed_reloads", stats.failed_reloads),
            ("max_batch", stats.max_batch as u64),
            ("queued", stats.queued as u64),
            ("running", stats.running as u64),
            ("answered", stats.answered),
            ("invalid", stats.invalid),
            ("overloaded", stats.overloaded),
            ("timed_out", stats.timed_out),
            ("internal", stats.internal),
            ("withdrawn", stats.withdrawn),
            ("batches", stats.batches),
            ("queue_us", microseconds(stats.queue_time)),
            ("compute_us", microseconds(stats.compute_time)),
            ("latency_p50_us", microseconds(stats.latency_p50)),
            ("latency_p99_us", microseconds(stats.latency_p99)),
        ];
        Ok(map(env, &figures.map(|(name, figure)| (name, figure.encode(env)))))
    })
}

fn microseconds(time: Duration) -> u64 {
    time.as_micros() as u64
}

/// Gives the outcome, or else `{:pending, request, timeout}`, and later sends `{tag, outcome}`.
#[rustler::nif]
fn submit<'a>(
    env: Env<'a>,
    served: ResourceArc<Served>,
    inputs: Term<'a>,
    timeout: Term<'a>,
    tag: Term<'a>,
) -> NifResult<Term<'a>> {
    quick("run", || {
        let (engine, request) = (served.engine()?, request(inputs, timeout)?);
        if let Some(outcome) = engine.run_if_quick(&request) {
            // Without this, a loop of such calls would keep its scheduler for hundreds of them.
            rustler::schedule::consume_timeslice(env, 5);
            return Ok(outcome_term(env, outcome));
        }
        let timeout = u64::try_from(engine.timeout_of(&request).as_millis());
        let timeout = timeout.map_or(terms::infinity().encode(env), |count| count.encode(env));
        Ok(match enqueue(env, &engine, request, tag) {
            Ok(pending) => (atom(env, "pending"), pending, timeout).encode(env),
            Err(failure) => outcome_term(env, Err(failure)),
        })
    })
}

fn request(inputs: Term<'_>, timeout: Term<'_>) -> Result<Request> {
    let request = match model::inputs(inputs)? {
        (tensors, Some(names)) => Request::named(names.into_iter().zip(tensors)),
        (tensors, None) => Request::new(tensors),
    };
    Ok(if rustler::types::atom::nil() == timeout { request } else { request.timeout(milliseconds(timeout)?) })
}

fn enqueue(
    env: Env<'_>,
    engine: &Engine,
    request: Request,
    tag: Term<'_>,
) -> Result<ResourceArc<Pending>, Failure> {
    let (pending, caller, mut letter) =
        (ResourceArc::new(Pending(Arc::default())), env.pid(), OwnedEnv::new());
    let (slot, tag) = (pending.0.clone(), letter.save(tag));
    let reply = move |outcome| {
        // Before the lock, which a normal scheduler may wait for.
        let message = letter.run(|env| letter.save((tag.load(env), outcome_term(env, outcome))));
        // The lock is held through the send, so that a caller who withdraws finds either the message or none to come.
        let mut slot = lock(&slot);
        let ticket = slot.take();
        if ticket.is_some() {
            let _ = letter.send_and_clear(&caller, |env| message.load(env));
        }
        drop(slot);
    };
    // A worker that is done before the ticket is stored waits for it.
    let mut slot = lock(&pending.0);
    *slot = Some(engine.submit(request, reply)?);
    drop(slot);
    env.monitor(&pending, &caller);
    Ok(pending)
}

/// Gives up on a request. No reply is sent after this returns.
///
/// It is not dirty, since a deadline must not wait for one of those schedulers.
#[rustler::nif]
fn withdraw(pending: ResourceArc<Pending>) -> Exception {
    pending.abandon();
    Failure::TimedOut.into()
}

/// `{:ok, outputs, {version, batch_size, queue_us, compute_us}}` or `{:error, exception}`.
fn outcome_term(env: Env<'_>, outcome: Result<Answer, Failure>) -> Term<'_> {
    match outcome {
        Ok(Answer { outputs, version, batch_size, queue_time, compute_time, .. }) => {
            let figures = (version, batch_size, microseconds(queue_time), microseconds(compute_time));
            (ok(), tensor::list_term(env, outputs), figures).encode(env)
        }
        Err(failure) => (error(), Exception::from(failure)).encode(env),
    }
}

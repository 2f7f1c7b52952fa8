//! The engine: a queue, its workers, and the calls that reach them.

use std::fmt;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use foldspar::bindings::occupy_core;
use foldspar::{Error, Result};

use crate::queue::{Claim, Job, Queue, Reply};
use crate::request::Outcome;
use crate::stats::Tally;
use crate::version::{Version, unpanicked};
use crate::{Answer, Failure, Options, Port, Request, STACK_BYTES, Source, Stats, batch, lock};

/// One served model. Many threads may call it at once, and a clone is the same engine.
///
/// When the last clone is dropped, the workers answer the requests that are left, and then end.
#[derive(Clone)]
pub struct Engine(Arc<Owner>);

/// Workers and tickets hold the shared part only, so that they do not keep the engine open.
struct Owner(Arc<Shared>);

pub(crate) struct Shared {
    pub options: Options,
    pub tally: Mutex<Tally>,
    queue: Mutex<Queue>,
    has_work: Condvar,
    /// Held through a reload, so that versions take over in the order of the calls.
    reloading: Mutex<()>,
}

impl Engine {
    /// Loads `source`, warms it up, and starts the workers.
    ///
    /// # Errors
    /// If an option is out of range, the file does not load, or the model fails on the inputs it was exported with.
    pub fn start(source: Source, options: Options) -> Result<Engine> {
        options.check()?;
        let workers = options.worker_count();
        let queue = Mutex::new(Queue::new(Version::load(source, 1, &options)?));
        let engine = Engine(Arc::new(Owner(Arc::new(Shared {
            options: options.workers(workers),
            tally: Mutex::default(),
            queue,
            has_work: Condvar::new(),
            reloading: Mutex::default(),
        }))));
        for _ in 0..workers {
            let shared = engine.shared().clone();
            let worker = thread::Builder::new().name("foldspar-serve".into()).stack_size(STACK_BYTES);
            let started = worker.spawn(move || shared.work());
            started.map_err(|error| Error::io("serve", format!("a worker cannot start: {error}")))?;
        }
        Ok(engine)
    }

    /// Loads and warms up `source` on this thread, and then sends new requests to it. Returns its version.
    ///
    /// # Errors
    /// Those of [`Engine::start`]. The present version stays.
    pub fn reload(&self, source: Source) -> Result<u64> {
        let shared = self.shared();
        let _turn = lock(&shared.reloading);
        let number = self.version().number + 1;
        let loaded = Version::load(source, number, &shared.options);
        let new = Arc::new(loaded.inspect_err(|_| lock(&shared.tally).failed_reloads += 1)?);
        let old = std::mem::replace(&mut lock(&shared.queue).current, new);
        // Freeing weights takes time, so it is done outside the lock.
        drop(old);
        Ok(number)
    }

    /// What the present version takes.
    pub fn inputs(&self) -> Vec<Port> {
        self.version().inputs.clone()
    }

    /// What the present version gives.
    pub fn outputs(&self) -> Vec<Port> {
        self.version().outputs.clone()
    }

    /// The figures since the start.
    pub fn stats(&self) -> Stats {
        let queue = lock(&self.shared().queue);
        let (version, queued, running) = (queue.current.clone(), queue.jobs.len(), queue.running);
        drop(queue);
        let tally = lock(&self.shared().tally).clone();
        tally.stats(&version, queued, running)
    }

    /// Waits for the answer to `request`, until its deadline.
    pub fn run(&self, request: Request) -> Result<Answer, Failure> {
        if let Some(outcome) = self.run_if_quick(&request) {
            return outcome;
        }
        let (timeout, (sender, receiver)) = (self.timeout_of(&request), sync_channel(1));
        let _ticket = self.submit(request, move |outcome| drop(sender.send(outcome)))?;
        receiver.recv_timeout(timeout).unwrap_or(Err(Failure::TimedOut))
    }

    /// Queues `request` and returns at once. A worker calls `reply` with the outcome, unless the ticket is dropped
    /// first. Other requests wait while `reply` runs, so it should only pass the outcome on, as to a channel.
    ///
    /// # Errors
    /// If the inputs do not fit [`Engine::inputs`], or the engine is overloaded. `reply` is not called then.
    pub fn submit(
        &self,
        request: Request,
        reply: impl FnOnce(Result<Answer, Failure>) + Send + 'static,
    ) -> Result<Ticket, Failure> {
        self.submit_to(self.version(), request, Box::new(reply))
    }

    pub(crate) fn submit_to(
        &self,
        version: Arc<Version>,
        request: Request,
        reply: Reply,
    ) -> Result<Ticket, Failure> {
        let shared = self.shared();
        let inputs = request.arrange(&version.inputs).map_err(|error| shared.counted(error.into()))?;
        let claim = Claim::new(self.timeout_of(&request));
        let job = Job { version, inputs, claim: claim.clone(), reply };
        let mut queue = lock(&shared.queue);
        if !queue.has_room(&shared.options) {
            drop(queue);
            return Err(shared.counted(Failure::Overloaded));
        }
        queue.jobs.push_back(job);
        drop(queue);
        shared.has_work.notify_one();
        Ok(Ticket { shared: shared.clone(), claim })
    }

    /// Answers on this thread, if the engine is idle and that will take less time than waking a worker.
    #[doc(hidden)]
    pub fn run_if_quick(&self, request: &Request) -> Option<Result<Answer, Failure>> {
        self.run_if_quick_on(&self.version(), request)
    }

    pub(crate) fn run_if_quick_on(&self, version: &Version, request: &Request) -> Option<Outcome> {
        let shared = self.shared();
        let may_be_quick = version.is_predictable && !self.timeout_of(request).is_zero();
        let inputs = may_be_quick.then(|| request.arrange(&version.inputs))?.ok()?;
        if !inputs.iter().all(|input| input.device().is_cpu()) || !lock(&version.pace).was_quick(&inputs) {
            return None;
        }
        Some(lock(&shared.queue)).filter(|queue| queue.is_idle())?.running += 1;
        let outcome = occupy_core(|| batch::timed(version, &inputs, 1, &shared.tally)).map(
            |(outputs, compute_time)| Answer {
                outputs,
                version: version.number,
                batch_size: 1,
                queue_time: Duration::ZERO,
                compute_time,
            },
        );
        shared.end_batch();
        lock(&shared.tally).count(&outcome);
        Some(outcome)
    }

    /// Refuses a request that [`Engine::submit`] would, before work goes into reading it.
    #[cfg(feature = "http")]
    pub(crate) fn check_room(&self) -> Result<(), Failure> {
        let shared = self.shared();
        let has_room = lock(&shared.queue).has_room(&shared.options);
        if has_room { Ok(()) } else { Err(shared.counted(Failure::Overloaded)) }
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    pub(crate) fn version(&self) -> Arc<Version> {
        lock(&self.shared().queue).current.clone()
    }

    /// How long the answer to `request` may take.
    #[doc(hidden)]
    pub fn timeout_of(&self, request: &Request) -> Duration {
        request.timeout.unwrap_or(self.shared().options.timeout)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Version { number, inputs, outputs, .. } = &*self.version();
        f.debug_struct("Engine")
            .field("version", number)
            .field("inputs", inputs)
            .field("outputs", outputs)
            .finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.0.queue).is_closed = true;
        self.0.has_work.notify_all();
    }
}

impl Shared {
    /// Counts a request that ends before it is queued.
    fn counted(&self, failure: Failure) -> Failure {
        lock(&self.tally).count_failure(&failure);
        failure
    }

    fn work(&self) {
        while let Some(jobs) = self.next_batch() {
            // Joining and parting rows count too, or they would call for threads that the other workers are using.
            let ended = occupy_core(|| batch::run(jobs, &self.tally));
            // Before the replies, so that a caller's next request finds the engine idle.
            self.end_batch();
            for (Job { claim, reply, inputs, .. }, outcome) in ended {
                drop(inputs);
                if claim.settle() {
                    lock(&self.tally).count(&outcome);
                    let _ = unpanicked(|| reply(outcome));
                }
            }
        }
        self.has_work.notify_all();
    }

    /// Waits for one. `None` when the engine is closed and no job is left.
    fn next_batch(&self) -> Option<Vec<Job>> {
        let mut queue = lock(&self.queue);
        loop {
            if let Some(jobs) = queue.take_batch(&self.options) {
                if !queue.jobs.is_empty() {
                    self.has_work.notify_one();
                }
                return Some(jobs);
            }
            if queue.is_closed && queue.jobs.is_empty() {
                return None;
            }
            queue = self.has_work.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn end_batch(&self) {
        let mut queue = lock(&self.queue);
        queue.running -= 1;
        if queue.jobs.front().is_some_and(|job| job.version.takes_turns) {
            self.has_work.notify_one();
        }
    }
}

/// The right to an answer. Dropping it withdraws the request: one that waits leaves the queue and frees its inputs,
/// and an exported model stops once no request in its batch is wanted.
#[must_use = "dropping a ticket withdraws its request"]
pub struct Ticket {
    shared: Arc<Shared>,
    claim: Arc<Claim>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.claim.settle() {
            return;
        }
        let mut queue = lock(&self.shared.queue);
        let place = queue.jobs.iter().position(|job| Arc::ptr_eq(&job.claim, &self.claim));
        let job = place.and_then(|place| queue.jobs.remove(place));
        drop(queue);
        drop(job);
        lock(&self.shared.tally).count_withdrawal(self.claim.is_overdue());
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}

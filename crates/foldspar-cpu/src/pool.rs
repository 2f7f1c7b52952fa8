//! The thread pool.
//!
//! The caller deals a job's tasks into one queue per thread, offers the job to the workers, and starts on the
//! first queue. A thread that empties its own queue takes from the others. An offer that no worker has accepted
//! by the time all tasks are taken is withdrawn, so the caller only ever waits for tasks that are running.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 1024;

/// How long a thread polls before it sleeps. Waking a sleeper takes tens of microseconds, so this should outlast
/// the serial stretches between the kernels of one model.
const PATIENCE: Duration = Duration::from_millis(1);

/// Zero until it is first read or set.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// How many calls of [`occupy_core`] are under way.
static OCCUPIED: AtomicUsize = AtomicUsize::new(0);

static POOL: Mutex<Pool> = Mutex::new(Pool { workers: Vec::new(), queues: Vec::new(), process: 0 });

/// How many threads a kernel may use, the caller's included.
#[inline]
pub fn num_threads() -> usize {
    match THREADS.load(Relaxed) {
        0 => {
            let default = default_threads();
            THREADS.compare_exchange(0, default, Relaxed, Relaxed).err().unwrap_or(default)
        }
        threads => threads,
    }
}

/// Sets [`num_threads`], to at most 1024. Zero restores the default: `FOLDSPAR_NUM_THREADS` if that is a positive
/// number, or else the parallelism available to the process.
pub fn set_num_threads(threads: usize) {
    THREADS.store(threads.min(MAX_THREADS), Relaxed);
}

/// Runs `work`, a long series of kernels, as one of [`num_threads`]. While several such calls overlap, kernels spread
/// only over the threads that are left, so that the pool does not fight the callers for their cores.
pub fn occupy_core<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            OCCUPIED.fetch_sub(1, Relaxed);
        }
    }

    OCCUPIED.fetch_add(1, Relaxed);
    let _leave = Leave;
    work()
}

#[cold]
fn default_threads() -> usize {
    let asked = std::env::var("FOLDSPAR_NUM_THREADS").ok().and_then(|text| text.trim().parse().ok());
    let threads = asked.or_else(|| thread::available_parallelism().ok());
    threads.map_or(1, usize::from).min(MAX_THREADS)
}

/// Calls `task` once for each number in `0..tasks`, in parallel, and returns when all calls have.
///
/// Neighbouring tasks tend to go to one thread, and to the same one each time. Tasks must not wait for each other:
/// while the pool serves another call, as when calls nest, they all run on the caller. If one panics, so does this.
pub(crate) fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let other_callers = OCCUPIED.load(Relaxed).saturating_sub(1);
    let threads = num_threads().saturating_sub(other_callers).min(tasks);
    if threads > 1
        && let Ok(mut pool) = POOL.try_lock()
    {
        let panic = pool.run(threads, tasks, task);
        drop(pool);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    } else {
        (0..tasks).for_each(task);
    }
}

/// Calls `body` on ranges that cover `0..len` once, in parallel if `len` is over `grain`. None is empty.
#[inline]
pub(crate) fn split(len: usize, grain: usize, body: impl Fn(Range<usize>) + Sync) {
    if len > grain && num_threads() > 1 {
        split_among_threads(len, grain, &body);
    } else if len > 0 {
        body(0..len);
    }
}

/// [`split`] for a body that can fail. It gives one of the errors.
#[inline]
pub(crate) fn try_split<E: Send>(
    len: usize,
    grain: usize,
    body: impl Fn(Range<usize>) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let failure = Mutex::new(None);
    split(len, grain, |range| {
        if let Err(error) = body(range) {
            *failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        }
    });
    failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
}

fn split_among_threads(len: usize, grain: usize, body: &(dyn Fn(Range<usize>) + Sync)) {
    // Several pieces for each thread, so that a late or slow one can be relieved.
    let threads = num_threads();
    let wanted = len.div_ceil(grain.max(1));
    let pieces = if wanted <= threads { wanted } else { (wanted / threads).min(4) * threads };
    let mut step = len.div_ceil(pieces);
    if step >= 1024 {
        // Long ranges are of elements, and should meet between cache lines.
        step = step.next_multiple_of(64);
    }
    run(len.div_ceil(step), &|piece| body(piece * step..len.min((piece + 1) * step)));
}

type Panic = Box<dyn Any + Send>;

/// The tasks dealt to one thread that nobody has taken yet.
#[derive(Default)]
#[repr(align(128))]
struct Queue {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    queues: &'a [Queue],
    panic: Mutex<Option<Panic>>,
}

impl Job<'_> {
    /// Empties every queue, starting with `own`. It never unwinds.
    fn work(&self, own: usize) {
        let (before, after) = self.queues.split_at(own);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for queue in after.iter().chain(before) {
                while queue.next.load(Relaxed) < queue.end {
                    let index = queue.next.fetch_add(1, Relaxed);
                    if index < queue.end {
                        (self.task)(index);
                    }
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

/// Where one worker is offered jobs.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    /// Null when the worker is idle, [`ACCEPTED`] while it works, and otherwise a [`Job`] on offer.
    offer: AtomicPtr<()>,
    asleep: AtomicBool,
}

const ACCEPTED: *mut () = ptr::without_provenance_mut(1);

impl Mailbox {
    fn serve(&self, own: usize) -> ! {
        loop {
            if !poll(|| !self.offer.load(Relaxed).is_null()) {
                // The caller stores `offer` and then loads `asleep`, so one of the two sees the other's store.
                self.asleep.store(true, SeqCst);
                if self.offer.load(SeqCst).is_null() {
                    thread::park();
                }
                self.asleep.store(false, Relaxed);
            }
            let accept = |offer: *mut ()| (!offer.is_null()).then_some(ACCEPTED);
            if let Ok(job) = self.offer.fetch_update(Acquire, Relaxed, accept) {
                // SAFETY: the caller keeps an accepted job alive until `offer` is null again.
                unsafe { (*job.cast::<Job<'_>>()).work(own) };
                self.offer.store(ptr::null_mut(), Release);
            }
        }
    }
}

/// Whether `ready` comes true within [`PATIENCE`].
fn poll(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        // With more threads than cores, the one that we wait for may need this core.
        thread::yield_now();
    }
}

struct Worker {
    mailbox: &'static Mailbox,
    thread: Thread,
}

struct Pool {
    workers: Vec<Worker>,
    /// One for each thread that was ever wanted, whether or not it could be started.
    queues: Vec<Queue>,
    /// The process that started the workers. A forked child has none of them.
    process: u32,
}

impl Pool {
    fn run(&mut self, threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> Option<Panic> {
        if self.queues.len() < threads {
            self.grow(threads);
        }
        let threads = threads.min(self.workers.len() + 1);
        let (share, extra) = (tasks / threads, tasks % threads);
        let start = |thread: usize| thread * share + thread.min(extra);
        for (thread, queue) in self.queues[..threads].iter_mut().enumerate() {
            *queue = Queue { next: start(thread).into(), end: start(thread + 1) };
        }

        let job = Job { task, queues: &self.queues[..threads], panic: Mutex::new(None) };
        let offer = ptr::from_ref(&job).cast_mut().cast::<()>();
        let workers = &self.workers[..threads - 1];
        for Worker { mailbox, thread } in workers {
            mailbox.offer.store(offer, SeqCst);
            if mailbox.asleep.load(SeqCst) && !self.was_forked() {
                thread.unpark();
            }
        }
        job.work(0);
        let mut any_absent = false;
        for Worker { mailbox, .. } in workers {
            if mailbox.offer.compare_exchange(offer, ptr::null_mut(), Relaxed, Relaxed).is_ok() {
                any_absent = true;
            }
            while !poll(|| mailbox.offer.load(Acquire).is_null()) {
                thread::sleep(PATIENCE / 20);
            }
        }

        let panic = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner);
        if any_absent && self.was_forked() {
            self.queues.clear();
        }
        panic
    }

    /// This is a system call, so it is asked only when a worker is asleep or absent.
    fn was_forked(&self) -> bool {
        self.process != std::process::id()
    }

    #[cold]
    fn grow(&mut self, threads: usize) {
        if self.was_forked() {
            std::mem::forget(std::mem::take(&mut self.workers));
            self.process = std::process::id();
        }
        self.queues.resize_with(threads, Queue::default);
        for own in self.workers.len() + 1..threads {
            let mailbox: &'static Mailbox = Box::leak(Box::default());
            let builder = thread::Builder::new().name(format!("foldspar-{own}"));
            // If the system refuses a thread, those that exist do its share.
            let Ok(handle) = builder.spawn(move || mailbox.serve(own)) else { break };
            self.workers.push(Worker { mailbox, thread: handle.thread().clone() });
        }
    }
}

#[cfg(test)]
mod tests;

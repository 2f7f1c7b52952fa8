//! Keeps foldspar's work, its failures and its clean-up from hurting the VM.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{ptr, thread};

use corosensei::stack::DefaultStack;
use foldspar::{Device, Error, ErrorKind, Result, bindings};
use foldspar_serve::Failure;
use rustler::sys::{ErlNifEnv, enif_is_current_process_alive};
use rustler::{Encoder, Env, NifResult, Term};

use crate::terms::{atom, structure};

/// A dirty scheduler has 320 KiB, which a deep graph or a GPU driver's compiler can overflow.
const STACK_BYTES: usize = 8 << 20;

static REAPER: OnceLock<Sender<Box<dyn Send>>> = OnceLock::new();

thread_local! {
    static STACK: RefCell<Option<DefaultStack>> = const { RefCell::new(None) };
    /// The environment of the dirty call that this thread is in.
    static CALLER: Cell<*mut ErlNifEnv> = const { Cell::new(ptr::null_mut()) };
    /// The device that the results of that call are on.
    static DEVICE: Cell<Device> = const { Cell::new(Device::Cpu) };
}

/// A `Foldspar.Error`.
pub struct Exception {
    kind: &'static str,
    message: String,
}

impl From<Error> for Exception {
    fn from(error: Error) -> Exception {
        let kind = match error.kind() {
            ErrorKind::Shape => "shape",
            ErrorKind::DType => "dtype",
            ErrorKind::Device => "device",
            ErrorKind::Index => "index",
            ErrorKind::Memory => "memory",
            ErrorKind::Gradient => "gradient",
            ErrorKind::Format => "format",
            ErrorKind::Io => "io",
            _ => "value",
        };
        Exception { kind, message: error.to_string() }
    }
}

impl From<Failure> for Exception {
    fn from(failure: Failure) -> Exception {
        let kind = match failure {
            Failure::Invalid(error) => return error.into(),
            Failure::Overloaded => "overloaded",
            Failure::TimedOut => "timeout",
            _ => "internal",
        };
        Exception { kind, message: failure.to_string() }
    }
}

impl Encoder for Exception {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        let (kind, message) = (atom(env, self.kind), self.message.encode(env));
        structure(
            env,
            "Elixir.Foldspar.Error",
            &[("__exception__", true.encode(env)), ("kind", kind), ("message", message)],
        )
    }
}

/// Runs the `work` of the function `name` on a normal scheduler, and raises its error or its panic.
pub fn quick<T>(name: &str, work: impl FnOnce() -> Result<T>) -> NifResult<T> {
    let exception = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => error.within(name).into(),
        Err(panic) => {
            let message = format!("{name}: a bug in foldspar: {}", bindings::panic_message(&*panic));
            Exception { kind: "internal", message }
        }
    };
    Err(rustler::Error::RaiseTerm(Box::new(exception)))
}

/// [`quick`] for a dirty scheduler. `work` has a large stack, and stops before its next kernel if the caller is killed.
pub fn dirty<T>(env: Env<'_>, name: &str, work: impl FnOnce() -> Result<T>) -> NifResult<T> {
    // SAFETY: this is only called within `work`, on the thread whose call `CALLER` belongs to.
    let is_killed = || unsafe { enif_is_current_process_alive(CALLER.get()) == 0 };
    CALLER.set(env.as_c_arg());
    DEVICE.set(Device::Cpu);
    // A GPU reports an index out of range to the thread that queued it, whose next call may be another process's.
    let work = || work().and_then(|result| foldspar::synchronize(DEVICE.get()).map(|()| result));
    quick(name, || {
        STACK.with_borrow_mut(|stack| {
            let stack = match stack {
                Some(stack) => stack,
                None => stack.insert(
                    DefaultStack::new(STACK_BYTES).map_err(|error| Error::memory("", error.to_string()))?,
                ),
            };
            corosensei::on_stack(stack, || bindings::interruptible(is_killed, work))
        })
    })
}

/// Makes the present dirty call wait for `device` before it returns.
pub fn wait_at_end(device: Device) {
    if !device.is_cpu() {
        DEVICE.set(device);
    }
}

pub fn start_reaper() -> bool {
    let (sender, receiver) = channel();
    let reap = move || receiver.into_iter().for_each(|it| drop(catch_unwind(AssertUnwindSafe(|| drop(it)))));
    // If the library is loaded again, the first reaper stays and this one ends.
    let _ = REAPER.set(sender);
    thread::Builder::new().name("foldspar-reaper".into()).stack_size(STACK_BYTES).spawn(reap).is_ok()
}

/// Drops `value` on another thread. The VM runs destructors on its normal schedulers, and giving back much memory
/// takes milliseconds.
pub fn bury(value: impl Send + 'static) {
    if let Some(reaper) = REAPER.get() {
        let _ = reaper.send(Box::new(value));
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Runs foldspar's work with the GIL released, and turns its failures into PyTorch's exceptions.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use foldspar::bindings::interruptible;
use foldspar::{Error, ErrorKind};
use pyo3::exceptions::{PyIndexError, PyOSError, PyRuntimeError};
use pyo3::prelude::*;

pyo3::import_exception!(foldspar._types, ArgumentError);
pyo3::import_exception!(foldspar._types, BoundsError);
pyo3::import_exception!(foldspar._types, DTypeError);
pyo3::import_exception!(foldspar._types, LinAlgError);
pyo3::import_exception!(foldspar._types, OutOfMemoryError);

/// How the names start of the operators in which PyTorch raises now an IndexError and now a RuntimeError, for
/// faults of one kind.
const MIXED_INDEX_ERRORS: &[&str] = &[
    "as_strided",
    "cat",
    "dsplit",
    "empty_permuted",
    "flip",
    "gather",
    "hsplit",
    "index",
    "linalg_",
    "narrow",
    "rot90",
    "scatter",
    "vsplit",
];
/// Those in which it takes a mask that does not fit, or an empty dimension, for an IndexError.
const MIXED_SHAPE_ERRORS: &[&str] =
    &["amax", "amin", "argm", "index", "kthvalue", "linalg_", "max", "median", "min", "mode"];
/// Those in which it raises now a ValueError and now a RuntimeError.
const MIXED_VALUE_ERRORS: &[&str] = &["adaptive_avg_pool", "cat"];
/// Those that refuse a matrix for its values.
const LINEAR_ALGEBRA: &[&str] = &["inverse", "linalg_", "matrix_power", "pinverse", "svd"];

/// How often a long run takes the GIL to look for signals. Under contention, that costs it 5 ms.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

thread_local! {
    /// An exception on its way out through Rust code, which knows only its own errors.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static LAST_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn exception(error: Error) -> PyErr {
    let (op, message) = (error.op().trim_start_matches("aten."), error.to_string());
    let is_among = |names: &[&str]| names.iter().any(|name| op.starts_with(name));
    match error.kind() {
        ErrorKind::Index if op != "index" && is_among(MIXED_INDEX_ERRORS) => BoundsError::new_err(message),
        ErrorKind::Index => PyIndexError::new_err(message),
        ErrorKind::Shape if is_among(MIXED_SHAPE_ERRORS) => BoundsError::new_err(message),
        ErrorKind::Shape | ErrorKind::Value if is_among(MIXED_VALUE_ERRORS) => {
            ArgumentError::new_err(message)
        }
        ErrorKind::Value if is_among(LINEAR_ALGEBRA) => LinAlgError::new_err(message),
        ErrorKind::DType => DTypeError::new_err(message),
        ErrorKind::Memory => OutOfMemoryError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Runs `work` with the GIL released.
#[inline]
pub fn compute<T: Send>(py: Python<'_>, work: impl FnOnce() -> foldspar::Result<T> + Send) -> PyResult<T> {
    compute_unless(false, py, work)
}

/// [`compute`], which keeps the GIL if the work `is_brief`. A release would add a sixth to such work, and more where
/// other threads want the GIL.
#[inline]
pub fn compute_unless<T: Send>(
    is_brief: bool,
    py: Python<'_>,
    work: impl FnOnce() -> foldspar::Result<T> + Send,
) -> PyResult<T> {
    caught(|| if is_brief { work() } else { py.detach(work) })?.map_err(exception)
}

/// What `work` gives, or a `RuntimeError` if it panics.
#[inline]
pub fn caught<T>(work: impl FnOnce() -> T) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        PyRuntimeError::new_err(format!("a bug in foldspar: {}", foldspar::bindings::panic_message(&*panic)))
    })
}

/// [`compute`] for work of many kernels. A signal handler's exception stops it before the next one.
pub fn compute_long<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> foldspar::Result<T> + Send,
) -> PyResult<T> {
    LAST_LOOK.set(Some(Instant::now()));
    let result = compute(py, || interruptible(is_interrupted, work));
    RAISED.take().map_or(result, Err)
}

/// Calls back into Python from within [`compute_long`], which then raises what `work` raises.
pub fn call_back<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> foldspar::Result<T> {
    // Python looks for signals itself, and a look from a kernel that it starts could hold a tensor's lock.
    interruptible(|| false, || Python::attach(work)).map_err(|raised| {
        RAISED.set(Some(raised));
        Error::value("Python", "an exception was raised")
    })
}

fn is_interrupted() -> bool {
    if RAISED.with_borrow(Option::is_some) {
        return true;
    }
    if LAST_LOOK.get().is_some_and(|look| look.elapsed() < SIGNAL_PERIOD) {
        return false;
    }
    let outcome = call_back(|py| py.check_signals());
    LAST_LOOK.set(Some(Instant::now()));
    outcome.is_err()
}

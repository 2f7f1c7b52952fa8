//! The calls to MPI. They use the `mpi` crate's raw bindings, since its safe ones drop error codes, and panic when a
//! request is given up.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use mpi::ffi;

use crate::threads::lock;
use crate::{DType, Error, Result};

/// Calls are made one at a time, and none after the process has begun to exit.
static IS_OVER: Mutex<bool> = Mutex::new(false);

/// Calls MPI. With `=> TYPE`, the last argument is one for it to write, which becomes the result.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: handles are alive, and pointers are to locals or are as the calling function demands.
        guarded(stringify!($function), || unsafe { ffi::$function($($argument),*) })
    };
    ($function:ident($($argument:expr),*) => $type:ty) => {{
        let mut result = MaybeUninit::<$type>::uninit();
        // SAFETY: a call that succeeds has written it.
        call!($function($($argument,)* result.as_mut_ptr())).map(|()| unsafe { result.assume_init() })
    }};
}

fn guarded(function: &str, call: impl FnOnce() -> c_int) -> Result<()> {
    let is_over = lock(&IS_OVER);
    if *is_over || mpi::environment::is_finalized() {
        return Err(Error::io("", "MPI has been finalised"));
    }
    let code = call();
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut len) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: the buffer has the documented size.
    unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &raw mut len) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Err(Error::io("", format!("{function} failed: {text}")))
}

/// Initialises MPI. False if another library has.
pub(super) fn initialise() -> Result<bool> {
    let (is_new, wanted) = (!mpi::environment::is_initialized(), mpi::Threading::Serialized);
    let level = match is_new {
        true => {
            call!(MPI_Init_thread(std::ptr::null_mut(), std::ptr::null_mut(), ffi::RSMPI_THREAD_SERIALIZED) => c_int)?
        }
        false => call!(MPI_Query_thread() => c_int)?,
    };
    match mpi::Threading::from(level) {
        level if level >= wanted => Ok(is_new),
        level => Err(Error::io(
            "",
            format!("MPI's support of threads is {level:?}; it must be {wanted:?} or more"),
        )),
    }
}

/// Refuses all later calls, after finalising MPI if asked to.
pub(super) fn end(finalise: bool) {
    if finalise {
        let _ = call!(MPI_Finalize());
    }
    *lock(&IS_OVER) = true;
}

/// An operation that has started.
pub(super) struct Request(ffi::MPI_Request);

// SAFETY: MPI's handles belong to no thread.
unsafe impl Send for Request {}

impl Request {
    /// Whether it has ended. It also moves every other operation on.
    pub fn test(&mut self) -> Result<bool> {
        let mut is_done = 0;
        call!(MPI_Test(&raw mut self.0, &raw mut is_done, ffi::RSMPI_STATUS_IGNORE)).map(|()| is_done != 0)
    }
}

/// The type that MPI adds elements of `dtype` as, and its size, if it adds them as foldspar does.
pub(super) fn summand(dtype: DType) -> Option<(ffi::MPI_Datatype, usize)> {
    // SAFETY: they are constants.
    let handle = unsafe {
        // Open MPI's vector code saturates the narrower integers.
        match dtype.to_real() {
            DType::F32 => ffi::RSMPI_FLOAT,
            DType::F64 => ffi::RSMPI_DOUBLE,
            DType::I32 => ffi::RSMPI_INT32_T,
            DType::I64 => ffi::RSMPI_INT64_T,
            _ => return None,
        }
    };
    Some((handle, dtype.to_real().element_size()))
}

/// Bytes that an operation uses. There are fewer than 2^31.
#[derive(Clone, Copy)]
pub(super) struct Bytes(pub *mut c_void, pub c_int);

/// A communicator. None is ever freed, since a new one could then get its number and its unread messages.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Comm(ffi::MPI_Comm);

// SAFETY: MPI's handles belong to no thread.
unsafe impl Send for Comm {}

/// # Safety
/// The methods that start an operation need its bytes to stay valid, and otherwise unused if it writes them, until
/// the request has ended.
impl Comm {
    /// A copy of the world, for messages that no other library can meet. `wait` waits for the other ranks.
    pub fn of_world(wait: impl FnOnce(Request) -> Result<()>) -> Result<Comm> {
        // MPI may write it late, if the wait is given up.
        let copy = Box::leak(Box::new(MaybeUninit::<ffi::MPI_Comm>::uninit())).as_mut_ptr();
        wait(Request(call!(MPI_Comm_idup(ffi::RSMPI_COMM_WORLD, copy) => ffi::MPI_Request)?))?;
        // SAFETY: the request has ended.
        let copy = unsafe { copy.read() };
        call!(MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_RETURN)).map(|()| Comm(copy))
    }

    pub fn rank(self) -> Result<usize> {
        Ok(call!(MPI_Comm_rank(self.0) => c_int)? as usize)
    }

    pub fn size(self) -> Result<usize> {
        Ok(call!(MPI_Comm_size(self.0) => c_int)? as usize)
    }

    /// Takes a message with `tag` into `words`, which it fits, if one has come. It gives the sender.
    pub fn take(self, tag: c_int, words: &mut [u64]) -> Result<Option<usize>> {
        let (mut has_come, mut status) = (0, MaybeUninit::<ffi::MPI_Status>::uninit());
        call!(MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, self.0, &raw mut has_come, status.as_mut_ptr()))?;
        if has_come == 0 {
            return Ok(None);
        }
        // SAFETY: a probe that finds a message says who sent it.
        let source = unsafe { (*status.as_ptr()).MPI_SOURCE };
        let (to, len) = (words.as_mut_ptr().cast(), size_of_val(words) as c_int);
        call!(MPI_Recv(to, len, ffi::RSMPI_UINT8_T, source, tag, self.0, ffi::RSMPI_STATUS_IGNORE))?;
        Ok(Some(source as usize))
    }

    pub unsafe fn send(self, Bytes(from, len): Bytes, peer: usize, tag: c_int) -> Result<Request> {
        call!(MPI_Isend(from, len, ffi::RSMPI_UINT8_T, peer as c_int, tag, self.0) => ffi::MPI_Request)
            .map(Request)
    }

    pub unsafe fn receive(self, Bytes(to, len): Bytes, peer: usize, tag: c_int) -> Result<Request> {
        call!(MPI_Irecv(to, len, ffi::RSMPI_UINT8_T, peer as c_int, tag, self.0) => ffi::MPI_Request)
            .map(Request)
    }

    pub unsafe fn broadcast(self, Bytes(bytes, len): Bytes, root: usize) -> Result<Request> {
        call!(MPI_Ibcast(bytes, len, ffi::RSMPI_UINT8_T, root as c_int, self.0) => ffi::MPI_Request)
            .map(Request)
    }

    pub unsafe fn sum(
        self,
        from: Bytes,
        to: Bytes,
        (kind, size): (ffi::MPI_Datatype, usize),
    ) -> Result<Request> {
        let count = from.1 / size as c_int;
        call!(MPI_Iallreduce(from.0, to.0, count, kind, ffi::RSMPI_SUM, self.0) => ffi::MPI_Request)
            .map(Request)
    }

    pub fn barrier(self) -> Result<Request> {
        call!(MPI_Ibarrier(self.0) => ffi::MPI_Request).map(Request)
    }
}

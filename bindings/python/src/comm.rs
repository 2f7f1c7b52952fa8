//! What `foldspar.comm` needs.
//!
//! A group holds its lock while it frees other libraries' tensors, which takes the GIL. So everything here that can
//! take that lock, a drop included, releases the GIL first.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldspar::aten::Handle;
use foldspar::comm::{self, GroupOptions, ReduceOp};
use foldspar::{ErrorKind, no_grad};
use pyo3::exceptions::{PyConnectionError, PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::prelude::*;

use crate::run::{compute, compute_long, exception};
use crate::tensor::Tensor;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`, which may wait for other members, until it ends or a signal's handler raises.
fn waiting<T: Send>(py: Python<'_>, work: impl FnOnce() -> foldspar::Result<T> + Send) -> PyResult<T> {
    compute_long(py, || Ok(work()))?.map_err(|error| match error.kind() {
        ErrorKind::Io if error.message().starts_with("timed out") => {
            PyTimeoutError::new_err(error.to_string())
        }
        ErrorKind::Io => PyConnectionError::new_err(error.to_string()),
        _ => exception(error),
    })
}

fn duration(seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        return Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    Err(PyValueError::new_err(format!("timeout: got {seconds}; it must be 0 or more seconds")))
}

/// Shows through `handle` the `values` that a call has written to what it read there.
fn store(handle: &Handle, values: &foldspar::Tensor) -> foldspar::Result<()> {
    let was_in_place = handle.get()?.data_ptr() == values.data_ptr();
    if was_in_place { Ok(()) } else { no_grad(|| handle.set(values)) }
}

fn written(
    handle: &Handle,
    write: impl FnOnce(&mut foldspar::Tensor) -> foldspar::Result<()>,
) -> foldspar::Result<()> {
    let mut values = handle.get()?.detach();
    write(&mut values).and_then(|()| store(handle, &values))
}

#[pyclass(frozen, module = "foldspar._native")]
pub struct Member(Mutex<Option<comm::Group>>);

impl From<comm::Group> for Member {
    fn from(group: comm::Group) -> Member {
        Member(Mutex::new(Some(group)))
    }
}

impl Member {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        timeout: f64,
        work: impl FnOnce(&comm::Group) -> foldspar::Result<T> + Send,
    ) -> PyResult<T> {
        let timeout = duration(timeout)?;
        let group = lock(&self.0).as_ref().map(|group| group.with_timeout(timeout));
        let group = group.ok_or_else(|| PyValueError::new_err("the group is closed"))?;
        waiting(py, move || work(&group))
    }
}

#[pymethods]
impl Member {
    #[staticmethod]
    fn in_process(size: usize) -> PyResult<Vec<Member>> {
        Ok(comm::Group::in_process(size).map_err(exception)?.into_iter().map(Member::from).collect())
    }

    #[staticmethod]
    fn local(py: Python<'_>, name: &str, rank: usize, size: usize, timeout: f64) -> PyResult<Member> {
        let options = GroupOptions::new().timeout(duration(timeout)?);
        waiting(py, || comm::Group::local_with(name, rank, size, options)).map(Member::from)
    }

    #[cfg(feature = "mpi")]
    #[staticmethod]
    fn mpi(py: Python<'_>, timeout: f64) -> PyResult<Member> {
        let options = GroupOptions::new().timeout(duration(timeout)?);
        waiting(py, || comm::Group::mpi_with(options)).map(Member::from)
    }

    /// The rank and the size.
    fn place(&self, py: Python<'_>) -> PyResult<(usize, usize)> {
        self.call(py, 0.0, |group| Ok((group.rank(), group.size())))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let group = lock(&self.0).take();
        waiting(py, move || {
            drop(group);
            Ok(())
        })
    }

    fn send(&self, py: Python<'_>, x: &Tensor, dst: usize, tag: u32, timeout: f64) -> PyResult<()> {
        self.call(py, timeout, |group| group.send(&x.handle.get()?, dst, tag))
    }

    fn recv(&self, py: Python<'_>, src: usize, tag: u32, timeout: f64) -> PyResult<Tensor> {
        self.call(py, timeout, |group| group.recv(src, tag)).map(Tensor::from)
    }

    fn recv_into(&self, py: Python<'_>, out: &Tensor, src: usize, tag: u32, timeout: f64) -> PyResult<()> {
        self.call(py, timeout, |group| written(&out.handle, |target| group.recv_into(target, src, tag)))
    }

    fn isend(&self, py: Python<'_>, x: &Tensor, dst: usize, tag: u32) -> PyResult<Transfer> {
        self.call(py, 0.0, |group| Ok(Started::Send(group.isend(&x.handle.get()?, dst, tag)?).into()))
    }

    fn irecv(&self, py: Python<'_>, out: Option<&Tensor>, src: usize, tag: u32) -> PyResult<Transfer> {
        let out = out.map(|out| out.handle.clone());
        self.call(py, 0.0, |group| {
            let request = match &out {
                Some(out) => group.irecv_into(out.get()?.detach(), src, tag),
                None => group.irecv(src, tag),
            };
            Ok(Started::Receive(request?, out).into())
        })
    }

    fn barrier(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        self.call(py, timeout, comm::Group::barrier)
    }

    fn broadcast(&self, py: Python<'_>, x: &Tensor, src: usize, timeout: f64) -> PyResult<()> {
        self.call(py, timeout, |group| written(&x.handle, |target| group.broadcast(target, src)))
    }

    fn all_reduce(&self, py: Python<'_>, x: &Tensor, op: &str, timeout: f64) -> PyResult<()> {
        let op = match op {
            "sum" => ReduceOp::Sum,
            "avg" => ReduceOp::Avg,
            "product" => ReduceOp::Product,
            "min" => ReduceOp::Min,
            "max" => ReduceOp::Max,
            _ => {
                let rule = "it must be 'sum', 'avg', 'product', 'min' or 'max'";
                return Err(PyValueError::new_err(format!("all_reduce: got {op:?}; {rule}")));
            }
        };
        self.call(py, timeout, |group| written(&x.handle, |target| group.all_reduce(target, op)))
    }

    fn all_gather(&self, py: Python<'_>, x: &Tensor, timeout: f64) -> PyResult<Vec<Tensor>> {
        let parts = self.call(py, timeout, |group| group.all_gather(&x.handle.get()?))?;
        Ok(parts.into_iter().map(Tensor::from).collect())
    }
}

enum Started {
    Send(comm::Request<()>),
    Receive(comm::Request<foldspar::Tensor>, Option<Handle>),
}

#[pyclass(frozen, module = "foldspar._native")]
pub struct Transfer(Mutex<Option<Started>>);

impl From<Started> for Transfer {
    fn from(started: Started) -> Transfer {
        Transfer(Mutex::new(Some(started)))
    }
}

#[pymethods]
impl Transfer {
    fn is_completed(&self, py: Python<'_>) -> bool {
        py.detach(|| match &*lock(&self.0) {
            Some(Started::Send(request)) => request.is_completed(),
            Some(Started::Receive(request, _)) => request.is_completed(),
            None => false,
        })
    }

    /// The tensor that came, unless it was received into a given one.
    fn wait(&self, py: Python<'_>, timeout: f64) -> PyResult<Option<Tensor>> {
        let timeout = duration(timeout)?;
        let started = py.detach(|| lock(&self.0).take());
        let started =
            started.ok_or_else(|| PyRuntimeError::new_err("wait: the request has been waited for"))?;
        waiting(py, || match started {
            Started::Send(request) => request.wait_timeout(timeout).map(|()| None),
            Started::Receive(request, None) => {
                request.wait_timeout(timeout).map(|values| Some(values.into()))
            }
            Started::Receive(request, Some(out)) => {
                store(&out, &request.wait_timeout(timeout)?).map(|()| None)
            }
        })
    }
}

fn drop_detached<T: Send>(slot: &mut Mutex<Option<T>>) {
    if let Some(value) = slot.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
        Python::try_attach(move |py| py.detach(move || drop(value)));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        drop_detached(&mut self.0);
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        drop_detached(&mut self.0);
    }
}

#[pymethods]
impl Tensor {
    /// This tensor in memory that other processes can map, with no history. It is not copied if it is there.
    fn _shared(&self, py: Python<'_>) -> PyResult<Tensor> {
        compute(py, || {
            let mut values = self.handle.get()?.detach();
            values.share_memory_().map(|()| values.into())
        })
    }

    /// Whether this tensor is in memory that other processes can map.
    fn is_shared(&self) -> PyResult<bool> {
        Ok(self.now()?.is_shared())
    }
}

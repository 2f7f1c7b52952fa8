//! Sources of random numbers, for `foldspar.Generator`.

use std::sync::{Mutex, PoisonError};

use foldspar::bindings::{rng_position, set_rng_position};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

/// A seed and a position. One that has none of its own stands for those of the calling thread.
#[pyclass(frozen, subclass, module = "foldspar._native")]
#[derive(Default)]
pub struct Source(Mutex<Option<[u64; 2]>>);

impl Source {
    /// Runs `work`, which draws from this source.
    pub fn lend<T>(&self, py: Python<'_>, work: impl FnOnce() -> T) -> T {
        let mut own = self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        let Some(position) = *own else {
            drop(own);
            return work();
        };
        let outer = rng_position();
        set_rng_position(position);
        let result = work();
        *own = Some(rng_position());
        set_rng_position(outer);
        result
    }
}

#[pymethods]
impl Source {
    #[new]
    fn new() -> Source {
        Source::default()
    }

    /// Gives it a position of its own.
    fn _start(&self, py: Python<'_>, position: [u64; 2]) {
        *self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner) = Some(position);
    }

    fn _position(&self, py: Python<'_>) -> [u64; 2] {
        self.lend(py, rng_position)
    }

    fn _seek(&self, py: Python<'_>, position: [u64; 2]) {
        self.lend(py, || set_rng_position(position));
    }
}

//! CUDA memory, against the double. With `FOLDSPAR_TEST_CUDA=1`, against the machine's GPUs.

mod allocators;
mod copies;
mod lending;
mod streams;

use foldspar::prelude::*;
use foldspar::{ErrorKind, TensorOptions, cuda, memory};

use crate::double::DOUBLE;
use crate::support::{alone, assert_error};

pub const GPU: Device = Device::Cuda(0);
pub const MIB: usize = 1 << 20;

pub fn is_real() -> bool {
    std::env::var_os("FOLDSPAR_TEST_CUDA").is_some()
}

/// Runs `body` with CUDA devices, and then checks that all their memory can be given back.
pub fn with_devices(body: impl FnOnce() -> Result<()>) -> Result<()> {
    assert!(is_real() || foldspar_cuda::install(&*DOUBLE));
    assert!(cuda::is_available(), "FOLDSPAR_TEST_CUDA is set, but there is no GPU");
    body()?;
    for device in foldspar_cuda::opened().map(|gpu| gpu.device()) {
        foldspar::synchronize(device)?;
        memory::empty_cache(device);
        assert_eq!((memory::allocated(device), memory::reserved(device)), (0, 0), "{device}");
    }
    DOUBLE.assert_nothing_leaked();
    Ok(())
}

/// [`with_devices`] in a process of its own.
pub fn on_cuda(body: impl FnOnce() -> Result<()>) -> Result<()> {
    alone(|| with_devices(body))
}

/// [`on_cuda`] for a test that needs the double, even where there is a GPU.
fn on_double(body: impl FnOnce() -> Result<()>) -> Result<()> {
    alone(|| {
        assert!(!is_real() || foldspar_cuda::install(&*DOUBLE));
        with_devices(body)
    })
}

fn non_blocking(device: Device) -> TensorOptions {
    TensorOptions::new().device(device).non_blocking(true)
}

#[test]
fn a_device_that_is_not_there_has_no_memory_and_says_so() {
    let absent = cuda::device_count();
    assert_eq!(cuda::is_available(), absent > 0);
    assert_eq!(cuda::device_name(absent), None);
    for index in [absent, usize::MAX] {
        let figures = [cuda::memory_allocated, cuda::memory_reserved, cuda::max_memory_allocated];
        assert_eq!(figures.map(|figure| figure(index)), [0; 3]);
        let words = &format!("there is no device cuda:{index}");
        assert_error(Tensor::zeros_with([1], Device::Cuda(index)), ErrorKind::Device, &["zeros", words]);
        assert_error(
            Tensor::ones([1]).to(non_blocking(Device::Cuda(index))),
            ErrorKind::Device,
            &["to", words],
        );
        assert_error(cuda::Stream::new(index), ErrorKind::Device, &["Stream", words]);
    }
    assert_eq!(Tensor::ones([1]).unwrap().pin_memory().is_ok(), absent > 0);
}

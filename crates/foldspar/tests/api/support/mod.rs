//! Checks that many tests share.

mod fused;
pub mod golden;
mod gradients;
mod process;

use std::env;
use std::sync::Arc;

use foldspar::memory::{self, PlainAllocator};
use foldspar::prelude::*;
use foldspar::{Complex64, ErrorKind};
pub use fused::assert_fused;
pub use gradients::{assert_gradients, gradients};
pub use process::*;

/// `sample` cases by default, and ten times as many in the full suite.
pub fn case_count(sample: u64) -> u64 {
    if is_full() { sample * 10 } else { sample }
}

/// Whether long suites run whole.
pub fn is_full() -> bool {
    env::var_os("FOLDSPAR_TEST_FULL").is_some()
}

/// The CPU and the first GPU, which must exist.
pub fn test_devices() -> Vec<Device> {
    let gpu = || foldspar::find_device("gpu").expect("the tests need a GPU, such as Mesa's lavapipe");
    [Device::Cpu].into_iter().chain(cfg!(feature = "gpu").then(gpu)).collect()
}

/// The devices for case number `case` of a long suite. Each shader takes a software adapter a while to compile, so
/// outside the full suite the GPU has a seeded sample of the cases.
pub fn devices_for(case: u64) -> Vec<Device> {
    let mut devices = test_devices();
    devices.truncate(if is_full() || fastrand::Rng::with_seed(case).u8(..16) == 0 { 2 } else { 1 });
    devices
}

/// Each of [`case_count`] seeds with each of [its devices](devices_for).
pub fn seeds(sample: u64) -> impl Iterator<Item = (u64, Device)> {
    // The full suite has more seeds, and so needs no larger share of them on the GPU.
    let devices = move |seed| if seed < sample { devices_for(seed) } else { vec![Device::Cpu] };
    (0..case_count(sample)).flat_map(move |seed| devices(seed).into_iter().map(move |device| (seed, device)))
}

/// Runs `test` with the plain allocator, so that valgrind sees each block.
pub fn plainly(test: impl FnOnce() -> Result<()>) -> Result<()> {
    memory::with_allocator(Device::Cpu, Arc::new(PlainAllocator::new()), test)
}

/// Asserts equal shapes and types, and values within `torch.testing.assert_close`'s bounds for the type.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, what: &str) {
    let (relative, absolute) = match want.dtype().to_real() {
        DType::F16 => (1e-3, 1e-5),
        DType::BF16 => (1.6e-2, 1e-5),
        DType::F32 => (1.3e-6, 1e-5),
        DType::F64 => (1e-7, 1e-7),
        _ => {
            assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{what}");
            return assert_eq!(got.to_vec::<i64>(), want.to_vec::<i64>(), "{what}");
        }
    };
    assert_within(got, want, relative, absolute, what);
}

/// [`assert_close`] with other bounds. NaN equals NaN.
#[track_caller]
pub fn assert_within(got: &Tensor, want: &Tensor, relative: f64, absolute: f64, what: &str) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{what}");
    let [got_values, want_values] = [got, want].map(|tensor| tensor.to_vec::<Complex64>().unwrap());
    for (at, (a, b)) in got_values.into_iter().zip(want_values).enumerate() {
        let close = a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).norm() <= absolute + relative * b.norm();
        assert!(close, "{what}: element {at} is {a}, not {b}\n got: {got}\nwant: {want}");
    }
}

/// Asserts an error of `kind` whose text holds each of `words`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = result else { panic!("expected an error that says {words:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        words.iter().all(|word| error.to_string().contains(word)),
        "{:?} lacks one of {words:?}",
        error.to_string()
    );
}

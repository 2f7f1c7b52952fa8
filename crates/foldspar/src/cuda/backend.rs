//! The ops that a CUDA device has: copies and fills.

use std::slice;
use std::sync::OnceLock;

use foldspar_core::memory::{Arrival, Memory};
use foldspar_core::op::{Map, Op, Step};
use foldspar_core::{Element, View, with_element};
use foldspar_cuda::{Gpu, Stream, copy as queue};

use super::copy;
use crate::device::Accelerator;
use crate::{DType, Device, Error, Result, Scalar, Tensor};

struct Cuda(&'static Gpu);

/// The back end of device `index`, if there is one.
pub(crate) fn open(index: usize) -> Result<Option<&'static dyn Accelerator>> {
    static OPEN: [OnceLock<Cuda>; Device::MAX_OF_KIND] = [const { OnceLock::new() }; Device::MAX_OF_KIND];
    Ok(foldspar_cuda::open(index)?.map(|gpu| OPEN[index].get_or_init(|| Cuda(gpu)) as &dyn Accelerator))
}

/// What a map that computes nothing writes.
enum Source<'a> {
    Number(Scalar),
    Elements(View<'a>),
}

fn source<'a>(map: &Map, inputs: &[View<'a>], dtype: DType) -> Option<Source<'a>> {
    let &[result] = map.program.results() else { return None };
    let Step::Operand(slot) = map.program.steps()[usize::from(result)] else { return None };
    if (map.compute, map.output) != (dtype, dtype) {
        return None;
    }
    match map.scalars.binary_search_by_key(&slot, |&(slot, _)| slot) {
        Ok(at) => Some(Source::Number(map.scalars[at].1)),
        Err(numbers_before) => Some(inputs[usize::from(slot) - numbers_before])
            .filter(|input| input.dtype == dtype)
            .map(Source::Elements),
    }
}

/// # Safety
/// That of [`Accelerator::run`] for a map of `from` to `to`, which is not empty.
unsafe fn spread(stream: &Stream, from: View<'_>, to: View<'_>) -> Result<()> {
    let layout = from.layout.expand(to.shape()).expect("the inputs of a map broadcast to its output");
    let from = View { layout: &layout, ..from };
    if from.first() == to.first() && from.lies_like(to) {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { queue::within(stream, from, to) }.map(drop)
}

/// # Safety
/// As for [`spread`].
unsafe fn fill(stream: &Stream, value: Scalar, to: View<'_>) -> Result<()> {
    let element = with_element!(to.dtype, T => Tensor::from_slice([], &[T::from_scalar(value)]))?;
    // SAFETY: the tensor is on the CPU, and holds one element.
    let bytes = unsafe { slice::from_raw_parts(element.data_ptr(), element.element_size()) };
    // SAFETY: the caller's promise.
    unsafe {
        if to.layout.is_dense() && bytes.iter().all(|&byte| byte == bytes[0]) {
            return queue::fill(stream, to, bytes[0]).map(drop);
        }
        spread(stream, copy::moved(&element, to.device())?.raw(), to)
    }
}

/// Bytes on their way to pinned memory.
struct Download(Tensor, OnceLock<()>);

impl Arrival for Download {
    fn wait(&self, destination: &Memory) -> Result<()> {
        self.0.data.storage.memory().wait()?;
        // SAFETY: the two have one size, and nothing reads the destination before this has returned.
        self.1
            .get_or_init(|| unsafe { destination.as_ptr().copy_from(self.0.data_ptr(), destination.size()) });
        Ok(())
    }
}

impl Accelerator for Cuda {
    unsafe fn run(
        &self,
        name: &'static str,
        op: &Op,
        inputs: &[View<'_>],
        outputs: &[View<'_>],
    ) -> Result<bool> {
        let (stream, to) = (self.0.current_stream(), outputs[0]);
        let source = if let Op::Map(map) = op { source(map, inputs, to.dtype) } else { None };
        match source {
            Some(_) if to.bytes() == 0 => {}
            // SAFETY: the caller's promise.
            Some(Source::Number(value)) => unsafe { fill(&stream, value, to)? },
            // SAFETY: the caller's promise.
            Some(Source::Elements(from)) => unsafe { spread(&stream, from, to)? },
            // Making a tensor from nothing, as `arange` does, is no op on one.
            None if inputs.is_empty() => return Ok(false),
            None => {
                let (device, cure) = (to.device(), "move it with `to` to another device, such as the CPU");
                let cause =
                    format!("got a tensor on {device}, where foldspar holds and copies but does not compute");
                return Err(Error::device(name, format!("{cause}; {cure}")));
            }
        }
        Ok(true)
    }

    unsafe fn upload(&self, from: View<'_>, to: View<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy::run(from, to, false) }
    }

    unsafe fn download(&self, from: View<'_>) -> Result<Box<dyn Arrival>> {
        let stop = super::pinned_like(from)?;
        // SAFETY: the caller's promise, and the stop is new.
        unsafe { copy::run(from, stop.raw(), true)? };
        Ok(Box::new(Download(stop, OnceLock::new())))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }
}

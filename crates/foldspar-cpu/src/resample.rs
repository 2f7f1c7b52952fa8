//! A [`Filter`] along one dimension.

use std::ops::{Add, Div, Mul, Range};
use std::slice::{from_raw_parts, from_raw_parts_mut};

use foldspar_core::op::Filter;
use foldspar_core::{DType, Element, Result, View};

use crate::scratch::Temporary;
use crate::simd::{Isa, with_simd};
use crate::{map, pool};

/// The multiply-adds that are worth a thread.
const GRAIN: usize = 1 << 15;

/// About the most weights listed at once.
const MOST_WEIGHTS: usize = 1 << 13;

trait Real: Element + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> {}
impl Real for f32 {}
impl Real for f64 {}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(
    axis: usize,
    filter: &Filter,
    transposed: bool,
    input: View<'_>,
    output: View<'_>,
) -> Result<()> {
    if output.shape().contains(&0) {
        return Ok(());
    }
    // In the order in which the output lies, both are `[outer, size, inner]`.
    let order = output.layout.order();
    let axis = order.iter().position(|&at| at == axis).unwrap_or(axis);
    let input = View { layout: &input.layout.permute(&order), ..input };
    let output = View { layout: &output.layout.permute(&order), ..output };
    // SAFETY: the caller vouches for the views.
    unsafe {
        match output.dtype {
            DType::F64 => run_as::<f64>(axis, filter, transposed, input, output),
            _ => run_as::<f32>(axis, filter, transposed, input, output),
        }
    }
}

unsafe fn run_as<T: Real>(
    axis: usize,
    filter: &Filter,
    transposed: bool,
    input: View<'_>,
    output: View<'_>,
) -> Result<()> {
    // SAFETY: the caller vouches for the views, and the copies have their shapes.
    unsafe {
        if input.dtype != T::DTYPE || !input.layout.is_contiguous() {
            return run_as::<T>(
                axis,
                filter,
                transposed,
                Temporary::copy_of(input, T::DTYPE)?.view(),
                output,
            );
        }
        if output.dtype != T::DTYPE {
            let sums = Temporary::new(output.shape().clone(), T::DTYPE)?;
            run_as::<T>(axis, filter, transposed, input, sums.view())?;
            return map::copy(sums.view(), output);
        }
        if transposed {
            map::fill(0.into(), output)?;
        }
    }
    let [outer, inner]: [usize; 2] =
        [&output.shape()[..axis], &output.shape()[axis + 1..]].map(|sizes| sizes.iter().product());
    let (isa, [inputs, outputs]) = (Isa::current(), filter.sizes());
    let (wide, narrow) = if transposed { (output, input) } else { (input, output) };
    let mut start = 0;
    while start < outputs {
        let table = Table::<T>::new(filter, start);
        let count = table.runs.len();
        // The transposed filter adds to inputs that its outputs share, so it is divided among slabs only.
        let parts = if transposed || outer >= pool::num_threads() { 1 } else { count };
        pool::split(outer * parts, GRAIN / (table.weights.len() * inner / parts).max(1), |tasks| {
            for (slab, part) in tasks.map(|task| (task / parts, task % parts)) {
                let runs = if parts == 1 { 0..count } else { part..part + 1 };
                let inputs = wide.first().cast::<T>().wrapping_add(slab * inputs * inner);
                let outputs = narrow.first().cast::<T>().wrapping_add((slab * outputs + start) * inner);
                // SAFETY: the runs lie within the slab, and each task writes its own part of the result.
                unsafe {
                    match (inner, transposed) {
                        (1, false) => table.apply::<false>(runs, 1, inputs, outputs),
                        (1, true) => table.apply::<true>(runs, 1, inputs, outputs),
                        (_, false) => {
                            with_simd!(isa, V => table.apply::<false>(runs, inner, inputs, outputs))
                        }
                        (_, true) => with_simd!(isa, V => table.apply::<true>(runs, inner, inputs, outputs)),
                    }
                }
            }
        });
        start += count;
    }
    Ok(())
}

/// The inputs of one output.
struct Run<T> {
    first: usize,
    weights: Range<usize>,
    divisor: Option<T>,
}

/// The weights of some consecutive outputs.
struct Table<T> {
    runs: Vec<Run<T>>,
    weights: Vec<T>,
}

impl<T: Real> Table<T> {
    fn new(filter: &Filter, start: usize) -> Table<T> {
        let ([inputs, outputs], mut runs, mut weights) = (filter.sizes(), Vec::new(), Vec::new());
        while start + runs.len() < outputs && weights.len().max(runs.len()) < MOST_WEIGHTS {
            let before = weights.len();
            let (first, divisor) = filter.weights(start + runs.len(), T::DTYPE == DType::F32, &mut weights);
            assert!(first + weights.len() - before <= inputs, "a filter stays within its input");
            runs.push(Run {
                first,
                weights: before..weights.len(),
                divisor: (divisor != 1.0).then(|| divisor.cast()),
            });
        }
        Table { runs, weights: weights.into_iter().map(f64::cast).collect() }
    }

    /// Computes the outputs of `runs`, or adds what they give back to their inputs. Each is `inner` elements.
    #[inline(always)]
    unsafe fn apply<const TRANSPOSED: bool>(
        &self,
        runs: Range<usize>,
        inner: usize,
        inputs: *mut T,
        outputs: *mut T,
    ) {
        for (at, run) in runs.clone().zip(&self.runs[runs]) {
            // SAFETY: the caller vouches for the slab, and the side that is written is this task's own.
            unsafe {
                let (weights, output) =
                    (self.weights.get_unchecked(run.weights.clone()), outputs.add(at * inner));
                let first = inputs.add(run.first * inner);
                if TRANSPOSED {
                    scatter(
                        weights,
                        run.divisor,
                        from_raw_parts(output, inner),
                        from_raw_parts_mut(first, weights.len() * inner),
                    );
                } else {
                    gather(
                        weights,
                        run.divisor,
                        from_raw_parts(first, weights.len() * inner),
                        from_raw_parts_mut(output, inner),
                    );
                }
            }
        }
    }
}

#[inline(always)]
fn gather<T: Real>(weights: &[T], divisor: Option<T>, inputs: &[T], output: &mut [T]) {
    let inner = output.len();
    let Some((&first, rest)) = weights.split_first() else { return output.fill(T::default()) };
    for (sum, &value) in output.iter_mut().zip(inputs) {
        *sum = first * value;
    }
    for (tap, &weight) in rest.iter().enumerate() {
        for (sum, &value) in output.iter_mut().zip(&inputs[(tap + 1) * inner..][..inner]) {
            *sum = *sum + weight * value;
        }
    }
    if let Some(divisor) = divisor {
        for sum in output {
            *sum = *sum / divisor;
        }
    }
}

#[inline(always)]
fn scatter<T: Real>(weights: &[T], divisor: Option<T>, output: &[T], inputs: &mut [T]) {
    for (tap, &weight) in weights.iter().enumerate() {
        let weight = divisor.map_or(weight, |divisor| weight / divisor);
        for (sum, &value) in inputs[tap * output.len()..][..output.len()].iter_mut().zip(output) {
            *sum = *sum + weight * value;
        }
    }
}

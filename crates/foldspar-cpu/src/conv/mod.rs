//! Convolutions, in all three passes, with no im2col buffer.
//!
//! Each pass is a matrix product whose left factor is read through two tables of offsets into a block of the image:
//! one for the positions and one for the taps and channels. The gradient of the weight swaps the two. A transposed
//! convolution is a forward one for each remainder of the stride, and a depthwise one multiplies lane by lane.
//! 3×3 and 5×5 kernels take [`winograd`]'s way where that saves work. [`pointwise`] and [`depthwise`] are short cuts.
//!
//! The order of every sum follows from the shapes alone, so no result depends on the number of threads.

mod depthwise;
mod direct;
mod filters;
mod passes;
mod pointwise;
mod problem;
mod product;
mod unpadded;
mod winograd;

use foldspar_core::op::{Conv, Role};
use foldspar_core::{DType, Kind, Layout, Result, View};
use num_complex::Complex64;
use problem::Problem;

use crate::epilogue::Epilogue;
use crate::matmul::Number;
use crate::scratch::Temporary;
use crate::simd::Isa;
use crate::{map, work};

/// With an `epilogue`, the output is of f32 and has its channels last.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(
    conv: &Conv,
    result: Role,
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<()> {
    let run_as = match Kind::of(output.dtype) {
        _ if output.shape().contains(&0) => return Ok(()),
        Kind::Float if output.dtype == DType::F64 => run_as::<f64>,
        Kind::Float => run_as::<f32>,
        Kind::Complex => run_as::<Complex64>,
        Kind::Integer | Kind::Bool => run_as::<i64>,
    };
    // SAFETY: the caller vouches for the views.
    unsafe {
        if !inputs.iter().any(|input| input.shape().contains(&0)) {
            return run_as(conv, result, inputs, output, epilogue);
        }
        empty_sum(inputs.get(2), output)?;
        let channels = output.shape()[1];
        epilogue.inspect(|epilogue| epilogue.apply(0..output.shape().numel() / channels, 0..channels));
    }
    Ok(())
}

unsafe fn empty_sum(bias: Option<&View<'_>>, output: View<'_>) -> Result<()> {
    // SAFETY: the caller vouches for the views, and the bias has an element for each channel.
    unsafe {
        let Some(&bias) = bias else { return map::fill(0.into(), output) };
        let order: Vec<usize> = Layout::channels_last_order(output.layout.rank()).collect();
        map::copy(bias, View { layout: &output.layout.permute(&order), ..output })
    }
}

/// Sums in `T`, through copies if the operands are narrower.
unsafe fn run_as<T: Number>(
    conv: &Conv,
    result: Role,
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<()> {
    // SAFETY: the caller vouches for the views, and the copies have their shapes.
    unsafe {
        if output.dtype != T::DTYPE {
            let copies = inputs.iter().map(|&input| Temporary::copy_of(input, T::DTYPE));
            let copies: Vec<Temporary> = copies.collect::<Result<_>>()?;
            let sums = Temporary::new(output.shape().clone(), T::DTYPE)?;
            run_as::<T>(
                conv,
                result,
                &copies.iter().map(Temporary::view).collect::<Vec<_>>(),
                sums.view(),
                None,
            )?;
            return map::copy(sums.view(), output);
        }
        let is_single = T::DTYPE == DType::F32;
        let is_done = is_single
            && (result != Role::Weight && pointwise::attempt(conv, result, inputs, output, epilogue)?
                || result == Role::Output && depthwise::attempt(conv, inputs, output, epilogue)?);
        if is_done {
            return Ok(());
        }
        let isa = Isa::current();
        let is_dense = is_single && conv.inputs > conv.groups;
        if is_dense && winograd::attempt(conv, Problem::new(isa, conv, result, inputs, output, epilogue))? {
            return Ok(());
        }
        work::note([conv.shape(Role::Output).numel() / conv.outputs, conv.shape(Role::Weight).numel()]);
        direct::run(Problem::<T>::new(isa, conv, result, inputs, output, epilogue))
    }
}

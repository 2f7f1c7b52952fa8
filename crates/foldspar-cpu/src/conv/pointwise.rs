//! A 1×1 convolution of channels-last images is one matrix product, with a row for each pixel.

use foldspar_core::op::{Conv, Slide};
use foldspar_core::{Layout, Result, View};
use smallvec::SmallVec;

use crate::epilogue::Epilogue;
use crate::matmul;

/// Computes the forward pass if it is such a product, and says whether it has.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run), and no view is empty.
pub(super) unsafe fn attempt(
    conv: &Conv,
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<bool> {
    if conv.groups > 1 || conv.slides.iter().any(|slide| *slide != Slide::identity(slide.input)) {
        return Ok(false);
    }
    let (Some(x), Some(out)) = (inputs[0].layout.pixel_rows(), output.layout.pixel_rows()) else {
        return Ok(false);
    };
    let weight = inputs[1].layout;
    let filters = Layout { shape: weight.shape[..2].into(), strides: weight.strides[..2].into(), ..*weight }
        .permute(&[1, 0]);
    let mut operands: SmallVec<[View<'_>; 3]> = inputs.into();
    (operands[0].layout, operands[1].layout) = (&x, &filters);
    // SAFETY: each matrix has the elements of the view that it is made from.
    unsafe { matmul::run(&operands, View { layout: &out, ..output }, epilogue)? };
    Ok(true)
}

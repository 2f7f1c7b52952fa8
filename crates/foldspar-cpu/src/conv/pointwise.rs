//! A 1×1 convolution is a matrix product: with a row for each pixel if the channels are last, and otherwise one
//! product for each image, with a column for each pixel.

use foldspar_core::op::{Conv, Role, Slide};
use foldspar_core::{Layout, Result, View};
use smallvec::SmallVec;

use crate::epilogue::Epilogue;
use crate::matmul;

/// Smaller planes would leave the vectors of a product mostly empty.
const FEWEST_PIXELS: usize = 48;

/// Computes the input or the output if it is such a product, and says whether it has.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run), and no view is empty.
pub(super) unsafe fn attempt(
    conv: &Conv,
    result: Role,
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<bool> {
    if conv.groups > 1 || conv.slides.iter().any(|slide| *slide != Slide::identity(slide.input)) {
        return Ok(false);
    }
    let (x, weight) = (inputs[0], inputs[1].layout);
    let matrix = Layout { shape: weight.shape[..2].into(), strides: weight.strides[..2].into(), ..*weight };
    // A row for each channel of the result.
    let filters = matrix.permute(if result == Role::Output { &[0, 1] } else { &[1, 0] });
    let planes = |view: View<'_>| {
        let (channels, pixels) = (view.shape()[1], view.shape()[2..].iter().product());
        let planes = view.layout.reshape(&[conv.batch, channels, pixels].into())?;
        (pixels >= FEWEST_PIXELS && planes.strides[2] == 1 && epilogue.is_none()).then_some(planes)
    };
    if let (Some(rows), Some(layout)) = (&x.layout.pixel_rows(), &output.layout.pixel_rows()) {
        let filters = filters.permute(&[1, 0]);
        let mut operands: SmallVec<[View<'_>; 3]> = inputs.into();
        (operands[0].layout, operands[1].layout) = (rows, &filters);
        // SAFETY: each matrix has the elements of the view that it is made from.
        unsafe { matmul::run(&operands, View { layout, ..output }, epilogue)? };
    } else if let (Some(columns), Some(layout)) = (&planes(x), &planes(output)) {
        let bias = inputs.get(2).and_then(|bias| bias.layout.reshape(&[layout.shape[1], 1].into()));
        let mut operands: SmallVec<[View<'_>; 3]> = inputs.into();
        (operands[0], operands[1]) = (View { layout: &filters, ..inputs[1] }, View { layout: columns, ..x });
        operands.iter_mut().skip(2).zip(&bias).for_each(|(view, layout)| view.layout = layout);
        // SAFETY: as above, and a product repeats a factor that lacks the batch dimension.
        unsafe { matmul::run(&operands, View { layout, ..output }, None)? };
    } else {
        return Ok(false);
    }
    Ok(true)
}

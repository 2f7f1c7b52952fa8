//! A product together with the elementwise work that follows it.

use super::{Map, Op, Role, Spec, Specs};
use crate::{DType, Layout, Result, View};

/// `map(clamp(product * scale + shift + residual))` in f32, where all but the product are optional.
///
/// The result counts as a matrix. A convolution's has a row for each pixel, so its channels are last. The inputs
/// are those of the product, and then matrices of that shape whose column strides are 0 or 1, in the order of
/// [`FusedInputs`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Fused {
    /// [`Op::Matmul`] of matrices, or an [`Op::Conv`] that gives an image.
    pub product: Op,
    /// How many inputs that takes.
    pub factors: usize,
    pub is_scaled: bool,
    pub has_residual: bool,
    /// The lowest and the highest result. NaN stays NaN.
    pub bounds: Option<[f32; 2]>,
    /// A map with one result, and the position among its inputs of the value so far.
    pub map: Option<(Map, usize)>,
}

/// The inputs of a [`Fused`] op.
#[allow(missing_docs)]
pub struct FusedInputs<'a, T> {
    pub factors: &'a [T],
    /// Each repeats one row, which has no gaps.
    pub scale_and_shift: Option<&'a [T; 2]>,
    /// Its rows have no gaps.
    pub residual: Option<&'a T>,
    /// The other inputs of the map.
    pub others: &'a [T],
}

impl Fused {
    /// `product` of this many inputs, with nothing after it yet.
    pub fn new(product: Op, factors: usize) -> Fused {
        Fused { product, factors, is_scaled: false, has_residual: false, bounds: None, map: None }
    }

    /// Names the op's `inputs`.
    pub fn inputs<'a, T>(&self, inputs: &'a [T]) -> FusedInputs<'a, T> {
        let (factors, rest) = inputs.split_at(self.factors);
        let (scale_and_shift, rest) = rest.split_at(2 * usize::from(self.is_scaled));
        let (residual, others) = rest.split_at(self.has_residual.into());
        FusedInputs {
            factors,
            scale_and_shift: scale_and_shift.first_chunk(),
            residual: residual.first(),
            others,
        }
    }

    /// `result` as a matrix, if `product` can be fused when it gives that.
    pub fn matrix(product: &Op, result: &Layout) -> Option<Layout> {
        let fits = match product {
            Op::Matmul => result.rank() == 2,
            Op::Conv { result, .. } => *result != Role::Weight,
            _ => false,
        };
        if fits { result.pixel_rows() } else { None }
    }

    pub(super) fn outputs(&self, name: &str, inputs: &[View<'_>]) -> Result<Specs> {
        let specs = self.product.outputs(name, &inputs[..self.factors])?;
        let Spec { layout, dtype } = &specs[0];
        let matrix = Fused::matrix(&self.product, layout).expect("the product can be fused");
        assert!(
            *dtype == DType::F32 && inputs[self.factors..].iter().all(|input| *input.shape() == matrix.shape)
        );
        Ok(specs)
    }
}

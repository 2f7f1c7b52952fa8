//! Windows that move over the dimensions of an image, and the convolutions and max pooling made of them.

use smallvec::smallvec;

use super::rules::{ordered, same_dtype};
use super::{Spec, Specs};
use crate::{DType, Error, Layout, Result, Shape, View};

/// A window that slides along one dimension: tap `t` of output `o` is at input `o * stride + t * dilation - padding`.
/// Whatever lies outside the input, on either side, is padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Slide {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
}

impl Slide {
    /// The largest kernel, stride, dilation or padding. With it, every position fits an `isize`.
    pub const LIMIT: usize = i32::MAX as usize;

    /// Leaves a dimension of `size` as it is.
    pub fn identity(size: usize) -> Slide {
        Slide { input: size, output: size, kernel: 1, stride: 1, dilation: 1, padding: 0 }
    }

    fn is_valid(&self) -> bool {
        [self.kernel, self.stride, self.dilation].iter().all(|size| (1..=Slide::LIMIT).contains(size))
            && self.padding <= Slide::LIMIT
            && self.output.saturating_mul(self.stride) <= isize::MAX as usize / 4
    }
}

/// The part of a dimension that each output of a pooling covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Windows {
    Sliding(Slide),
    /// `output` windows of nearly equal size that cover the input.
    Adaptive {
        input: usize,
        output: usize,
    },
}

/// `count` positions within the input, `step` apart. `start` exists even if there are none.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Window {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

impl Windows {
    /// The sizes of the input and of the output.
    pub fn sizes(&self) -> [usize; 2] {
        let (Windows::Sliding(Slide { input, output, .. }) | Windows::Adaptive { input, output }) = *self;
        [input, output]
    }

    /// The window of output `at`, less its padding.
    pub fn window(&self, at: usize) -> Window {
        match *self {
            Windows::Sliding(Slide { input, kernel, stride, dilation, padding, .. }) => {
                let taps_before =
                    |edge: usize| edge.saturating_sub(at * stride).div_ceil(dilation).min(kernel);
                let (first, end) = (taps_before(padding), taps_before(padding + input));
                let start = (at * stride + first * dilation).saturating_sub(padding).min(input - 1);
                Window { start, count: end - first, step: dilation }
            }
            Windows::Adaptive { input, output } => {
                let (at, input, output) = (at as u128, input as u128, output as u128);
                let (start, end) = (at * input / output, ((at + 1) * input).div_ceil(output));
                Window { start: start as usize, count: (end - start) as usize, step: 1 }
            }
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.sizes()[0] > 0 && !matches!(self, Windows::Sliding(slide) if !slide.is_valid())
    }
}

/// One of the three tensors of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `[batch, inputs, ..]`.
    Input,
    /// `[outputs, inputs / groups, ..]`.
    Weight,
    /// `[batch, outputs, ..]`.
    Output,
}

impl Role {
    /// The operands from which a tensor of this role is computed, in order.
    pub fn operands(self) -> [Role; 2] {
        match self {
            Role::Input => [Role::Output, Role::Weight],
            Role::Weight => [Role::Input, Role::Output],
            Role::Output => [Role::Input, Role::Weight],
        }
    }
}

/// The sum over every product of an input, a weight and the output that they meet in. Its derivative by any one of
/// the three is a pass of the convolution: forward, transposed, or the gradient of the weight.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Conv {
    pub batch: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
    /// One to three dimensions.
    pub slides: Vec<Slide>,
    /// By [`Role`]: whether a result has its channels innermost.
    pub channels_last: [bool; 3],
}

impl Conv {
    /// The most elements in a kernel. Back ends list them.
    pub const MAX_TAPS: usize = 1 << 24;

    /// Whether each of several channels is filtered by itself.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.inputs && self.groups == self.outputs
    }

    /// The shape of the tensor that has `role`.
    pub fn shape(&self, role: Role) -> Shape {
        let (leading, size): (_, fn(&Slide) -> usize) = match role {
            Role::Input => ([self.batch, self.inputs], |slide| slide.input),
            Role::Weight => ([self.outputs, self.inputs / self.groups], |slide| slide.kernel),
            Role::Output => ([self.batch, self.outputs], |slide| slide.output),
        };
        leading.into_iter().chain(self.slides.iter().map(size)).collect()
    }

    pub(super) fn output(&self, name: &str, result: Role, inputs: &[View<'_>]) -> Result<Spec> {
        let shape = self.shape(result);
        Layout::check(name, &shape)?;
        assert!((1..=3).contains(&self.slides.len()) && self.slides.iter().all(Slide::is_valid));
        assert!(self.inputs.is_multiple_of(self.groups) && self.outputs.is_multiple_of(self.groups));
        assert!((0..2).all(|at| *inputs[at].shape() == self.shape(result.operands()[at])));
        let kernel = Shape::from(&self.shape(Role::Weight)[2..]);
        if kernel.numel() > Conv::MAX_TAPS {
            let limit = Conv::MAX_TAPS;
            return Err(Error::shape(name, format!("the kernel is {kernel}; the limit is {limit} elements")));
        }
        if let Some(bias) = inputs.get(2).filter(|bias| result == Role::Weight || bias.shape() != [shape[1]])
        {
            let (got, wanted) = (bias.shape(), shape[1]);
            return Err(Error::shape(
                name,
                format!("the bias is {got}; it must be [{wanted}], one per channel"),
            ));
        }
        let dtype = same_dtype(name, inputs)?;
        if dtype == DType::Bool {
            return Err(Error::dtype(name, "got bool; it takes numbers, so convert with `to`"));
        }
        Ok(Spec { layout: Layout::image(shape, self.channels_last[result as usize]), dtype })
    }
}

pub(super) fn max_pool(name: &str, windows: &[Windows], indices: bool, x: View<'_>) -> Result<Specs> {
    assert!((1..=3).contains(&windows.len()) && windows.iter().all(Windows::is_valid));
    assert!(x.shape()[2..].iter().copied().eq(windows.iter().map(|windows| windows.sizes()[0])));
    ordered(name, x.dtype)?;
    let sizes = windows.iter().map(|windows| windows.sizes()[1]);
    let shape = x.shape()[..2].iter().copied().chain(sizes).collect();
    let layout = Layout::image(shape, x.layout.has_channels_last());
    let mut specs: Specs = smallvec![Spec { layout: layout.clone(), dtype: x.dtype }];
    specs.extend(indices.then_some(Spec { layout, dtype: DType::I64 }));
    Ok(specs)
}

//! The primitive operations. Everything else in foldspar is a composition of these and of views.

mod attention;
mod derivative;
mod expr;
mod filter;
mod fused;
mod normalize;
mod program;
mod rules;
mod window;

use std::sync::Arc;

pub use attention::Attention;
pub use derivative::{Derivative, Source};
pub use expr::{Expr, Term};
pub use filter::{Curve, Divisor, Filter};
pub use fused::{Fused, FusedInputs};
pub use normalize::Norm;
pub use program::{Binary, Map, Program, Step, Unary, Value};
pub use rules::{Spec, Specs};
pub use window::{Conv, Role, Slide, Window, Windows};

use crate::{Axes, DType, Device, Layout, Scalar, Shape};

/// A primitive operation. Inputs may have any strides. Outputs are contiguous unless it says otherwise.
///
/// Indices are `I64`. One outside `0..size` is an [`ErrorKind::Index`](crate::ErrorKind::Index) error, found
/// before a `base` that is updated in place has changed. A GPU reports it at the next read. Half types accumulate in f32.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Op {
    /// Elementwise, with broadcasting. The outputs nest their dimensions as the inputs do.
    Map(Map),
    /// `start + i * step` for each `i` below `count`: in i64 if both are integers, else in f64.
    Arange { start: Scalar, step: Scalar, count: usize, dtype: DType },
    /// Numbers from Philox 4x32-10 with the key `seed` and the counter `(block, stream)`. Element `i` depends on
    /// those and `i` alone, so it is the same for every device and thread count.
    Random { distribution: Distribution, seed: u64, stream: u64, shape: Shape, dtype: DType },
    /// `[x]`: combines along `axes`, which keep size 1, accumulating in and giving `dtype`.
    Reduce { reduction: Reduction, axes: Axes, dtype: DType },
    /// `[x]`: the extreme values along `axis`, which keeps size 1, and their first indices. NaN wins.
    ArgReduce { largest: bool, axis: usize },
    /// `[x]`: the running total along `axis`. The only integer type that it takes is `I64`.
    Scan { running: Running, axis: usize },
    /// `[x]`: the extreme value so far along `axis`, and its last index. NaN wins.
    ArgScan { largest: bool, axis: usize },
    /// `[x]`: the first `count` values of a stable sort along `axis`, and their indices. NaN is the largest.
    Sort { axis: usize, descending: bool, count: usize },
    /// `[sorted, values]`, matrices of equal height: for each value, how many elements of that row of `sorted` are
    /// below it, or not above it if `right` is set. NaN is above them all.
    SearchSorted { right: bool },
    /// `[mask]`: the coordinates of the first `count` true elements, a row for each; -1 if there are fewer.
    Nonzero { count: usize },
    /// `[a, b]` or `[a, b, addend]`: `a @ b + addend`. `a` is `[.., m, k]` and `b` is `[.., k, n]`, with equal
    /// batch sizes (stride 0 broadcasts). The addend broadcasts to the result.
    Matmul,
    /// The tensor of `conv` that has the role `result`, from its two [`Role::operands`]. Unless that is the weight,
    /// a third input is a bias for each of its channels.
    Conv { conv: Arc<Conv>, result: Role },
    /// A product and the elementwise work after it. Only plans make one, so it needs no gradient.
    Fused(Box<Fused>),
    /// `[x]`, of `[batch, channels, ..]`: the greatest value in each window and, with `indices`, its position in the
    /// flattened image. The first of equals wins, or the last NaN. Channels that are innermost stay so.
    MaxPool { windows: Box<[Windows]>, indices: bool },
    /// `[x]`: `filter` or its transpose, applied along `axis`. Channels that are innermost stay so.
    Resample { axis: usize, filter: Box<Filter>, transposed: bool },
    /// Joins the inputs along `axis`.
    Cat { axis: usize },
    /// `[x, index]`: the slices of `x` along `axis` that the 1-d `index` lists.
    IndexSelect { axis: usize },
    /// `[base, index, source]`: `base`, with slice `i` of `source` combined into slice `index[i]`, in order.
    IndexUpdate { axis: usize, combine: Combine },
    /// `[x, index]`: `torch.gather`. The inputs have equal sizes but for `axis`.
    Gather { axis: usize },
    /// `[base, index, source]`: `torch.scatter`, in order. `index` and `source` have one shape, which is that of
    /// `base` but for `axis`.
    Scatter { axis: usize, combine: Combine },
    /// `[base, source]`: `base`, with `source` copied or added to the window of it that has `source`'s shape and
    /// one of `spans` along each dimension. It is the reverse of slicing.
    Place { spans: Box<[Span]>, add: bool },
    /// `rows` rows, each the sum of the rows of the inputs that are moved to it, or zeros. `moves` is sorted by
    /// [`Move::to`].
    Route { rows: usize, moves: Arc<[Move]> },
    /// `[q, k, v, mask?, dropout?]`. The output nests its dimensions as `q` does, with the last innermost.
    Attention(Attention),
    /// The inputs of [`Op::Attention`] and then `grad`: the gradients of `q`, `k` and `v`, each nested as that is.
    AttentionGrad(Attention),
    /// `[x, weight, bias]`, in f32 and not empty: `x` standardised, then scaled and shifted per channel; and vectors
    /// of the means and the variances. The first output has its channels last if `x` has.
    Normalize { norm: Norm, eps: f64 },
    /// `[x, grad, weight, means, variances]`: the gradients of the three inputs of [`Op::Normalize`].
    NormalizeGrad { norm: Norm, eps: f64 },
    /// `[x]`: softmax along `axis`, or its logarithm.
    Softmax { axis: usize, log: bool },
    /// `[grad, y]`: the gradient of [`Op::Softmax`]'s input, given its result `y`.
    SoftmaxGrad { axis: usize, log: bool },
    /// `[x]`: a copy on another device, whose dimensions nest as those of `x` do. It is between back ends, so the
    /// front end runs it.
    Transfer { from: Device, to: Device },
}

impl Op {
    /// Whether input `at` only says where to read or write.
    pub fn is_index(&self, at: usize) -> bool {
        use Op::*;
        at == 1 && matches!(self, IndexSelect { .. } | IndexUpdate { .. } | Gather { .. } | Scatter { .. })
    }
}

/// What [`Op::Random`] draws from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Distribution {
    /// Floats in `[0, 1)`: never 1, even after rounding to a half type.
    Uniform,
    /// Floats with mean 0 and variance 1.
    Normal,
    /// Integers in `low..high`.
    Integer { low: i64, high: i64 },
    /// `value` with probability `p`, and otherwise 0.
    Bernoulli { p: f64, value: f64 },
}

/// How [`Op::Reduce`] combines. Sums stay accurate at any length; `Max` and `Min` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
}

/// What [`Op::Scan`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Running {
    Sum,
    Prod,
    /// For real floats only.
    LogSumExp,
}

/// How a new value meets the one already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Combine {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// Evenly spaced positions along a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Span {
    pub start: usize,
    pub step: isize,
}

impl Span {
    /// Every position from the first.
    pub const WHOLE: Span = Span { start: 0, step: 1 };

    /// The part of `base` that [`Op::Place`] writes a source of `shape` to.
    pub fn window(spans: &[Span], base: &Layout, shape: &Shape) -> Layout {
        let cut =
            |part: Layout, (axis, span): (usize, &Span)| part.slice(axis, span.start, shape[axis], span.step);
        spans.iter().enumerate().fold(base.clone(), cut)
    }
}

/// One row's trip in [`Op::Route`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// Which input the row is in.
    pub input: u32,
    /// Its row there.
    pub from: u32,
    /// Its row in the output.
    pub to: u32,
}

//! What each primitive accepts, and the outputs that it then has. Kernels rely on these checks for safety.

use smallvec::{SmallVec, smallvec};

use super::{Combine, Distribution, Map, Move, Op, Reduction, Running, Span};
use crate::{DType, Error, Kind, Layout, Result, Shape, View};

/// An output that is still to be allocated. Its layout has no gaps and starts at 0.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Spec {
    pub layout: Layout,
    pub dtype: DType,
}

/// The outputs of one op.
pub type Specs = SmallVec<[Spec; 1]>;

impl Spec {
    /// A row-major output.
    pub fn contiguous(shape: Shape, dtype: DType) -> Spec {
        Spec { layout: Layout::contiguous(shape), dtype }
    }
}

impl Op {
    /// Checks `inputs` and describes the outputs. `name` is the operation that the user called.
    pub fn outputs(&self, name: &str, inputs: &[View<'_>]) -> Result<Specs> {
        let one = |shape: Shape, dtype: DType| Ok(smallvec![Spec::contiguous(shape, dtype)]);
        let x = || inputs[0];
        match *self {
            Op::Map(ref map) => Ok(Specs::from_elem(map.output(name, inputs)?, map.program.results().len())),
            Op::Arange { count, dtype, .. } => one([count].into(), dtype),
            Op::Random { distribution, ref shape, dtype, .. } => {
                match distribution {
                    Distribution::Uniform | Distribution::Normal => floating(name, dtype)?,
                    Distribution::Integer { low, high } if low >= high => {
                        return Err(Error::value(
                            name,
                            format!("{low}..{high} is empty; low must be below high"),
                        ));
                    }
                    Distribution::Integer { .. } | Distribution::Bernoulli { .. } => {}
                }
                one(shape.clone(), dtype)
            }
            Op::Reduce { reduction, axes, dtype } => {
                match reduction {
                    Reduction::Max | Reduction::Min => {
                        axes.iter().try_for_each(|axis| has_extreme(name, x(), axis))?
                    }
                    Reduction::Mean if !dtype.is_complex() => floating(name, dtype)?,
                    Reduction::Mean | Reduction::Sum | Reduction::Prod => {}
                }
                one(axes.iter().fold(x().shape().clone(), |shape, axis| shape.with(axis, 1)), dtype)
            }
            Op::ArgReduce { axis, .. } => {
                has_extreme(name, x(), axis)?;
                with_indices(name, x().shape().with(axis, 1), x().dtype)
            }
            Op::Scan { running, axis } => {
                if running == Running::LogSumExp || !(x().dtype == DType::I64 || x().dtype.is_complex()) {
                    floating(name, x().dtype)?;
                }
                assert!(axis < x().shape().len());
                one(x().shape().clone(), x().dtype)
            }
            Op::ArgScan { axis, .. } => {
                assert!(axis < x().shape().len());
                with_indices(name, x().shape().clone(), x().dtype)
            }
            Op::Sort { axis, count, .. } => sort(name, x(), axis, count),
            Op::SearchSorted { .. } => {
                ordered(name, same_dtype(name, inputs)?)?;
                assert!(x().shape().len() == 2);
                equal_but_for(name, 1, x().shape(), inputs[1].shape())?;
                one(inputs[1].shape().clone(), DType::I64)
            }
            Op::Nonzero { count } => {
                assert!(x().dtype == DType::Bool);
                one([count, x().shape().len()].into(), DType::I64)
            }
            Op::Matmul => one(matmul(name, inputs)?, same_dtype(name, inputs)?),
            Op::Conv { ref conv, result } => Ok(smallvec![conv.output(name, result, inputs)?]),
            Op::Fused(ref fused) => fused.outputs(name, inputs),
            Op::MaxPool { ref windows, indices } => super::window::max_pool(name, windows, indices, x()),
            Op::Resample { axis, ref filter, transposed } => {
                Ok(smallvec![filter.output(name, axis, transposed, x())?])
            }
            Op::Cat { axis } => {
                let mut size = 0usize;
                for input in inputs {
                    equal_but_for(name, axis, x().shape(), input.shape())?;
                    size = size.saturating_add(input.shape()[axis]);
                }
                one(x().shape().with(axis, size), same_dtype(name, inputs)?)
            }
            Op::IndexSelect { axis } => one(x().shape().with(axis, index_list(name, inputs[1])?), x().dtype),
            Op::IndexUpdate { axis, combine } => {
                let selected = x().shape().with(axis, index_list(name, inputs[1])?);
                one(x().shape().clone(), update(name, combine, inputs, &selected)?)
            }
            Op::Gather { axis } => one(index_grid(name, axis, x(), inputs[1])?.clone(), x().dtype),
            Op::Scatter { axis, combine } => one(
                x().shape().clone(),
                update(name, combine, inputs, index_grid(name, axis, x(), inputs[1])?)?,
            ),
            Op::Place { ref spans, .. } => {
                assert!(has_window(x().shape(), spans, inputs[1].shape()), "a window lies within its base");
                one(x().shape().clone(), same_dtype(name, inputs)?)
            }
            Op::Route { rows, ref moves } => {
                one(route(name, rows, moves, inputs)?, same_dtype(name, inputs)?)
            }
            Op::Attention(op) => Ok(op.outputs(inputs, false)),
            Op::AttentionGrad(op) => Ok(op.outputs(inputs, true)),
            Op::Normalize { norm, .. } => Ok(norm.outputs(inputs, false)),
            Op::NormalizeGrad { norm, .. } => Ok(norm.outputs(inputs, true)),
            Op::Softmax { axis, .. } | Op::SoftmaxGrad { axis, .. } => {
                floating(name, same_dtype(name, inputs)?)?;
                assert!(axis < x().shape().len() && inputs.iter().all(|input| input.shape() == x().shape()));
                one(x().shape().clone(), x().dtype)
            }
            Op::Transfer { .. } => {
                let layout = Layout::ordered(x().shape().clone(), x().layout.order().into_iter());
                Ok(smallvec![Spec { layout, dtype: x().dtype }])
            }
        }
    }
}

impl Map {
    /// Checks `inputs` and describes each output.
    #[inline(always)]
    pub fn output(&self, name: &str, inputs: &[View<'_>]) -> Result<Spec> {
        assert_eq!(inputs.len() + self.scalars.len(), self.program.operands());
        match self.plain_shape(inputs) {
            Some(shape) => Ok(Spec { layout: Layout::contiguous(shape.clone()), dtype: self.output }),
            None => self.any_output(name, inputs),
        }
    }

    /// The shape of a row-major output in the usual case: nothing broadcasts, and nothing is wrong.
    #[inline(always)]
    pub fn plain_shape<'a>(&self, inputs: &[View<'a>]) -> Option<&'a Shape> {
        let (first, others) = inputs.split_first()?;
        let is_row_major =
            matches!(*first.layout.strides, [] | [_] | [(1..), 1]) || first.layout.is_contiguous();
        let mut is_plain = is_row_major && inputs.len() + self.scalars.len() == self.program.operands();
        for other in others {
            is_plain &= other.shape() == first.shape();
        }
        (is_plain && self.program.takes(Kind::of(self.compute))).then(|| first.shape())
    }

    #[inline(never)]
    fn any_output(&self, name: &str, inputs: &[View<'_>]) -> Result<Spec> {
        if !self.program.takes(Kind::of(self.compute)) {
            let fit = DType::ALL.iter().filter(|&&dtype| self.program.takes(Kind::of(dtype)));
            let fit: Vec<_> = fit.map(|dtype| dtype.name()).collect();
            return Err(Error::dtype(name, format!("got {}; it takes {}", self.compute, fit.join(", "))));
        }
        let mut shape = inputs.first().map(|input| input.shape().clone()).unwrap_or_default();
        for input in inputs.iter().skip(1) {
            if *input.shape() != shape {
                shape = shape.broadcast(name, input.shape())?;
            }
        }
        let layout = match inputs.iter().find(|input| *input.shape() == shape) {
            Some(model) if !model.layout.is_contiguous() => {
                Layout::ordered(shape, model.layout.order().into_iter())
            }
            _ => Layout::contiguous(shape),
        };
        Ok(Spec { layout, dtype: self.output })
    }
}

pub(super) fn floating(name: &str, dtype: DType) -> Result<()> {
    if dtype.is_floating_point() {
        return Ok(());
    }
    Err(Error::dtype(name, format!("got {dtype}; it takes a floating-point type, such as float32")))
}

pub(super) fn ordered(name: &str, dtype: DType) -> Result<()> {
    if dtype.is_complex() {
        return Err(Error::dtype(name, format!("got {dtype}, which has no order; it takes a real type")));
    }
    Ok(())
}

pub(super) fn same_dtype(name: &str, inputs: &[View<'_>]) -> Result<DType> {
    let dtype = inputs[0].dtype;
    match inputs.iter().find(|input| input.dtype != dtype) {
        Some(other) => Err(Error::dtype(
            name,
            format!("got {dtype} and {}; the operands need one dtype, so convert one with `to`", other.dtype),
        )),
        None => Ok(dtype),
    }
}

fn has_extreme(name: &str, x: View<'_>, axis: usize) -> Result<()> {
    if x.shape()[axis] == 0 {
        return Err(Error::shape(
            name,
            format!("dimension {axis} of {} is empty; it needs an element", x.shape()),
        ));
    }
    ordered(name, x.dtype)
}

/// Values of a type that has an order, and the indices that they came from.
fn with_indices(name: &str, shape: Shape, dtype: DType) -> Result<Specs> {
    ordered(name, dtype)?;
    Ok(smallvec![Spec::contiguous(shape.clone(), dtype), Spec::contiguous(shape, DType::I64)])
}

fn sort(name: &str, x: View<'_>, axis: usize, count: usize) -> Result<Specs> {
    let (shape, size) = (x.shape(), x.shape()[axis]);
    if count > size {
        return Err(Error::value(
            name,
            format!("asked for {count} elements; dimension {axis} of {shape} has {size}"),
        ));
    }
    with_indices(name, shape.with(axis, count), x.dtype)
}

fn equal_but_for(name: &str, axis: usize, a: &Shape, b: &Shape) -> Result<()> {
    if a.len() == b.len() && axis < a.len() && (0..a.len()).all(|at| at == axis || a[at] == b[at]) {
        return Ok(());
    }
    Err(Error::shape(name, format!("got {a} and {b}; they may differ in dimension {axis} only")))
}

fn matmul(name: &str, inputs: &[View<'_>]) -> Result<Shape> {
    let (a, b) = (inputs[0].shape(), inputs[1].shape());
    let rank = a.len();
    if rank < 2 || b.len() != rank || a[..rank - 2] != b[..rank - 2] || a[rank - 1] != b[rank - 2] {
        let rule = "the columns of the first must match the rows of the second";
        return Err(Error::shape(name, format!("cannot multiply {a} by {b}; {rule}")));
    }
    if inputs[0].dtype == DType::Bool {
        return Err(Error::dtype(name, "got bool; it takes numbers, so convert with `to`"));
    }
    let shape = a.with(rank - 1, b[rank - 1]);
    match inputs.get(2) {
        Some(addend) if addend.layout.expand(&shape).is_none() => Err(Error::shape(
            name,
            format!("cannot add {} to a product of {shape}; it must broadcast to that", addend.shape()),
        )),
        _ => Ok(shape),
    }
}

fn index_dtype(name: &str, index: View<'_>) -> Result<()> {
    if index.dtype == DType::I64 {
        return Ok(());
    }
    Err(Error::dtype(name, format!("the index is {}; it must be int64 or int32", index.dtype)))
}

fn index_list(name: &str, index: View<'_>) -> Result<usize> {
    index_dtype(name, index)?;
    match **index.shape() {
        [count] => Ok(count),
        _ => Err(Error::shape(
            name,
            format!("the index has shape {}; it must have one dimension", index.shape()),
        )),
    }
}

fn index_grid<'a>(name: &str, axis: usize, x: View<'_>, index: View<'a>) -> Result<&'a Shape> {
    index_dtype(name, index)?;
    equal_but_for(name, axis, x.shape(), index.shape())?;
    Ok(index.shape())
}

fn update(name: &str, combine: Combine, inputs: &[View<'_>], selected: &Shape) -> Result<DType> {
    let (base, source) = (inputs[0], inputs[2]);
    if source.shape() != selected {
        return Err(Error::shape(
            name,
            format!("the source has shape {}; the index selects {selected}", source.shape()),
        ));
    }
    if matches!(combine, Combine::Max | Combine::Min) {
        ordered(name, base.dtype)?;
    }
    same_dtype(name, &[base, source])
}

fn has_window(base: &Shape, spans: &[Span], window: &Shape) -> bool {
    let fits = |axis: usize| {
        let Span { start, step } = spans[axis];
        let last =
            step.checked_mul(window[axis] as isize - 1).and_then(|reach| start.checked_add_signed(reach));
        window[axis] == 0 || step != 0 && last.is_some_and(|last| last.max(start) < base[axis])
    };
    spans.len() == base.len() && window.len() == base.len() && (0..base.len()).all(fits)
}

fn route(name: &str, rows: usize, moves: &[Move], inputs: &[View<'_>]) -> Result<Shape> {
    for input in inputs {
        equal_but_for(name, 0, inputs[0].shape(), input.shape())?;
    }
    let exists = |m: &Move| (m.from as usize) < inputs[m.input as usize].shape()[0] && (m.to as usize) < rows;
    assert!(
        moves.iter().all(exists) && moves.is_sorted_by_key(|m| m.to),
        "a route's moves are valid and sorted"
    );
    Ok(inputs[0].shape().with(0, rows))
}

//! Operators whose results alias their input.

use foldspar_core::Layout;

use super::*;
use crate::aten::handle::inverse;
use crate::no_grad;

table! {
    "alias lift_fresh" (this: Handle) => reshaping(&this, |x| Ok(x.clone()));
    "detach" (this: Handle) => no_grad(|| reshaping(&this, |x| Ok(x.clone())));
    // PyTorch has found that its strides allow these. Ours may differ, so they never refuse.
    "view _unsafe_view" (this: Handle, size: Vec<isize>) => reshaping(&this, move |x| x.reshape(&size));
    "_reshape_alias" (this: Handle, size: Vec<isize>, _stride: Value) =>
        reshaping(&this, move |x| x.reshape(&size));
    "view_as" (this: Handle, other: Sizes) => reshaping(&this, move |x| x.reshape(&other.0));
    "unflatten.int" (this: Handle, dim: isize, sizes: Vec<isize>) =>
        reshaping(&this, move |x| x.unflatten(dim, &sizes));
    "unsqueeze" (this: Handle, dim: isize) => reshaping(&this, move |x| x.unsqueeze(dim));
    "squeeze" (this: Handle) => reshaping(&this, Tensor::squeeze);
    "squeeze.dim squeeze.dims" (this: Handle, dim: Vec<isize>) =>
        reshaping(&this, move |x| x.squeeze_dim(&dim));
    "reshape" (this: Handle, shape: Vec<isize>) => view_or_copy(&this, move |x| x.reshape(&shape));
    "reshape_as" (this: Handle, other: Sizes) => view_or_copy(&this, move |x| x.reshape(&other.0));
    "flatten.using_ints" (this: Handle, start_dim: isize = 0, end_dim: isize = -1) =>
        view_or_copy(&this, move |x| x.flatten(start_dim, end_dim));
    "atleast_1d" (this: Handle) => reshaping(&this, Tensor::at_least_1d);
    "atleast_2d" (this: Handle) => reshaping(&this, at_least_2d);
    "atleast_3d" (this: Handle) =>
        reshaping(&this, |x| if x.dim() < 3 { at_least_2d(x).unsqueeze(-1) } else { Ok(x.clone()) });
    "ravel" (this: Handle) =>
        reshaping(&convert(this, MemoryFormat::Contiguous.into())?, |x| x.reshape([-1]));

    "t" (this: Handle) => involution(&this, Tensor::t);
    "mT" (this: Handle) => involution(&this, |x| x.transpose(-2, -1));
    "mH adjoint" (this: Handle) => involution(&this, Tensor::adjoint);
    "numpy_T" (this: Handle) => involution(&this, |x| x.permuted("T", (0..x.dim()).rev().collect()));
    "conj _conj" (this: Handle) => involution(&this, Tensor::conj);
    "transpose.int swapdims" (this: Handle, dim0: isize, dim1: isize) =>
        involution(&this, move |x| x.transpose(dim0, dim1));
    "swapaxes" (this: Handle, axis0: isize, axis1: isize) =>
        involution(&this, move |x| x.transpose(axis0, axis1));
    "permute" (this: Handle, dims: Vec<isize>) => permute(&this, dims);
    "movedim.int movedim.intlist moveaxis.int moveaxis.intlist"
        (this: Handle, source: Vec<isize>, destination: Vec<isize>) => {
        let (from, to) = (source.clone(), destination.clone());
        this.view(move |x| x.movedim(&from, &to), move |_, new| new.movedim(&destination, &source))
    };

    "slice.Tensor" (this: Handle, dim: isize = 0, start: isize = 0, end: isize = isize::MAX,
        step: Step = Step(1)) =>
        slice(&this, dim, start, end, step.0);
    "narrow" (this: Handle, dim: isize, start: isize, length: usize) => {
        let first = if start < 0 { start.saturating_add_unsigned(this.get()?.size(dim)?) } else { start };
        this.get()?.narrow(dim, start, length)?;
        slice(&this, dim, first, first + length as isize, 1)
    };
    "select.int" (this: Handle, dim: isize, index: isize) => select(&this, dim, index);
    "unbind.int" (this: Handle, dim: isize = 0) =>
        (0..this.get()?.unbind(dim)?.len()).map(|at| select(&this, dim, at as isize)).collect::<Vec<_>>();
    "split.Tensor unsafe_split.Tensor" (this: Handle, split_size: usize, dim: isize = 0) =>
        parts(&this, dim, this.get()?.split(split_size, dim)?);
    "split.sizes" (this: Handle, split_size: Vec<usize>, dim: isize = 0) =>
        parts(&this, dim, this.get()?.split_with_sizes(&split_size, dim)?);
    "split_with_sizes unsafe_split_with_sizes" (this: Handle, split_sizes: Vec<usize>, dim: isize = 0) =>
        parts(&this, dim, this.get()?.split_with_sizes(&split_sizes, dim)?);
    "chunk unsafe_chunk" (this: Handle, chunks: usize, dim: isize = 0) =>
        parts(&this, dim, this.get()?.chunk(chunks, dim)?);
    "tensor_split.sections" (this: Handle, sections: usize, dim: isize = 0) =>
        parts(&this, dim, this.get()?.tensor_split(sections, dim)?);
    "tensor_split.indices" (this: Handle, indices: Vec<isize>, dim: isize = 0) => cut_at(&this, dim, &indices);
    "hsplit.int" (this: Handle, sections: usize) => cut_evenly(&this, horizontal(&this)?, sections);
    "vsplit.int" (this: Handle, sections: usize) => cut_evenly(&this, vertical(&this)?, sections);
    "dsplit.int" (this: Handle, sections: usize) => cut_evenly(&this, 2, sections);
    "hsplit.array" (this: Handle, indices: Vec<isize>) => cut_at(&this, horizontal(&this)?, &indices);
    "vsplit.array" (this: Handle, indices: Vec<isize>) => cut_at(&this, vertical(&this)?, &indices);
    "dsplit.array" (this: Handle, indices: Vec<isize>) => cut_at(&this, 2, &indices);

    "expand" (this: Handle, size: Vec<isize>, _implicit: Value) => this.pick(move |x| x.expand(&size));
    "broadcast_to" (this: Handle, size: Vec<isize>) => this.pick(move |x| x.expand(&size));
    "expand_as" (this: Handle, other: Sizes) => this.pick(move |x| x.expand(&other.0));
    "broadcast_tensors" (tensors: Vec<Handle>) => {
        let grown = Tensor::broadcast_tensors(&tensors.iter().map(Handle::get).collect::<Result<Vec<_>>>()?)?;
        let expand = |(x, model): (&Handle, Tensor)| x.pick(move |x| x.expand(model.shape()));
        tensors.iter().zip(grown).map(expand).collect::<Vec<_>>()
    };
    "meshgrid meshgrid.indexing" (tensors: Vec<Handle>, indexing: IsCartesian) =>
        meshgrid(&tensors, indexing.0);
    "diagonal" (this: Handle, offset: isize = 0, dim1: isize = 0, dim2: isize = 1) =>
        this.pick(move |x| x.diagonal(offset, dim1, dim2));
    "linalg_diagonal" (A: Handle, offset: isize = 0, dim1: isize = -2, dim2: isize = -1) =>
        A.pick(move |x| x.diagonal(offset, dim1, dim2));
    "unfold" (this: Handle, dimension: isize, size: usize, step: usize) =>
        this.pick(move |x| x.unfold(dimension, size, step));
    "as_strided" (this: Handle, size: Shape, stride: Vec<usize>, storage_offset: Option<usize>) =>
        as_strided(&this, size, stride, storage_offset);
    "resize_" (this: Handle, size: Shape, memory_format: MemoryFormat = MemoryFormat::Contiguous) =>
        resize(this, size, memory_format);

    "view_as_real" (this: Handle) => as_real(&this);
    "view_as_complex" (this: Handle) => this.view(Tensor::view_as_complex, |_, new| new.view_as_real());
    "real" (this: Handle) => if this.get()?.is_complex() { select(&as_real(&this)?, -1, 0)? } else { this };
    "imag" (this: Handle) => select(&as_real(&this)?, -1, 1);

    // These give their input itself when there is nothing to do.
    "contiguous" (this: Handle, memory_format: MemoryFormat = MemoryFormat::Contiguous) =>
        convert(this, memory_format.into());
    "type_as" (this: Handle, other) => convert(this, (&other).into());
    "to.dtype" (this: Handle, dtype: DType, non_blocking: bool = false, copy: bool = false,
        memory_format: Option<MemoryFormat>) =>
        convert(this, TensorOptions { non_blocking, copy, memory_format, ..dtype.into() });
    "to.device" (this: Handle, device: Device, dtype: DType, non_blocking: bool = false, copy: bool = false,
        memory_format: Option<MemoryFormat>) =>
        convert(this, TensorOptions { non_blocking, copy, memory_format, ..(dtype, device).into() });
    "to.other" (this: Handle, other, non_blocking: bool = false, copy: bool = false,
        memory_format: Option<MemoryFormat>) =>
        convert(this, TensorOptions { non_blocking, copy, memory_format, ..(&other).into() });
    "to.dtype_layout" (this: Handle, non_blocking: bool = false, copy: bool = false; ..options) =>
        convert(this, TensorOptions { non_blocking, copy, ..options });
    "positive resolve_conj resolve_neg" (this: Handle) => this;
}

/// The shape of a tensor argument.
struct Sizes(Shape);

/// Whether the first two dimensions of a grid are swapped.
struct IsCartesian(bool);

readers! {
    IsCartesian, "\"ij\" or \"xy\"" {
        Value::None => IsCartesian(false),
        Value::Str(order) if order == "ij" || order == "xy" => IsCartesian(order == "xy"),
    }
    Sizes, "a tensor" { Value::Tensor(handle) => Sizes(handle.get()?.shape().clone()) }
}

fn reshaping(this: &Handle, read: impl Read) -> Result<Handle> {
    this.view(read, |old, new| new.reshape(old.shape()))
}

fn at_least_2d(x: &Tensor) -> Result<Tensor> {
    if x.dim() < 2 { x.reshape([1, x.numel()]) } else { Ok(x.clone()) }
}

/// A view if the strides allow, as in PyTorch.
fn view_or_copy(this: &Handle, read: impl Read) -> Result<Handle> {
    let (old, view) = (this.get()?, reshaping(this, read)?);
    let new = view.get()?;
    Ok(if old.data.layout.reshape(new.shape()).is_some() { view } else { Handle::new(new) })
}

/// A view that undoes itself.
fn involution(this: &Handle, read: impl Read + Copy) -> Result<Handle> {
    this.view(read, move |_, new| read(new))
}

fn permute(this: &Handle, dims: Vec<isize>) -> Result<Handle> {
    let old = this.get()?;
    let order = dims.iter().map(|&dim| old.shape().axis("", dim)).collect::<Result<Vec<_>>>()?;
    this.view(move |x| x.permute(&dims), move |_, new| new.permuted("permute", inverse(&order)))
}

fn slice(this: &Handle, dim: isize, start: isize, end: isize, step: isize) -> Result<Handle> {
    this.view(
        move |x| x.slice(dim, start, end, step),
        move |old, new| old.slice_scatter(new, dim, start, end, step),
    )
}

fn select(this: &Handle, dim: isize, index: isize) -> Result<Handle> {
    this.view(move |x| x.select(dim, index), move |old, new| old.select_scatter(new, dim, index))
}

fn as_real(this: &Handle) -> Result<Handle> {
    this.view(Tensor::view_as_real, |_, new| new.contiguous().view_as_complex())
}

/// The views that are `pieces`, which lie end to end along `dim`.
fn parts(this: &Handle, dim: isize, pieces: Vec<Tensor>) -> Result<Vec<Handle>> {
    let mut end = 0;
    let part = |piece: &Tensor| {
        let start = end;
        end += piece.size(dim)? as isize;
        slice(this, dim, start, end, 1)
    };
    pieces.iter().map(part).collect()
}

fn meshgrid(vectors: &[Handle], is_cartesian: bool) -> Result<Vec<Handle>> {
    let values = vectors.iter().map(Handle::get).collect::<Result<Vec<_>>>()?;
    let swapped = isize::from(is_cartesian && vectors.len() > 1);
    let grid = |(axis, model): (usize, &Tensor)| {
        let shape = model.shape().clone();
        let line: Shape = (0..shape.len()).map(|at| if at == axis { shape[at] } else { 1 }).collect();
        vectors[axis].pick(move |x| x.reshape(&line).expand(&shape).transpose(0, swapped))
    };
    Tensor::meshgrid(&values)?.iter().enumerate().map(grid).collect()
}

fn convert(this: Handle, options: TensorOptions) -> Result<Handle> {
    let old = this.get()?;
    let new = old.to(options)?;
    Ok(if std::sync::Arc::ptr_eq(&old.data, &new.data) { this } else { Handle::new(new) })
}

/// The elements of `this`'s base, as a vector in the order of memory.
fn storage(this: &Handle) -> Result<Handle> {
    if this.reaches_base() { flattened(&this.base()) } else { no_grad(|| flattened(&this.base())) }
}

fn flattened(this: &Handle) -> Result<Handle> {
    let layout = this.get()?.data.layout.clone();
    if !layout.is_dense() {
        let Layout { shape, strides, .. } = layout;
        return refuse(format!(
            "the base {shape} has strides {strides:?}, with gaps or repeats; clone it first"
        ));
    }
    let ordered = permute(this, layout.order().iter().map(|&axis| axis as isize).collect())?;
    reshaping(&ordered, |x| x.reshape([-1]))
}

/// Where the first element of `this` lies in [`storage`].
pub(super) fn storage_offset(this: &Handle) -> Result<usize> {
    let (view, base) = (this.get()?, this.base().get()?);
    if view.numel() == 0 {
        return Ok(0);
    }
    if std::sync::Arc::ptr_eq(&view.data.storage, &base.data.storage) {
        return Ok(view.data.layout.offset.saturating_sub(base.data.layout.offset));
    }
    // One of the steps had to copy.
    let strides = Layout::ordered(base.shape().clone(), base.data.layout.order().into_iter()).strides;
    let positions = Tensor::arange(0, base.numel(), 1).as_strided(base.shape(), &strides[..], 0)?;
    Ok(this.replay(positions).reshape([-1]).select(0, 0)?.item::<i64>()? as usize)
}

pub(super) fn as_strided(
    this: &Handle,
    size: Shape,
    stride: Vec<usize>,
    offset: Option<usize>,
) -> Result<Handle> {
    let offset = offset.map_or_else(|| storage_offset(this), Ok)?;
    if this.reaches_base() || !this.get()?.requires_grad() {
        return storage(this)?.pick(move |x| x.as_strided(&size, &stride, offset));
    }
    // Its history starts at a view, so gradients can reach only the elements of that.
    let before = || Error::gradient("", "the result starts before the tensor that requires a gradient");
    let offset = offset.checked_sub(storage_offset(this)?).ok_or_else(before)?;
    flattened(this)?.pick(move |x| x.as_strided(&size, &stride, offset))
}

/// A tensor that outgrows its storage takes the values along to a new one, and leaves its aliases behind.
fn resize(this: Handle, size: Shape, format: MemoryFormat) -> Result<Handle> {
    Layout::check("", &size)?;
    if *this.get()?.shape() == size && format == MemoryFormat::Contiguous {
        return Ok(this);
    }
    let (offset, mut memory) = (storage_offset(&this)?, storage(&this)?);
    let missing = (offset + size.numel()).saturating_sub(memory.get()?.numel());
    if missing > 0 {
        memory = Handle::new(memory.get()?.pad([0, missing])?);
    }
    let strides = Layout::ordered(size.clone(), format.order_of("", &size)?.into_iter()).strides;
    this.rebind(&memory.pick(move |x| x.as_strided(&size, &strides[..], offset))?);
    Ok(this)
}

fn cut_at(this: &Handle, dim: isize, indices: &[isize]) -> Result<Vec<Handle>> {
    let bounds = [0].iter().chain(indices).zip(indices.iter().chain(&[isize::MAX]));
    bounds.map(|(&start, &end)| slice(this, dim, start, end, 1)).collect()
}

fn cut_evenly(this: &Handle, dim: isize, sections: usize) -> Result<Value> {
    match this.get()?.size(dim)? {
        size if size.is_multiple_of(sections) => {
            parts(this, dim, this.get()?.tensor_split(sections, dim)?).value()
        }
        size => refuse(format!("got {sections} sections; they must divide the size {size}")),
    }
}

fn horizontal(this: &Handle) -> Result<isize> {
    Ok(isize::from(this.get()?.dim() > 1))
}

fn vertical(this: &Handle) -> Result<isize> {
    this.get()?.size(1).map(|_| 0)
}

//! Operators that move elements: joins, pads, gathers and scatters.

use super::*;

table! {
    "cat concat concatenate" (tensors: Vec<Tensor>, dim: isize = 0) => Tensor::cat(&tensors, dim);
    "stack" (tensors: Vec<Tensor>, dim: isize = 0) => Tensor::stack(&tensors, dim);
    "hstack" (tensors: Vec<Tensor>) => Tensor::hstack(&tensors);
    "vstack row_stack" (tensors: Vec<Tensor>) => Tensor::vstack(&tensors);
    "dstack" (tensors: Vec<Tensor>) => Tensor::dstack(&tensors);
    "column_stack" (tensors: Vec<Tensor>) => Tensor::column_stack(&tensors);
    "cartesian_prod" (tensors: Vec<Tensor>) => match Tensor::meshgrid(&tensors)? {
        grids if grids.len() == 1 => grids[0].clone(),
        grids => Tensor::stack(&grids, -1).flatten(0, -2)?,
    };

    "flip" (this, dims: Dims) => this.flip(dims);
    "fliplr" (this) => this.flip(1);
    "flipud" (this) => this.size(0).and_then(|_| this.flip(0));
    "roll" (this, shifts: Dims, dims: Dims = vec![]) => this.roll(shifts, dims);
    "rot90" (this, k: isize = 1, dims: Dims = vec![0, 1]) => match dims[..] {
        [from, to] => this.rot90(k, [from, to]),
        _ => refuse(format!("argument `dims`: got {dims:?}; it must be two dimensions")),
    };
    "repeat" (this, repeats: Shape) => this.repeat(repeats);
    "tile" (this, dims: Shape) => this.tile(dims);
    "repeat_interleave.self_int" (this, repeats: Term, dim: Option<isize>, _output_size: Value) =>
        along(&this, dim)?.repeat_interleave(repeats, dim.unwrap_or(0));
    "tril" (this, diagonal: isize = 0) => this.tril(diagonal);
    "triu" (this, diagonal: isize = 0) => this.triu(diagonal);
    "diag" (this, diagonal: isize = 0) => this.diag(diagonal);
    "diagflat" (this, offset: isize = 0) => this.reshape([-1]).diag_embed(offset, 0, 1);
    "block_diag" (tensors: Vec<Tensor>) => block_diagonal(&tensors);
    "diag_embed" (this, offset: isize = 0, dim1: isize = -2, dim2: isize = -1) =>
        this.diag_embed(offset, dim1, dim2).contiguous();

    "constant_pad_nd" (this, pad: Dims, value: Scalar = 0.into()) =>
        this.pad_with(pad, PadMode::Constant(value));
    "reflection_pad1d reflection_pad2d reflection_pad3d" (this, padding: Dims) =>
        this.pad_with(padding, PadMode::Reflect);
    "replication_pad1d replication_pad2d replication_pad3d" (this, padding: Dims) =>
        this.pad_with(padding, PadMode::Replicate);
    "pad" (this, pad: Dims, mode: PadMode = PadMode::Constant(0.into()), value: Option<Scalar>) =>
        this.pad_with(pad, match (mode, value) {
            (PadMode::Constant(_), Some(value)) => PadMode::Constant(value),
            _ => mode,
        });

    "index.Tensor _unsafe_index.Tensor" (this, indices: Vec<TensorIndex>) => this.index(indices);
    "index_select" (this, dim: isize, index) => this.index_select(dim, &index);
    "gather" (this, dim: isize, index, _sparse_grad: Value) => this.gather(dim, &index);
    "take" (this, index) => this.take(&index);
    "take_along_dim" (this, indices, dim: Option<isize>) =>
        along(&this, dim)?.take_along_dim(&along(&indices, dim)?, dim.unwrap_or(0));
    "embedding" (weight, indices, padding_idx: i64 = -1, scale_grad_by_freq: bool = false, _sparse: Value) =>
        embedding(&weight, &indices, padding_idx, scale_grad_by_freq);
    "nonzero_static" (this, size: usize, fill_value: i64 = -1) => {
        let positions = this.nonzero_static(size)?;
        let is_spare = Tensor::arange(0, size, 1).ge(this.count_nonzero()).unsqueeze(1)?;
        positions.masked_fill(&is_spare, fill_value)
    };

    "index_put _unsafe_index_put" (this, indices: Vec<TensorIndex>, values, accumulate: bool = false) =>
        match Masked::of(&this, &indices).and_then(|masked| masked.put(&this, &values, accumulate)) {
            Some(result) => result,
            None if accumulate => this.index_accumulate(indices, values),
            None => this.index_put(indices, values),
        };
    "masked_scatter" (this, mask, source) => this.masked_scatter(&mask, &source);
    "index_add" (this, dim: isize, index, source, alpha: Option<Scalar>) => match factor(alpha) {
        Some(alpha) => this.index_add(dim, &index, source.mul(alpha)),
        None => this.index_add(dim, &index, source),
    };
    "index_copy" (this, dim: isize, index, source) => this.index_copy(dim, &index, source);
    "index_fill.int_Scalar index_fill.int_Tensor" (this, dim: isize, index, value: Term) =>
        this.index_fill(dim, &index, value);
    "index_reduce" (this, dim: isize, index, source, reduce: ScatterReduce, include_self: bool = true) =>
        this.index_reduce(dim, &index, &source, reduce, include_self);
    "scatter.src" (this, dim: isize, index, src) => this.scatter(dim, &index, src);
    "scatter.value" (this, dim: isize, index, value: Scalar) => this.scatter(dim, &index, value);
    "scatter_add" (this, dim: isize, index, src) => this.scatter_add(dim, &index, src);
    "scatter_reduce.two" (this, dim: isize, index, src, reduce: ScatterReduce, include_self: bool = true) =>
        this.scatter_reduce(dim, &index, &src, reduce, include_self);
    "select_scatter" (this, src, dim: isize, index: isize) =>
        this.select_scatter(&src.to(&this)?, dim, index);
    "slice_scatter" (this, src, dim: isize = 0, start: isize = 0, end: isize = isize::MAX,
        step: Step = Step(1)) =>
        this.slice_scatter(&src.to(&this)?, dim, start, end, step.0);
    "diagonal_scatter" (this, src, offset: isize = 0, dim1: isize = 0, dim2: isize = 1) =>
        this.diagonal_scatter(src, offset, dim1, dim2);
    "as_strided_scatter" (this, src, size: Shape, stride: Vec<usize>, storage_offset: Option<usize>) => {
        let base = Handle::new(this.copy()?);
        views::as_strided(&base, size, stride, storage_offset)?.set(&src.to(&this)?)?;
        base
    };
}

readers! {
    TensorIndex, "a tensor or nothing" {
        Value::None => (..).into(),
        Value::Tensor(index) => index.get()?.into(),
    }
    PadMode, "\"constant\", \"reflect\", \"replicate\" or \"circular\"" {
        Value::Str(mode) if mode == "constant" => PadMode::Constant(0.into()),
        Value::Str(mode) if mode == "reflect" => PadMode::Reflect,
        Value::Str(mode) if mode == "replicate" => PadMode::Replicate,
        Value::Str(mode) if mode == "circular" => PadMode::Circular,
    }
    ScatterReduce, "\"sum\", \"prod\", \"mean\", \"amax\" or \"amin\"" {
        Value::Str(how) if how == "sum" => ScatterReduce::Sum,
        Value::Str(how) if how == "prod" => ScatterReduce::Prod,
        Value::Str(how) if how == "mean" => ScatterReduce::Mean,
        Value::Str(how) if how == "amax" => ScatterReduce::Amax,
        Value::Str(how) if how == "amin" => ScatterReduce::Amin,
    }
}

/// `x`, flattened if no dimension is given.
pub(super) fn along(x: &Tensor, dim: Option<isize>) -> Result<Tensor> {
    if dim.is_some() { Ok(x.clone()) } else { x.reshape([-1]) }
}

/// An index such as `[:, mask]`, with one tensor, which is a mask that fits.
struct Masked<'a> {
    mask: &'a Tensor,
    /// The sizes before those of the mask, and after them.
    outer: &'a [usize],
    inner: &'a [usize],
}

impl<'a> Masked<'a> {
    fn of(x: &'a Tensor, indices: &'a [TensorIndex]) -> Option<Masked<'a>> {
        let mut tensors = indices.iter().enumerate().filter_map(|(at, index)| match index {
            TensorIndex::Tensor(tensor) => Some((at, tensor)),
            _ => None,
        });
        let (Some((at, mask)), None) = (tensors.next(), tensors.next()) else { return None };
        let (outer, rest) = x.shape().split_at_checked(at)?;
        let inner = rest.strip_prefix(&mask.shape()[..])?;
        (mask.dtype() == DType::Bool).then_some(Masked { mask, outer, inner })
    }

    /// `x` with `values` put here, in a way that does not count the mask and so can be traced.
    fn put(&self, x: &Tensor, values: &Tensor, accumulate: bool) -> Option<Result<Tensor>> {
        let (outer, inner) = (self.outer, self.inner);
        let shared = Shape::from([outer, &[1], inner].concat());
        if values.data.layout.expand(&shared).is_none() {
            let count = *values.shape().iter().rev().nth(inner.len())?;
            return self.mask.is_placeholder().then(|| self.put_each(x, values, count, accumulate));
        }
        let choose = || {
            let lined_up = [outer, &vec![1; self.mask.dim()], inner].concat();
            let values = values.to(x).expand(&shared).reshape(lined_up)?;
            let mask = self.mask.reshape([&self.mask.shape()[..], &vec![1; inner.len()]].concat());
            mask.where_cond(if accumulate { x.add(values)? } else { values }, x)
        };
        Some(choose())
    }

    /// The values say how many places there must be. With any other number the positions are out of range, so
    /// that a plan fails as well.
    fn put_each(&self, x: &Tensor, values: &Tensor, count: usize, accumulate: bool) -> Result<Tensor> {
        let (mask, all) = (self.mask.flatten(0, -1)?, self.mask.numel());
        let positions = mask.nonzero_static(count).squeeze_dim(1).masked_fill(&mask.sum().ne(count)?, all)?;
        let flat = x.reshape([self.outer, &[all], self.inner].concat())?;
        let index = flat.entries_at("", self.outer.len() as isize, positions.into())?;
        if accumulate { flat.index_accumulate(index, values) } else { flat.index_put(index, values) }
            .reshape(x.shape())
    }
}

/// The options change the gradient alone.
fn embedding(weight: &Tensor, indices: &Tensor, padding: i64, by_frequency: bool) -> Result<Tensor> {
    let vectors = indices.embedding(weight)?;
    if !vectors.requires_grad() || padding < 0 && !by_frequency {
        return Ok(vectors);
    }
    let shares = backward::gradient_shares(indices, weight.size(0)?, padding, by_frequency).to(&vectors)?;
    vectors.sub(vectors.detach()).mul(shares).add(vectors.detach())
}

fn block_diagonal(blocks: &[Tensor]) -> Result<Tensor> {
    if blocks.is_empty() {
        return Tensor::zeros([1, 0]);
    }
    let width = |block: &Tensor| block.shape().last().copied().unwrap_or(1);
    let (total, mut before) = (blocks.iter().map(width).fold(0, usize::saturating_add), 0);
    let mut bands = Vec::new();
    for block in blocks {
        if block.dim() > 2 {
            return refuse(format!("got {}; a block has at most two dimensions", block.shape()));
        }
        let matrix = if block.dim() == 2 { block.clone() } else { block.reshape([1, block.numel()])? };
        bands.push(matrix.pad([before, total - before - width(block)])?);
        before += width(block);
    }
    Tensor::cat(&bands, 0)
}

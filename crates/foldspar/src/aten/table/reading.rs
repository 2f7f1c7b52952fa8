//! Operators that read the values of a tensor, and so cannot be traced.

use super::indexing::along;
use super::metadata::require;
use super::*;
use crate::nn::{BagMode, Bags};
use crate::tensor::wrap_index;

table! {
    "item _local_scalar_dense" (this) => match this.numel() {
        1 => Ok(this.readable("")?.scalars()?[0]),
        count => refuse(format!("got a tensor of {count} elements; it must have one")),
    };
    "is_nonzero" (this) => this.is_nonzero();
    "equal" (this, other) => this.equal(&other);
    "allclose" (this, other, rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = false) =>
        this.allclose_with(other, CloseOptions { rtol, atol, equal_nan });
    "_assert_async" (this) => require(this.is_nonzero()?, || "an assertion of the model failed".into());
    "_assert_async.msg" (this, assert_msg: String) => require(this.is_nonzero()?, || assert_msg);
    "nonzero argwhere" (this) => this.nonzero();
    "nonzero_numpy" (this) => this.at_least_1d().nonzero().unbind(1);
    "where" (condition) => condition.at_least_1d().nonzero().unbind(1);
    "masked_select" (this, mask) => this.masked_select(&mask);
    "view.dtype" (this: Handle, dtype: DType) =>
        this.view(move |x| reinterpreted(x, dtype), |old, new| reinterpreted(new, old.dtype()));
    "_grouped_mm" (this, mat2, offs: Option<Tensor>, bias: Option<Tensor>, out_dtype: Option<DType>) =>
        match (offs, bias) {
            (_, Some(_)) => refuse("argument `bias`: got a tensor; add it to the result instead"),
            (Some(ends), None) => grouped_product(&this, &mat2, &ends),
            (None, None) => this.bmm(&mat2),
        }.to(out_dtype.unwrap_or(this.dtype()));
    "quantile quantile.scalar" (this, q: Term, dim: Option<isize>, keepdim: bool = false,
        interpolation: QuantileMethod = QuantileMethod::Linear) =>
        this.quantile_with(q, QuantileOptions { dim, keepdim, interpolation, ignore_nan: false }).contiguous();
    "repeat_interleave.Tensor" (repeats, _output_size: Value) =>
        Tensor::arange_with(0, repeats.numel(), 1, &repeats).repeat_interleave(&repeats, 0);
    "repeat_interleave.self_Tensor" (this, repeats, dim: Option<isize>, _output_size: Value) =>
        along(&this, dim)?.repeat_interleave(repeats, dim.unwrap_or(0));
    "one_hot" (this, num_classes: i64 = -1) => {
        let classes =
            if num_classes == -1 { this.max()?.item::<i64>()?.saturating_add(1) } else { num_classes };
        this.one_hot(classes.max(0) as usize)
    };
    "bincount" (this, weights: Option<Tensor>, minlength: usize = 0) =>
        this.bincount(weights.as_ref(), minlength);
    "histc" (this, bins: usize = 100, min: f64 = 0.0, max: f64 = 0.0) => this.histc(bins, min, max);
    "randperm" (n: usize; ..options) => Tensor::randperm(n).to(options);
    "bernoulli" (this, _generator: Value) => this.bernoulli();
    "normal.Tensor_Tensor normal.float_Tensor" (mean: Term, std: Term, _generator: Value) =>
        mean.beside(&std).normal(std);
    "multinomial" (this, num_samples: usize, replacement: bool = false, _generator: Value) =>
        this.multinomial(num_samples, replacement);
    "_unique2" (this, _sorted: Value, return_inverse: bool = false, return_counts: bool = false) =>
        unique(&this, UniqueOptions::new(), [return_inverse, return_counts]);
    "unique_dim" (this, dim: isize, _sorted: Value, _return_inverse: Value, _return_counts: Value) =>
        unique(&this, UniqueOptions::new().dim(dim), [true; 2]);
    "unique_consecutive" (this, return_inverse: bool = false, return_counts: bool = false, dim: Option<isize>) => {
        let is_along = dim.is_some_and(|dim| (dim, this.dim()) != (0, 1));
        let wanted = [return_inverse, return_counts].map(|flag| flag || is_along);
        unique(&this, UniqueOptions { dim, consecutive: true }, wanted)
    };
    "_embedding_bag _embedding_bag_forward_only embedding_bag" (weight, indices, offsets,
        _scale_grad_by_freq: Value, mode: BagMode = BagMode::Sum, _sparse: Value,
        per_sample_weights: Option<Tensor>, include_last_offset: bool = false, padding_idx: i64 = -1) => {
        let bags = Bags { padding: usize::try_from(padding_idx).ok(), mode, include_last_offset };
        with_unused(bags.forward(&weight, &indices, &offsets, per_sample_weights.as_ref())?)
    };
    // Here a negative row counts from the end. Above it means none.
    "embedding_bag.padding_idx" (weight, indices, offsets, _scale_grad_by_freq: Value, mode: BagMode,
        _sparse: Value, per_sample_weights: Option<Tensor>, include_last_offset: bool,
        padding_idx: Option<isize>) => {
        let rows = Shape::from([weight.size(0)?]);
        let padding = padding_idx.map(|row| wrap_index("", &rows, 0, row)).transpose()?;
        let bags = Bags { padding, mode, include_last_offset };
        with_unused(bags.forward(&weight, &indices, &offsets, per_sample_weights.as_ref())?)
    };
}

readers! {
    QuantileMethod, "\"linear\", \"lower\", \"higher\", \"nearest\" or \"midpoint\"" {
        Value::Str(how) if how == "linear" => QuantileMethod::Linear,
        Value::Str(how) if how == "lower" => QuantileMethod::Lower,
        Value::Str(how) if how == "higher" => QuantileMethod::Higher,
        Value::Str(how) if how == "nearest" => QuantileMethod::Nearest,
        Value::Str(how) if how == "midpoint" => QuantileMethod::Midpoint,
    }
    BagMode, "0 (sum), 1 (mean) or 2 (max)" {
        Value::Int(0) => BagMode::Sum,
        Value::Int(1) => BagMode::Mean,
        Value::Int(2) => BagMode::Max,
    }
}

/// The bytes of each row of `x`, read as `dtype`.
fn reinterpreted(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype == DType::Bool {
        // A byte that is neither 0 nor 1 is no valid bool.
        return reinterpreted(x, DType::U8).ne(0);
    }
    let (from, to) = (x.element_size(), dtype.element_size());
    let shape = match x.shape().last() {
        _ if from == to => x.shape().clone(),
        Some(last) if (last * from).is_multiple_of(to) => x.shape().with(x.dim() - 1, last * from / to),
        _ => {
            return refuse(format!("got {} {}; its rows must be whole {dtype} values", x.dtype(), x.shape()));
        }
    };
    // The copy starts its own memory, which is aligned for any type.
    let bytes =
        x.readable("")?.detach().to(TensorOptions { copy: true, ..MemoryFormat::Contiguous.into() })?;
    Tensor::within(bytes.data.storage.clone(), foldspar_core::Layout::contiguous(shape), dtype)
}

/// The rows of `x` up to each of `ends` times the next of `matrices`, as in a mixture of experts. Rows after the
/// last end give zeros.
pub(super) fn grouped_product(x: &Tensor, matrices: &Tensor, ends: &Tensor) -> Result<Tensor> {
    let bounds = [vec![0], ends.to(DType::I64)?.to_vec::<i64>()?].concat();
    if (x.dim(), matrices.dim()) != (2, 3) || matrices.size(0)? != ends.numel() || !bounds.is_sorted() {
        let got = format!("got {}, {} and {} offsets", x.shape(), matrices.shape(), ends.numel());
        return refuse(format!(
            "{got}; it takes rows, a stack of matrices, and a rising offset for each matrix"
        ));
    }
    let mut parts = Vec::new();
    for (group, bounds) in (0..).zip(bounds.windows(2)).filter(|(_, bounds)| bounds[0] < bounds[1]) {
        let rows = x.narrow(0, bounds[0] as isize, (bounds[1] - bounds[0]) as usize);
        parts.push(rows.mm(&matrices.select(0, group)?)?);
    }
    let spare = x.size(0)? - bounds[ends.numel()] as usize;
    parts.push(Tensor::zeros_with([spare, matrices.size(2)?], x)?);
    Tensor::cat(&parts, 0)
}

/// The other results of an embedding bag serve only PyTorch's own backward operator.
fn with_unused(pooled: Tensor) -> Result<Vec<Tensor>> {
    let unused = Tensor::zeros_with([0], (DType::I64, pooled.device()))?;
    Ok(vec![pooled, unused.clone(), unused.clone(), unused])
}

/// The values, the inverse and the counts. One of the last two that is not `wanted` is empty.
fn unique(x: &Tensor, options: UniqueOptions, wanted: [bool; 2]) -> Result<Vec<Tensor>> {
    let Unique { values, inverse, counts, .. } = x.unique_with(options)?;
    let keep = |(result, is_wanted)| if is_wanted { Ok(result) } else { Tensor::zeros_with([0], &result) };
    [Ok(values)].into_iter().chain([inverse, counts].into_iter().zip(wanted).map(keep)).collect()
}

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
    "masked_scatter" (this, mask, source) => this.masked_scatter(&mask, &source);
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
    "_unique2" (this, _sorted: Value, _return_inverse: Value, _return_counts: Value) =>
        unique(&this, UniqueOptions::new());
    "unique_consecutive" (this, _return_inverse: Value, _return_counts: Value, dim: Option<isize>) =>
        unique(&this, UniqueOptions { dim, consecutive: true });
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
    BagMode, "0 (sum), 1 (mean) or 2 (max)" {
        Value::Int(0) => BagMode::Sum,
        Value::Int(1) => BagMode::Mean,
        Value::Int(2) => BagMode::Max,
    }
}

/// The other results of an embedding bag serve only PyTorch's own backward operator.
fn with_unused(pooled: Tensor) -> Result<Vec<Tensor>> {
    let unused = Tensor::zeros_with([0], (DType::I64, pooled.device()))?;
    Ok(vec![pooled, unused.clone(), unused.clone(), unused])
}

/// All three results, whichever were asked for. PyTorch leaves the others unspecified.
fn unique(x: &Tensor, options: UniqueOptions) -> Result<Vec<Tensor>> {
    x.unique_with(options).map(|Unique { values, inverse, counts, .. }| vec![values, inverse, counts])
}

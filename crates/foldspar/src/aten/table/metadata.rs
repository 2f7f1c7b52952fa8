//! Operators on sizes and other facts that are known without reading a tensor.

use super::*;

table! {
    "sym_size.int size.int" (this, dim: isize) => this.size(dim);
    "sym_numel numel" (this) => this.numel();
    "sym_stride.int" (this, dim: isize) => this.strides()[this.existing_axis("", dim)?] as i64;
    "sym_storage_offset" (this: Handle) => views::storage_offset(&this);
    "sym_is_contiguous" (this, memory_format: MemoryFormat = MemoryFormat::Contiguous) =>
        this.is_contiguous_in(memory_format);
    "_shape_as_tensor" (this) =>
        Tensor::from_vec([this.dim()], this.shape().iter().map(|&size| size as i64).collect());
    "_assert_scalar" (this: bool, assert_msg: String) => require(this, || assert_msg);
    "sym_constrain_range" (size: i64, min: i64 = i64::MIN, max: i64 = i64::MAX) => within(size, min, max);
    "sym_constrain_range_for_size" (size: i64, min: i64 = 0, max: i64 = i64::MAX) => within(size, min, max);
    // Strides are ours to choose, and so is the device that a model runs on.
    "_assert_tensor_metadata" (a, size: Option<Shape>, _stride: Value, dtype: Option<DType>, _device: Value,
        _layout: Value) => {
        let (size, dtype) = (size.unwrap_or(a.shape().clone()), dtype.unwrap_or(a.dtype()));
        let complaint = || format!("got {} {}; it must be {dtype} {size}", a.dtype(), a.shape());
        require(size == *a.shape() && dtype == a.dtype(), complaint)
    };
}

pub(super) fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { refuse(complaint()) }
}

fn within(size: i64, min: i64, max: i64) -> Result<()> {
    require((min..=max).contains(&size), || format!("got {size}; it must be from {min} to {max}"))
}

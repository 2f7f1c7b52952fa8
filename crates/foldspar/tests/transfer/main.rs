//! Tests of CUDA memory and of transfer. They are a binary of their own, small enough to carry to a machine with a GPU.
#![cfg(target_os = "linux")]

mod comm;
mod cuda;
mod double;
#[path = "../api/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros)]
mod support;

use foldspar::prelude::*;

/// Distinct small values, which every dtype but bool tells apart.
fn counting(shape: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::arange(0, shape.iter().product::<usize>(), 1).remainder(101).reshape(shape).to(dtype)
}

/// Asserts equal shapes, dtypes and values, wherever the tensors are.
#[track_caller]
fn assert_same(got: &Tensor, want: &Tensor, what: &str) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{what}");
    let is_same = got.to_cpu().eq(want.to_cpu()).all().is_nonzero().unwrap();
    assert!(is_same, "{what}\n got: {got}\nwant: {want}");
}

/// A name, and a view of a tensor of shape `[4, 6, 8]`.
type View = (&'static str, fn(&Tensor) -> Result<Tensor>);

const VIEWS: [View; 9] = [
    ("whole", |x| Ok(x.clone())),
    ("later rows", |x| x.narrow(0, 1, 2)),
    ("short rows", |x| x.narrow(2, 1, 4)),
    ("aligned short rows", |x| x.narrow(2, 4, 4)),
    ("permuted", |x| x.permute([2, 0, 1])),
    ("column", |x| x.select(2, 3)),
    ("one element", |x| x.select(0, 1).select(0, 2).select(0, 3)),
    ("repeated", |x| x.narrow(1, 2, 1).expand([4, 5, 8])),
    ("empty", |x| x.narrow(1, 0, 0)),
];

//! Each refusal names the operation that was called, and what it got.

use foldspar::ErrorKind::{self, DType as Type, Index, Memory, Shape, Value};
use foldspar::prelude::*;

use super::vector;

const HUGE: usize = usize::MAX;

macro_rules! refused {
    ($($call:expr => $kind:expr, $op:literal, $words:literal;)*) => {
        check(&[$((stringify!($call), $call.err(), $kind, $op, $words)),*])
    };
}

fn check(rows: &[(&str, Option<foldspar::Error>, ErrorKind, &str, &str)]) -> Result<()> {
    let wrong = rows.iter().filter(|(_, error, kind, op, words)| {
        !error.as_ref().is_some_and(|e| e.kind() == *kind && e.op() == *op && e.message().contains(words))
    });
    let wrong: Vec<String> = wrong
        .map(|(call, error, ..)| format!("{call}: {:?}", error.as_ref().map(|e| (e.kind(), e))))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

/// A 2 by 3 matrix, an integer vector and a complex one.
fn operands() -> Result<(Tensor, Tensor, Tensor)> {
    Ok((Tensor::ones([2, 3])?, vector([1, 0, 5]), Tensor::ones_with([3], DType::C64)?))
}

#[test]
fn elementwise_functions_refuse_bad_input() -> Result<()> {
    let (x, n, z) = operands()?;
    refused! {
        x.add(x.t()) => Shape, "add", "[3, 2]";
        x.gt(0).neg() => Type, "neg", "bool";
        n.floor_divide(&n) => Value, "floor_divide", "zero";
        n.trunc_divide(0) => Value, "trunc_divide", "zero";
        n.remainder(0) => Value, "remainder", "zero";
        n.pow(-1) => Value, "pow", "-1";
        x.bitwise_and(1) => Type, "bitwise_and", "float32";
        x.gcd(2) => Type, "gcd", "float32";
        z.lt(0) => Type, "lt", "complex64";
        z.clamp(0, 1) => Type, "clamp", "complex64";
        n.to(DType::I8).clamp_min(200) => Value, "clamp_min", "200";
        n.to(DType::U8).clamp(-5, -1) => Value, "clamp", "-1";
        n.to(DType::U8).threshold(-1.0, 0.0) => Value, "threshold", "-1";
        n.gt(0).where_cond(300, n.to(DType::U8)) => Value, "where_cond", "300";
        z.erf() => Type, "erf", "complex64";
        n.round_decimals(1) => Type, "round", "int64";
        n.to(DType::U8).maximum(300) => Value, "maximum", "does not fit";
        x.imag() => Type, "imag", "float32";
        Tensor::complex(&x, &n) => Type, "complex", "int64";
        x.view_as_complex() => Shape, "view_as_complex", "[2, 3]";
        x.mvlgamma(0) => Value, "mvlgamma", "0";
        x.isclose_with(1, CloseOptions::new().rtol(-1.0)) => Value, "isclose", "-1";
        x.allclose(x.t()) => Shape, "allclose", "[3, 2]";
        n.where_cond(1, 2) => Type, "where_cond", "int64";
        n.to(DType::I8).masked_fill(&n.gt(0)?, 300) => Value, "masked_fill", "300";
        n.clone().div_(2) => Type, "div_", "float32";
        n.clone().add_(x.to(DType::I64)) => Shape, "add_", "[2, 3]";
        n.clone().fill_(f64::NAN) => Value, "fill_", "NaN";
        x.clone().with_grad().exp_() => ErrorKind::Gradient, "exp_", "leaf";
    }
}

#[test]
fn constructors_refuse_bad_input() -> Result<()> {
    let (x, n, _) = operands()?;
    refused! {
        Tensor::zeros([HUGE, 2]) => Shape, "zeros", "overflows";
        Tensor::empty([1 << 55]) => Memory, "empty", "";
        Tensor::ones(vec![1; 65]) => Shape, "ones", "65";
        Tensor::full_with([1], 256, DType::U8) => Value, "full", "256";
        x.to(foldspar::MemoryFormat::ChannelsLast) => Shape, "to", "[2, 3]";
        Tensor::arange(0, 1, 0) => Value, "arange", "by 0";
        Tensor::arange(i64::MIN, i64::MAX, 1) => Shape, "arange", "overflows";
        Tensor::eye(HUGE) => Shape, "eye", "overflows";
        Tensor::linspace(0.0, 1.0, HUGE) => Shape, "linspace", "overflows";
        Tensor::tril_indices(HUGE, 2, 0) => Shape, "tril_indices", "overflows";
        n.one_hot(5) => Index, "one_hot", "index 5";
        Tensor::meshgrid(&[&x]) => Shape, "meshgrid", "[2, 3]";
        n.rand_like() => Type, "rand_like", "int64";
        Tensor::randint(3, 3, [1]) => Value, "randint", "3..3";
        Tensor::randint_with(0, 257, [1], DType::U8) => Value, "randint", "uint8";
        Tensor::randperm(HUGE) => Shape, "randperm", "overflows";
        x.mul(2).bernoulli() => Value, "bernoulli", "is 2";
        x.normal(-1) => Value, "normal", "-1";
        x.clone().uniform_(1.0, 0.0) => Value, "uniform_", "-1";
        x.clone().exponential_(0.0) => Value, "exponential_", "inf";
        x.multinomial(4, false) => Shape, "multinomial", "4 from [2, 3]";
        x.mul(0).multinomial(1, true) => Value, "multinomial", "sums to 0";
    }
}

#[test]
fn reductions_refuse_bad_input() -> Result<()> {
    let (x, n, z) = operands()?;
    let empty = Tensor::zeros([0])?;
    refused! {
        x.sum_dim(2, false) => Index, "sum_dim", "dimension 2";
        x.any_dim([0, -2], false) => Value, "any_dim", "twice";
        n.mean() => Type, "mean", "int64";
        n.var() => Type, "var", "int64";
        n.norm() => Type, "norm", "int64";
        empty.max() => Shape, "max", "empty";
        z.sum().max() => Type, "max", "complex64";
        z.sum().amin(0, false) => Type, "amin", "complex64";
        empty.argmin() => Shape, "argmin", "empty";
        empty.median_dim(0, false) => Shape, "median_dim", "empty";
        x.renorm(0.0, 0, 1.0) => Value, "renorm", "p 0";
        x.cumsum(isize::MIN) => Index, "cumsum", "out of range";
        z.cummax(0) => Type, "cummax", "complex64";
        n.logcumsumexp(0) => Type, "logcumsumexp", "int64";
        z.sort(0, false) => Type, "sort", "complex64";
        x.topk(4, 1, true) => Value, "topk", "4 elements";
        x.kthvalue(0, 1, true) => Value, "kthvalue", "k is 0";
        x.kthvalue(HUGE, 1, true) => Value, "kthvalue", "has 3";
        x.quantile(1.5) => Value, "quantile", "from 0 to 1";
        n.neg().bincount(None, 0) => Index, "bincount", "-1";
        vector([i64::MAX]).bincount(None, 0) => Shape, "bincount", "overflows";
        x.histc(0, 0.0, 1.0) => Value, "histc", "0 bins";
        x.searchsorted(&n, false) => Shape, "searchsorted", "[3]";
        x.nonzero_static(HUGE) => Shape, "nonzero_static", "overflows";
    }
}

#[test]
fn indexing_refuses_bad_input() -> Result<()> {
    let (x, n, _) = operands()?;
    refused! {
        x.index(2) => Index, "index", "index 2";
        x.index(HUGE) => Index, "index", "out of range";
        x.index((0, 0, 0)) => Index, "index", "3 dimensions";
        x.index((Ellipsis, Ellipsis)) => Index, "index", "one ellipsis";
        x.index(Stepped(.., 0)) => Value, "index", "step";
        x.index(([0], [-4])) => Index, "index", "index -4";
        x.index(([i64::MAX], [i64::MIN])) => Index, "index", "9223372036854775807";
        x.index(([0, 1], [0, 1, 2])) => Shape, "index", "broadcast";
        x.index(n.gt(0)?) => Shape, "index", "[3]";
        x.index(&x) => Type, "index", "float32";
        x.index(vec![NewAxis; 70]) => Shape, "index", "72";
        x.clone().index_put_((.., &n), 0) => Index, "index_put_", "index 5";
        x.index_put(0, &x) => Shape, "index_put", "[2, 3]";
        x.index_select(1, &n.neg()?) => Index, "index_select", "-1";
        x.gather(1, &n) => Shape, "gather", "[3]";
        x.take(&vector([6])) => Index, "take", "index 6";
        n.take_along_dim(&vector([-4]), 0) => Index, "take_along_dim", "-4";
        n.scatter(0, &n, 1) => Index, "scatter", "index 5";
        n.scatter_add(0, &vector([0]), Tensor::ones([1])) => Type, "scatter_add", "float32";
        x.index_add(0, &vector([0]), &x) => Shape, "index_add", "[1, 3]";
        x.masked_select(&n) => Type, "masked_select", "int64";
        x.masked_scatter(&x.gt(0)?, &x.select(0, 0)?) => Shape, "masked_scatter", "needs 6";
        x.select_scatter(&x, 2, 0) => Index, "select_scatter", "dimension 2";
    }
}

#[test]
fn rearrangements_and_products_refuse_bad_input() -> Result<()> {
    let (x, n, _) = operands()?;
    refused! {
        x.pad([1]) => Shape, "pad", "pairs";
        x.pad([-2, -2]) => Shape, "pad", "lose";
        x.pad([HUGE, HUGE]) => Shape, "pad", "overflows";
        x.pad([isize::MIN, isize::MIN]) => Shape, "pad", "lose";
        x.pad_with([3, 0], PadMode::Reflect) => Shape, "pad", "narrower";
        x.pad_with([4, 0], PadMode::Circular) => Shape, "pad", "once";
        x.flip([0, 0]) => Value, "flip", "twice";
        x.roll([1, 2], 0) => Value, "roll", "[1, 2]";
        x.repeat([2]) => Shape, "repeat", "[2]";
        x.tile([HUGE]) => Shape, "tile", "overflows";
        x.repeat_interleave(-1, 0) => Value, "repeat_interleave", "-1";
        x.repeat_interleave(vector([i64::MAX; 2]), 0) => Shape, "repeat_interleave", "overflows";
        x.movedim([0, 1], 0) => Value, "movedim", "[0, 1]";
        x.unflatten(1, [2, -1]) => Shape, "unflatten", "[2, -1]";
        x.unfold(1, 4, 1) => Value, "unfold", "windows of 4";
        x.as_strided([2, 2], [3, 1], 2) => Index, "as_strided", "6 elements";
        x.as_strided([3], [isize::MAX], 0) => Index, "as_strided", "6 elements";
        x.as_strided([2], [-1], 0) => Index, "as_strided", "[-1]";
        x.tensor_split(HUGE, 0) => Memory, "tensor_split", "parts";
        Tensor::vstack(&[x.clone(), x.t()?]) => Shape, "vstack", "[3, 2]";
        n.tril(0) => Shape, "tril", "[3]";
        x.diagonal(0, 1, -1) => Value, "diagonal", "twice";
        n.diag(isize::MIN) => Shape, "diag", "overflows";
        x.narrow(0, 0, 0).fft(0) => Shape, "fft", "empty";
        x.fft(0).rfft(0) => Type, "rfft", "complex64";
        x.irfft(HUGE, 0) => Shape, "irfft", "overflows";
        x.mm(&x) => Shape, "mm", "[2, 3]";
        x.dot(&x) => Shape, "dot", "[2, 3]";
        x.addmm(&x, &x.t()?) => Shape, "addmm", "[2, 2]";
        x.tensordot(&x, 0, 1) => Shape, "tensordot", "[2]";
        x.cross(&x, 0) => Shape, "cross", "size 3";
        x.matrix_power(2) => Shape, "matrix_power", "square";
        x.cdist(&x, -1.0) => Shape, "cdist", "p -1";
        Tensor::einsum("ij,jk", &[&x]) => Value, "einsum", "1 operands";
        Tensor::einsum("i", &[&x]) => Shape, "einsum", "[2, 3]";
        Tensor::einsum("ii", &[&x]) => Shape, "einsum", "needs 2";
        Tensor::einsum("ij,ji", &[&x, &x]) => Shape, "einsum", "needs 3";
        Tensor::einsum("ij->k", &[&x]) => Value, "einsum", "stray";
        Tensor::einsum("é", &[&x]) => Value, "einsum", "'é'";
        Tensor::einsum("......", &[&x]) => Value, "einsum", "'.'";
    }
}

//! Seeded mixes of odd shapes, types and dimensions, most of which do not fit the operation.

use foldspar::prelude::*;

use crate::support::{assert_close, case_count};

type Operation = fn(&Tensor, &Tensor, isize) -> Result<Tensor>;

/// A small index of `x`'s shape.
fn positions(x: &Tensor) -> Tensor {
    x.real().gt(0).to(DType::I64).unwrap()
}

fn mask(x: &Tensor) -> Tensor {
    x.real().gt(0).unwrap()
}

const OPERATIONS: &[(&str, Operation)] = &[
    ("lerp", |x, y, _| x.lerp(y, 0.25)),
    ("clamp", |x, y, _| x.clamp(y, 1)),
    ("isclose", |x, y, _| x.isclose(y)),
    ("nan_to_num", |x, _, _| x.nan_to_num()),
    ("std_dim", |x, _, dim| x.std_dim(dim, false)),
    ("norm_dim", |x, _, dim| x.norm_dim(3.0, dim, true)),
    ("logsumexp", |x, _, dim| x.real()?.logsumexp(dim, false)),
    ("nanmean_dim", |x, _, dim| x.nanmean_dim(dim, false)),
    ("all_dim", |x, _, dim| x.all_dim(dim, false)),
    ("cumprod", |x, _, dim| x.cumprod(dim)),
    ("logcumsumexp", |x, _, dim| x.logcumsumexp(dim)),
    ("cummin", |x, _, dim| Ok(x.cummin(dim)?.0)),
    ("diff", |x, _, dim| x.diff(1, dim)),
    ("trapezoid", |x, _, dim| x.trapezoid(1.0, dim)),
    ("topk", |x, y, dim| Ok(x.topk(y.dim(), dim, true)?.0)),
    ("kthvalue", |x, y, dim| Ok(x.kthvalue(y.dim(), dim, false)?.0)),
    ("median", |x, _, _| x.median()),
    ("nanmedian_dim", |x, _, dim| Ok(x.nanmedian_dim(dim, true)?.0)),
    ("mode", |x, _, dim| Ok(x.mode(dim, false)?.0)),
    ("quantile", |x, _, dim| x.quantile_with(0.4, QuantileOptions::new().dim(dim))),
    ("unique", |x, _, dim| Ok(x.unique_with(UniqueOptions::new().dim(dim))?.values)),
    ("bincount", |x, y, _| positions(x).bincount(Some(y), 0)),
    ("histc", |x, _, _| x.histc(3, 0.0, 0.0)),
    ("searchsorted", |x, y, _| x.searchsorted(y, true)),
    ("isin", |x, y, _| x.isin(y)),
    ("index", |x, y, dim| x.index((Ellipsis, positions(y), Stepped(dim.., -1)))),
    ("index", |x, y, dim| x.index((mask(y), dim))),
    ("index_put", |x, y, dim| x.index_put((dim.., positions(y)), y)),
    ("index_accumulate", |x, y, _| x.index_accumulate((positions(y), Ellipsis, [0]), 1)),
    ("index_fill", |x, y, dim| x.index_fill(dim, &positions(y), 1)),
    ("index_add", |x, y, dim| x.index_add(dim, &positions(y), x)),
    ("gather", |x, y, dim| x.gather(dim, &positions(y))),
    ("take", |x, y, _| x.take(&positions(y))),
    ("take_along_dim", |x, y, dim| x.take_along_dim(&positions(y), dim)),
    ("scatter_reduce", |x, y, dim| x.scatter_reduce(dim, &positions(y), x, ScatterReduce::Mean, false)),
    ("masked_select", |x, y, _| x.masked_select(&mask(y))),
    ("masked_scatter", |x, y, _| x.masked_scatter(&mask(y), x)),
    ("slice_scatter", |x, y, dim| x.slice_scatter(y, dim, 0, 9, 2)),
    ("diagonal_scatter", |x, y, dim| x.diagonal_scatter(y, dim, dim, 0)),
    ("one_hot", |x, y, _| positions(x).one_hot(y.dim())),
    ("pad", |x, _, dim| x.pad([dim, 1, -1, dim])),
    ("pad", |x, _, dim| x.pad_with([dim, 1], PadMode::Reflect)),
    ("pad", |x, _, dim| x.pad_with([1, dim], PadMode::Replicate)),
    ("pad", |x, _, dim| x.pad_with([dim, 1], PadMode::Circular)),
    ("rot90", |x, _, dim| x.rot90(dim, [0, dim])),
    ("roll", |x, _, dim| x.roll(dim, dim)),
    ("tile", |x, y, _| x.tile(y.shape())),
    ("repeat_interleave", |x, y, dim| x.repeat_interleave(positions(y), dim)),
    ("movedim", |x, _, dim| x.movedim(dim, 0)),
    ("unflatten", |x, y, dim| x.unflatten(dim, y.shape())),
    ("unfold", |x, y, dim| x.unfold(dim, y.dim(), 2)),
    ("as_strided", |x, y, dim| x.as_strided(y.shape(), vec![dim; y.dim()], 1)),
    ("dstack", |x, y, _| Tensor::dstack(&[x, y])),
    ("triu", |x, _, dim| x.triu(dim)),
    ("diagonal", |x, _, dim| x.diagonal(dim, dim, 0)),
    ("diag_embed", |x, _, dim| x.diag_embed(dim, dim, 0)),
    ("inner", |x, y, _| x.inner(y)),
    ("tensordot", |x, y, dim| x.tensordot(y, dim, 0)),
    ("kron", |x, y, _| x.kron(y)),
    ("cross", |x, _, dim| x.cross(&x.flip(0).unwrap(), dim)),
    ("cdist", |x, y, _| x.cdist(y, 2.0)),
    ("pdist", |x, _, _| x.pdist(1.0)),
    ("einsum", |x, y, _| Tensor::einsum("...i,...i->...", &[x, y])),
    ("fft", |x, _, dim| x.fft(dim)),
    ("irfft", |x, y, dim| x.irfft(y.dim(), dim)),
];

fn operand(random: &mut fastrand::Rng, dtype: DType) -> Result<Tensor> {
    let shape: Vec<usize> = (0..random.usize(..4)).map(|_| [0, 1, 2, 2, 3, 3][random.usize(..6)]).collect();
    let values = (0..shape.iter().product()).map(|_| random.i64(-2..3)).collect();
    Tensor::from_vec(shape, values).to(dtype)
}

/// The same values, with every stride negative.
fn backwards(x: &Tensor) -> Result<Tensor> {
    let reversed = vec![TensorIndex::from(Stepped(.., -1)); x.dim()];
    x.index(&reversed[..]).contiguous().index(reversed)
}

#[test]
fn an_operation_refuses_by_name_or_ignores_strides() -> Result<()> {
    let mut wrong = std::collections::BTreeSet::new();
    for &(name, operation) in OPERATIONS {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(11), 0);
        for _ in 0..case_count(200) {
            let dtype = if random.bool() { DType::F32 } else { DType::ALL[random.usize(..DType::ALL.len())] };
            let (mut x, y, dim) =
                (operand(&mut random, dtype)?, operand(&mut random, dtype)?, random.isize(-3..3));
            let what = format!("{name} of {dtype} {} and {}, with {dim}", x.shape(), y.shape());
            x.set_requires_grad(dtype == DType::F32);
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| operation(&x, &y, dim)))
                .expect(&what)
            {
                Ok(result) => {
                    assert_close(&operation(&backwards(&x)?, &backwards(&y)?, dim)?, &result, &what);
                    if result.requires_grad() {
                        result.real().sum().backward().expect(&what);
                    }
                    accepted += 1;
                }
                Err(error) if error.op() != name => _ = wrong.insert((name, error.op().to_owned())),
                Err(_) => {}
            }
        }
        assert!(accepted > 0, "{name} accepted nothing");
    }
    assert!(wrong.is_empty(), "these errors name a part of the operation: {wrong:?}");
    Ok(())
}

//! Reductions, scans and orderings. An empty `dim` list means every dimension.

use super::*;

table! {
    "sum" (this, dtype: Option<DType>) => typed(&this, dtype, Tensor::sum);
    "mean" (this, dtype: Option<DType>) => typed(&this, dtype, Tensor::mean);
    "prod" (this, dtype: Option<DType>) => typed(&this, dtype, Tensor::prod);
    "sum.dim_IntList" (this, dim: Dims = vec![], keepdim: bool = false, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.sum_dim(dim, keepdim));
    "mean.dim" (this, dim: Dims = vec![], keepdim: bool = false, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.mean_dim(dim, keepdim));
    "prod.dim_int" (this, dim: isize, keepdim: bool = false, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.prod_dim(dim, keepdim));
    "nansum" (this, dim: Dims = vec![], keepdim: bool = false, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.nansum_dim(dim, keepdim));
    "nanmean" (this, dim: Dims = vec![], keepdim: bool = false, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.nanmean_dim(dim, keepdim));
    "sum_to_size" (this, size: Shape) => this.sum_to_size(size);
    "logsumexp special_logsumexp" (this, dim: Dims, keepdim: bool = false) => this.logsumexp(dim, keepdim);
    "count_nonzero count_nonzero.dim_IntList" (this, dim: Dims = vec![]) =>
        this.count_nonzero_dim(dim, false);
    "trace" (this) => this.trace();

    "any" (this) => truth(&this, this.any());
    "all" (this) => truth(&this, this.all());
    "any.dim any.dims" (this, dim: Option<Dims>, keepdim: bool = false) => truth(&this, match dim {
        Some(dim) if dim.is_empty() => this.ne(0),
        dim => this.any_dim(dim.unwrap_or_default(), keepdim),
    });
    "all.dim all.dims" (this, dim: Option<Dims>, keepdim: bool = false) => truth(&this, match dim {
        Some(dim) if dim.is_empty() => this.ne(0),
        dim => this.all_dim(dim.unwrap_or_default(), keepdim),
    });

    "max" (this) => this.max();
    "min" (this) => this.min();
    "amax" (this, dim: Dims = vec![], keepdim: bool = false) => this.amax(dim, keepdim);
    "amin" (this, dim: Dims = vec![], keepdim: bool = false) => this.amin(dim, keepdim);
    "aminmax" (this, dim: Dims = vec![], keepdim: bool = false) =>
        (this.amin(&dim, keepdim), this.amax(&dim, keepdim));
    "max.dim" (this, dim: isize, keepdim: bool = false) => this.max_dim(dim, keepdim);
    "min.dim" (this, dim: isize, keepdim: bool = false) => this.min_dim(dim, keepdim);
    "argmax" (this, dim: Option<isize>, keepdim: bool = false) =>
        position(&this, dim, keepdim, Tensor::argmax_dim);
    "argmin" (this, dim: Option<isize>, keepdim: bool = false) =>
        position(&this, dim, keepdim, Tensor::argmin_dim);

    "var" (this, unbiased: f64 = 1.0) => this.var_with([], spread(unbiased, false));
    "std" (this, unbiased: f64 = 1.0) => this.std_with([], spread(unbiased, false));
    "var_mean" (this, unbiased: f64 = 1.0) => this.var_mean_with([], spread(unbiased, false));
    "std_mean" (this, unbiased: f64 = 1.0) => this.std_mean_with([], spread(unbiased, false));
    "var.dim" (this, dim: Dims = vec![], unbiased: f64 = 1.0, keepdim: bool = false) =>
        this.var_with(dim, spread(unbiased, keepdim));
    "std.dim" (this, dim: Dims = vec![], unbiased: f64 = 1.0, keepdim: bool = false) =>
        this.std_with(dim, spread(unbiased, keepdim));
    "var_mean.dim" (this, dim: Dims = vec![], unbiased: f64 = 1.0, keepdim: bool = false) =>
        this.var_mean_with(dim, spread(unbiased, keepdim));
    "std_mean.dim" (this, dim: Dims = vec![], unbiased: f64 = 1.0, keepdim: bool = false) =>
        this.std_mean_with(dim, spread(unbiased, keepdim));
    "var.correction" (this, dim: Dims = vec![], correction: f64 = 1.0, keepdim: bool = false) =>
        this.var_with(dim, spread(correction, keepdim));
    "std.correction" (this, dim: Dims = vec![], correction: f64 = 1.0, keepdim: bool = false) =>
        this.std_with(dim, spread(correction, keepdim));
    "var_mean.correction" (this, dim: Dims = vec![], correction: f64 = 1.0, keepdim: bool = false) =>
        this.var_mean_with(dim, spread(correction, keepdim));
    "std_mean.correction" (this, dim: Dims = vec![], correction: f64 = 1.0, keepdim: bool = false) =>
        this.std_mean_with(dim, spread(correction, keepdim));

    "linalg_vector_norm" (this, ord: f64 = 2.0, dim: Dims = vec![], keepdim: bool = false,
        dtype: Option<DType>) =>
        this.to(dtype.unwrap_or(this.dtype())).norm_dim(ord, dim, keepdim);
    "norm.Scalar" (this, p: f64 = 2.0) => this.norm_dim(p, [], false);
    "norm.ScalarOpt_dim" (this, p: f64 = 2.0, dim: Dims, keepdim: bool = false) =>
        this.norm_dim(p, dim, keepdim);
    "frobenius_norm.dim" (this, dim: Dims, keepdim: bool = false) => this.norm_dim(2.0, dim, keepdim);
    "linalg_norm" (this, ord: Option<f64>, dim: Dims = vec![], keepdim: bool = false, dtype: Option<DType>) =>
        match (this.to(dtype.unwrap_or(this.dtype()))?, ord, &dim[..]) {
            (x, Some(ord), [_, _]) => matrix_norm(&x, ord, &dim, keepdim),
            (x, Some(ord), []) if x.dim() > 1 => matrix_norm(&x, ord, &[0, 1], keepdim),
            (x, ..) => x.norm_dim(ord.unwrap_or(2.0), dim, keepdim),
        };
    "linalg_matrix_norm" (this, ord: f64, dim: Dims = vec![-2, -1], keepdim: bool = false,
        dtype: Option<DType>) =>
        matrix_norm(&this.to(dtype.unwrap_or(this.dtype()))?, ord, &dim, keepdim);
    "linalg_matrix_norm.str_ord linalg_norm.ord_str" (this, ord: IsNuclear, dim: Dims = vec![-2, -1],
        keepdim: bool = false, dtype: Option<DType>) => match this.to(dtype.unwrap_or(this.dtype()))? {
        x if ord.0 => spectral_norm(&x, &dim, keepdim, |values| values.sum_dim(-1, true)),
        x => x.norm_dim(2.0, dim, keepdim),
    };
    "dist" (this, other, p: f64 = 2.0) => this.dist(&other, p);
    "renorm" (this, p: f64, dim: isize, maxnorm: f64) => this.renorm(p, dim, maxnorm);

    "softmax.int special_softmax" (this, dim: isize, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.softmax(dim));
    "log_softmax.int special_log_softmax" (this, dim: isize, dtype: Option<DType>) =>
        typed(&this, dtype, |x| x.log_softmax(dim));
    "_softmax" (this, dim: isize, half_to_float: bool) =>
        typed(&this, half_to_float.then_some(DType::F32), |x| x.softmax(dim));
    "_log_softmax" (this, dim: isize, half_to_float: bool) =>
        typed(&this, half_to_float.then_some(DType::F32), |x| x.log_softmax(dim));
    "_safe_softmax" (this, dim: isize, dtype: Option<DType>) => typed(&this, dtype, |x| {
        let is_hidden = x.isneginf().all_dim(dim, true)?;
        x.masked_fill(&is_hidden, 0).softmax(dim).masked_fill(&is_hidden, 0)
    });

    "cumsum" (this, dim: isize, dtype: Option<DType>) => typed(&this, dtype, |x| x.cumsum(dim));
    "cumprod" (this, dim: isize, dtype: Option<DType>) => typed(&this, dtype, |x| x.cumprod(dim));
    "cummax" (this, dim: isize) => this.cummax(dim);
    "cummin" (this, dim: isize) => this.cummin(dim);
    "logcumsumexp" (this, dim: isize) => this.logcumsumexp(dim);
    "diff" (this, n: usize = 1, dim: isize = -1, prepend: Option<Tensor>, append: Option<Tensor>) => {
        let ends = |end: Option<Tensor>| end.filter(|_| n > 0);
        Tensor::cat(&[ends(prepend), Some(this), ends(append)].into_iter().flatten().collect::<Vec<_>>(), dim)
            .diff(n, dim)
    };

    "sort" (this, dim: isize = -1, descending: bool = false) => this.sort(dim, descending);
    "sort.stable" (this, _stable: Value, dim: isize = -1, descending: bool = false) =>
        this.sort(dim, descending);
    "argsort" (this, dim: isize = -1, descending: bool = false) => this.argsort(dim, descending);
    "argsort.stable" (this, _stable: Value, dim: isize = -1, descending: bool = false) =>
        this.argsort(dim, descending);
    "msort" (this) => this.sort(0, false)?.0;
    "topk" (this, k: usize, dim: isize = -1, largest: bool = true, _sorted: Value) =>
        this.topk(k, dim, largest);
    "kthvalue" (this, k: usize, dim: isize = -1, keepdim: bool = false) => this.kthvalue(k, dim, keepdim);
    "median" (this) => this.median();
    "nanmedian" (this) => this.nanmedian();
    "median.dim" (this, dim: isize, keepdim: bool = false) => this.median_dim(dim, keepdim);
    "nanmedian.dim" (this, dim: isize, keepdim: bool = false) => this.nanmedian_dim(dim, keepdim);
    "mode" (this, dim: isize = -1, keepdim: bool = false) => this.mode(dim, keepdim);
    "bucketize.Tensor bucketize.Scalar" (this: Term, boundaries, out_int32: bool = false,
        right: bool = false) =>
        boundaries.searchsorted(this, right).to(index_type(out_int32));
    "searchsorted.Tensor searchsorted.Scalar" (sorted_sequence, this: Term, out_int32: bool = false,
        right: bool = false, side: Side = Side(right), sorter: Option<Tensor>) => {
        let sorted = sorter.map_or(Ok(sorted_sequence.clone()), |order| sorted_sequence.gather(-1, &order));
        sorted.searchsorted(this, side.0).to(index_type(out_int32))
    };
    "isin.Tensor_Tensor" (elements, test_elements, _assume_unique: Value, invert: bool = false) =>
        elements.isin(&test_elements).ne(invert);
    "isin.Tensor_Scalar" (elements, test_element: Term, _assume_unique: Value, invert: bool = false) =>
        elements.eq(test_element).ne(invert);
}

/// Whether it is the right.
struct Side(bool);

/// Whether a matrix norm with a name is the sum of the singular values, and not Frobenius's.
struct IsNuclear(bool);

readers! {
    IsNuclear, "\"fro\" or \"nuc\"" {
        Value::None => IsNuclear(false),
        Value::Str(name) if name == "fro" || name == "nuc" => IsNuclear(name == "nuc"),
    }
    Side, "\"left\" or \"right\"" {
        Value::Str(side) if side == "left" || side == "right" => Side(side == "right"),
    }
}

/// `op` on `x` as `dtype`, with a result of that type.
fn typed(x: &Tensor, dtype: Option<DType>, op: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match dtype {
        Some(dtype) => op(&x.to(dtype)?).to(dtype),
        None => op(x),
    }
}

/// The one number that `reduce` leaves of the singular values of each matrix along `dims`.
fn spectral_norm(
    x: &Tensor,
    dims: &[isize],
    keepdim: bool,
    reduce: impl Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let norms = reduce(linalg::svdvals(&x.movedim(dims, [-2, -1])?)?)?;
    if keepdim { norms.unsqueeze(-1).movedim([-2, -1], dims) } else { norms.squeeze_dim(-1) }
}

/// The largest or least singular value for an `ord` of ±2. For ±1 it is that sum of the magnitudes in a column,
/// and for ±∞ in a row.
fn matrix_norm(x: &Tensor, ord: f64, dims: &[isize], keepdim: bool) -> Result<Tensor> {
    // The largest of no magnitudes is 0.
    let extreme = |sizes: Tensor, dim: isize| match (ord > 0.0, sizes.size(dim)?) {
        (true, 0) => sizes.sum_dim(dim, true),
        (true, _) => sizes.amax(dim, true),
        (false, _) => sizes.amin(dim, true),
    };
    if ord.abs() == 2.0 {
        return spectral_norm(x, dims, keepdim, |values| extreme(values, -1));
    }
    let ((&[within, across], 1.0) | (&[across, within], f64::INFINITY)) = (dims, ord.abs()) else {
        return refuse(format!(
            "got the order {ord} along {dims:?}; it takes ±1, ±2 or ±inf, and two dimensions"
        ));
    };
    let norms = extreme(x.norm_dim(1.0, within, true)?, across);
    if keepdim { norms } else { norms.squeeze_dim(dims) }
}

/// PyTorch answers in bytes about bytes.
fn truth(input: &Tensor, answer: Result<Tensor>) -> Result<Tensor> {
    answer.to(if input.dtype() == DType::U8 { DType::U8 } else { DType::Bool })
}

fn position(
    x: &Tensor,
    dim: Option<isize>,
    keepdim: bool,
    find: fn(&Tensor, isize, bool) -> Result<Tensor>,
) -> Result<Tensor> {
    match dim {
        Some(dim) => find(x, dim, keepdim),
        None => find(&x.reshape([-1])?, 0, false).reshape(vec![1; if keepdim { x.dim() } else { 0 }]),
    }
}

fn spread(correction: f64, keepdim: bool) -> VarOptions {
    VarOptions { correction, keepdim }
}

fn index_type(is_narrow: bool) -> DType {
    if is_narrow { DType::I32 } else { DType::I64 }
}

use foldspar::prelude::*;

use super::{each, list};
use crate::support::golden::golden;

#[test]
fn reductions_scans_and_sorts_are_pytorchs() {
    golden!("reductions",
        "sum" => |x| x.sum(),
        "mean" => |x| x.mean(),
        "prod" => |x| x.prod(),
        "max" => |x| x.max(),
        "min" => |x| x.min(),
        "argmax" => |x| x.argmax(),
        "argmin" => |x| x.argmin(),
        "var" => |x| x.var(),
        "std" => |x| x.std(),
        "norm" => |x| x.norm(),
        "any" => |x| x.any(),
        "all" => |x| x.all(),
        "count_nonzero" => |x| x.count_nonzero(),
        "median" => |x| x.median(),
        "nanmedian" => |x| x.nanmedian(),
        "unique_consecutive" => |x| x.unique_consecutive(),
        "sum_dim" => |x| x.sum_dim(-1, true),
        "mean_dim" => |x| x.mean_dim(-1, true),
        "prod_dim" => |x| x.prod_dim(-1, true),
        "max_dim" => |x| x.max_dim(-1, true),
        "min_dim" => |x| x.min_dim(-1, true),
        "argmax_dim" => |x| x.argmax_dim(-1, true),
        "argmin_dim" => |x| x.argmin_dim(-1, true),
        "var_dim" => |x| x.var_dim(-1, true),
        "std_dim" => |x| x.std_dim(-1, true),
        "any_dim" => |x| x.any_dim(-1, true),
        "all_dim" => |x| x.all_dim(-1, true),
        "median_dim" => |x| x.median_dim(-1, true),
        "nanmedian_dim" => |x| x.nanmedian_dim(-1, true),
        "amax" => |x| x.amax(-1, false),
        "amin" => |x| x.amin(-1, false),
        "logsumexp" => |x| x.logsumexp(-1, false),
        "nansum" => |x| x.nansum_dim(-1, false),
        "nanmean" => |x| x.nanmean_dim(-1, false),
        "sort" => |x| x.sort(-1, false),
        "argsort" => |x| x.argsort(-1, false),
        "mode" => |x| x.mode(-1, false),
        "cumsum" => |x| x.cumsum(-1),
        "cumsum down" => |x| x.cumsum(1),
        "cumprod" => |x| x.cumprod(-1),
        "cumprod down" => |x| x.cumprod(1),
        "logcumsumexp" => |x| x.logcumsumexp(-1),
        "logcumsumexp down" => |x| x.logcumsumexp(1),
        "cummax" => |x| x.cummax(-1),
        "cummax down" => |x| x.cummax(1),
        "cummin" => |x| x.cummin(-1),
        "cummin down" => |x| x.cummin(1),
        "count_nonzero_dim" => |x| x.count_nonzero_dim(0, false),
        "sum of two dimensions" => |x| x.sum_dim([0, -1], false),
        "var_mean" => |x| x.var_mean_with([0, 2], VarOptions::new().correction(0.0).keepdim(true)),
        "std_mean" => |x| x.std_mean_with(1, VarOptions::new().correction(0.5)),
        "norms" => |x| each([0.0, 1.0, 2.0, 3.0, 0.5, -1.0, f64::INFINITY, -f64::INFINITY], |p| x.norm_dim(p, 0, false)),
        "dist" => |a, b| a.dist(b, 3.0),
        "renorm" => |x| x.renorm(2.0, 0, 1.5),
        "diff" => |x| x.diff(2, -1),
        "trapezoid" => |x| x.trapezoid(0.5, 0),
        "sort down" => |x| x.sort(0, true),
        "kthvalue" => |x| Ok(x.kthvalue(2, -1, false)?.0),
        "topk" => |x| Ok([x.topk(2, 0, true)?, x.topk(3, -1, false)?, x.topk(0, 1, true)?].map(<[_; 2]>::from).concat()),
        "quantile" => |x| x.quantile(0.3),
        "quantiles" => |x, q| quantiles(x, q, false),
        "nanquantiles" => |x, q| quantiles(x, q, true),
        "unique" => |x| x.unique(),
        "unique_with" => |x| unique(x, UniqueOptions::new()),
        "unique columns" => |x| unique(x, UniqueOptions::new().dim(1)),
        "consecutive rows" => |x| unique(x, UniqueOptions::new().dim(0).consecutive(true)),
        "bincount" => |x| x.bincount(None, 3),
        "weighted bincount" => |x, weights| x.bincount(Some(weights), 0),
        "histc" => |x| list([x.histc(4, 0.0, 0.0), x.histc(3, -1.0, 1.0)]),
        "nonzero" => |x| x.mul(Tensor::new([3], [true, false, true]).to(x.device())).nonzero(),
        "nonzero of 0 dimensions" => |x| x.nonzero(),
        "nonzero of 2 dimensions" => |x| x.nonzero(),
        "nonzero_static" => |x| each([1, 4], |count| x.nonzero_static(count)),
        "searchsorted" => |rows, values| each([false, true], |right| rows.searchsorted(values, right)),
        "isin" => |x, candidates| x.isin(candidates),
    );
}

fn quantiles(x: &Tensor, q: &Tensor, ignore_nan: bool) -> Result<Vec<Tensor>> {
    use QuantileMethod::*;
    let options = QuantileOptions::new().dim(0).keepdim(true).ignore_nan(ignore_nan);
    each([Linear, Lower, Higher, Nearest, Midpoint], |method| {
        x.quantile_with(q, options.clone().interpolation(method))
    })
}

fn unique(x: &Tensor, options: UniqueOptions) -> Result<Vec<Tensor>> {
    x.unique_with(options).map(|unique| vec![unique.values, unique.inverse, unique.counts])
}

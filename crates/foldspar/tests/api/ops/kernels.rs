//! Sizes at which the sort, scan and search kernels change their method, against plain references.

use foldspar::prelude::*;

use crate::support::assert_close;

#[test]
fn sorts_are_stable_at_every_length() -> Result<()> {
    manual_seed(3);
    for length in [7, 191, 192, 3000, 70_000] {
        let noise = Tensor::randn_with([2, length], DType::F64)?;
        let with_nan = noise.masked_fill(&noise.gt(2.5)?, f64::NAN)?;
        let inputs = [
            with_nan.to(DType::F32)?,
            with_nan.clone(),
            noise.mul(3).round().to(DType::F16)?,
            noise.mul(1e12).to(DType::I64)?,
            noise.mul(20).to(DType::I8)?,
            Tensor::arange(0, 2 * length, 1).reshape([2, length])?,
        ];
        for (x, descending) in inputs.iter().flat_map(|x| [(x, false), (x, true)]) {
            let values = x.select(0, 1).to_vec::<f64>()?;
            let mut want: Vec<usize> = (0..length).collect();
            want.sort_by(|&a, &b| {
                let (a, b) = if descending { (values[b], values[a]) } else { (values[a], values[b]) };
                a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
            });
            let want: Vec<i64> = want.into_iter().map(|at| at as i64).collect();
            let what = format!("{length} of {}, descending {descending}", x.dtype());
            assert!(x.select(0, 1).argsort(0, descending).to_vec::<i64>()? == want, "{what}");
            for k in [1, length / 8, length / 2] {
                let got = x.t()?.topk(k, 0, descending)?.1.select(1, 1).to_vec::<i64>()?;
                assert!(got == want[..k], "{what}, the first {k}");
            }
        }
    }
    Ok(())
}

#[test]
fn long_and_wide_running_sums_are_accurate() -> Result<()> {
    manual_seed(4);
    for [rows, cols] in [[1, 200_003], [3, 65_537], [700, 5]] {
        let x = Tensor::rand([rows, cols])?;
        let mut want = x.to_vec::<f64>()?;
        (0..want.len()).filter(|at| at % cols > 0).for_each(|at| want[at] += want[at - 1]);
        let want = Tensor::from_vec([rows, cols], want).to(DType::F32)?;
        assert_close(&x.cumsum(1)?, &want, "along rows");
        assert_close(&x.t().contiguous().cumsum(0).t()?, &want, "down columns");
    }
    assert_eq!(Tensor::ones_with([3000], DType::F16).cumsum(0).select(0, -1)?, [3000]);
    Ok(())
}

#[test]
fn nonzero_lists_a_large_mask_in_order() -> Result<()> {
    manual_seed(5);
    for share in [0.0001, 0.5] {
        let mask = Tensor::rand([7, 11, 1500]).lt(share)?;
        let found = (0i64..).zip(mask.to_vec::<bool>()?).filter(|&(_, is_set)| is_set);
        let want: Vec<i64> = found.flat_map(|(at, _)| [at / 16500, at / 1500 % 11, at % 1500]).collect();
        assert!(mask.nonzero().to_vec::<i64>()? == want, "share {share}");
    }
    Ok(())
}

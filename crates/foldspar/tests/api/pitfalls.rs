//! Faults that users of other tensor libraries have met on ordinary input. The values are PyTorch's.

use foldspar::prelude::*;

use crate::support::{assert_close, test_devices};

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

fn on_each_device(check: impl Fn(Device) -> Result<()>) -> Result<()> {
    test_devices().into_iter().try_for_each(|device| {
        println!("on {device}");
        check(device)
    })
}

#[test]
fn tanh_saturates_without_nan() -> Result<()> {
    on_each_device(|device| {
        for dtype in FLOATS {
            assert_eq!(Tensor::new([2], [-100., 100.]).to((dtype, device)).tanh()?, [-1., 1.], "{dtype}");
        }
        Ok(())
    })
}

#[test]
fn nan_wins_every_extreme() -> Result<()> {
    on_each_device(|device| {
        // The long line puts the NaN in the part that vectors handle.
        for (dtype, length) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 3), (dtype, 300)]) {
            let x = Tensor::arange_with(2, length + 2, 1, (dtype, device)).index_put(1, f64::NAN)?;
            let (nan, what) = (Tensor::full_with([], f64::NAN, dtype)?, format!("{length} of {dtype}"));
            let last = |running: Result<(Tensor, Tensor)>| running?.0.select(0, -1);
            for got in
                [x.max(), x.min(), x.median(), last(x.cummax(0)), last(x.cummin(0)), last(x.sort(0, false))]
            {
                assert_close(&got?, &nan, &what);
            }
            for got in [x.relu(), x.clamp(0, 999), x.maximum(0)] {
                assert_close(&got?, &x, &what);
            }
            for position in [x.argmax()?, x.argmin()?, x.topk(1, 0, true)?.1] {
                assert_eq!(position, [1], "{what}");
            }
        }
        Ok(())
    })
}

#[test]
fn negative_division_rounds_as_asked() -> Result<()> {
    on_each_device(|device| {
        for dtype in [DType::I8, DType::I64].into_iter().chain(FLOATS) {
            let (a, b) = (
                Tensor::new([2], [-9, 9]).to((dtype, device))?,
                Tensor::new([2], [4, -4]).to((dtype, device))?,
            );
            assert_eq!(a.floor_divide(&b)?, [-3, -3], "{dtype}");
            assert_eq!(&a % &b, [3, -3], "{dtype}");
            assert_eq!(a.trunc_divide(&b)?, [-2, -2], "{dtype}");
            assert_eq!(a.fmod(&b)?, [-1, 1], "{dtype}");
        }
        assert_eq!(Tensor::full_with([], i64::MIN, device).floor_divide(-1)?, [i64::MIN]);
        Ok(())
    })
}

#[test]
fn half_totals_keep_growing() -> Result<()> {
    on_each_device(|device| {
        for (dtype, count) in [(DType::F16, 3000), (DType::BF16, 1024)] {
            let ones = Tensor::ones_with([count], (dtype, device))?;
            let one_bin = Tensor::zeros_with([count], (DType::I64, device))?;
            let totals = [
                ones.sum(),
                ones.nansum(),
                ones.norm_dim(1.0, [], false),
                ones.cumsum(0).select(0, -1),
                ones.dot(&ones),
                Tensor::zeros_with([1], (dtype, device)).index_add(0, &one_bin, &ones),
            ];
            for (at, total) in totals.into_iter().enumerate() {
                assert_eq!(total?, [count as i64], "total {at} of {dtype}");
            }
            assert_eq!(ones.mul(100).mean()?, [100], "{dtype}");
        }
        Ok(())
    })
}

#[test]
fn long_sums_pass_the_precision_of_f32() -> Result<()> {
    on_each_device(|device| {
        let ones = Tensor::ones_with([1, 2], device).expand([17_000_000, 2])?;
        assert_eq!(ones.sum_dim(0, false)?, [17_000_000; 2]);
        assert_eq!(ones.t().mean_dim(1, false)?, [1; 2]);
        assert_eq!(ones.select(1, 0).cumsum(0).select(0, -1)?, [17_000_000]);
        Ok(())
    })
}

#[test]
fn empty_products_are_zeros() -> Result<()> {
    on_each_device(|device| {
        let (a, b) = (Tensor::ones_with([2, 0], device)?, Tensor::ones_with([0, 3], device)?);
        for product in [a.matmul(&b), a.tensordot(&b, 1, 0), Tensor::einsum("ij,jk", &[&a, &b])] {
            assert!(product?.equal(&Tensor::zeros_with([2, 3], device)?)?);
        }
        assert_eq!(Tensor::ones_with([3], device).addmm(&a, &b)?, [1; 6]);
        assert_eq!(
            Tensor::ones_with([0, 2], device).matmul(&Tensor::ones_with([2, 3], device)?)?.shape(),
            [0, 3]
        );
        Ok(())
    })
}

#[test]
fn gradients_of_repeated_indices_add_up() -> Result<()> {
    on_each_device(|device| {
        let (x, index) =
            (Tensor::ones_with([3], device)?.with_grad(), Tensor::new([4], [2, 0, 2, 2]).to(device)?);
        for picked in [x.gather(0, &index), x.index_select(0, &index), x.index(&index), x.take(&index)] {
            x.zero_grad();
            picked.sum().backward()?;
            assert_eq!(x.grad()?, [1, 0, 3]);
        }
        Ok(())
    })
}

#[test]
fn batches_may_outnumber_a_gpus_workgroups() -> Result<()> {
    on_each_device(|device| {
        let rows = Tensor::ones_with([70_000, 1, 2], device)?;
        assert!(rows.matmul(&Tensor::ones_with([70_000, 2, 1], device)?).eq(2).all().item::<bool>()?);
        assert!(rows.softmax(2).eq(0.5).all().item::<bool>()?);
        assert!(rows.cumsum(2).select(2, 1).eq(2).all().item::<bool>()?);
        Ok(())
    })
}

#[test]
fn nansum_and_nanmean_leave_nan_out() -> Result<()> {
    on_each_device(|device| {
        let x = Tensor::from_list([[1., f64::NAN], [3., 5.]]).to(device)?;
        assert!(x.nansum()? == [9] && x.nanmean()? == [3]);
        Ok(())
    })
}

use foldspar::prelude::*;
use foldspar::{Blob, BlobOptions, Complex64, ErrorKind, cuda};

use super::{GPU, MIB, non_blocking, on_cuda, on_double};
use crate::double::DOUBLE;
use crate::support::assert_error;
use crate::{VIEWS, assert_same, counting};

#[test]
fn every_view_of_every_dtype_travels_in_every_direction() -> Result<()> {
    on_cuda(|| {
        for &dtype in DType::ALL {
            let host = counting(&[4, 6, 8], dtype)?;
            let (pinned, there) = (host.pin_memory()?, host.to(GPU)?);
            for (name, view) in VIEWS {
                let routes = [
                    ("up", view(&host).to(GPU)),
                    ("up, not blocking", view(&host).to(non_blocking(GPU))),
                    ("up from pinned", view(&pinned).to(non_blocking(GPU))),
                    ("down", view(&there).to_cpu()),
                    ("down, not blocking", view(&there).to(non_blocking(Device::Cpu))),
                    ("copied", view(&there).copy()),
                    ("made contiguous", view(&there).contiguous()),
                ];
                for (route, got) in routes {
                    assert_same(&got?, &view(&host)?, &format!("{name} {dtype} {route}"));
                }
            }
        }
        Ok(())
    })
}

#[test]
fn a_copy_reaches_a_target_with_gaps_and_nothing_between_them() -> Result<()> {
    on_cuda(|| {
        for (from, to) in [(Device::Cpu, GPU), (GPU, GPU), (GPU, Device::Cpu)] {
            for (name, view) in VIEWS.into_iter().filter(|&(name, _)| name != "repeated") {
                let [mut got, mut want] =
                    [to, Device::Cpu].map(|to| Tensor::ones_with([4, 6, 8], to).unwrap());
                let _loans = (got.to_dlpack()?, want.to_dlpack()?);
                let values = counting(view(&got)?.shape(), DType::F32)?;
                view(&got)?.copy_(values.to(from)?)?;
                view(&want)?.copy_(values)?;
                assert_same(&got, &want, &format!("{name} from {from} to {to}"));
            }
        }
        Ok(())
    })
}

#[test]
fn reversed_and_conjugate_views_keep_their_values() -> Result<()> {
    on_cuda(|| {
        let mut values = vec![1f32, 2., 3.];
        // SAFETY: the deleter owns the vector.
        let blob = unsafe { Blob::new(values.as_mut_ptr(), 3, move || drop(values)) };
        let reversed = Tensor::from_blob_with(blob, [3], BlobOptions::new().strides(vec![-1]).offset(2))?;
        assert_eq!(reversed.to(GPU)?, [3., 2., 1.]);
        let z = Tensor::from_vec([1], vec![Complex64::new(1., 2.)])?;
        assert_eq!(z.to(GPU).conj()?, [Complex64::new(1., -2.)]);
        assert_eq!(z.conj().to(non_blocking(GPU))?, [Complex64::new(1., -2.)]);
        Ok(())
    })
}

#[test]
fn tensors_are_made_filled_and_printed_there() -> Result<()> {
    on_cuda(|| {
        for &dtype in DType::ALL {
            for value in [0, 1, 77] {
                let mut x = Tensor::full_with([3, 5], value, (dtype, GPU))?;
                assert_eq!(x.device(), GPU);
                assert_same(&x, &Tensor::full_with([3, 5], value, dtype)?, &format!("{value} as {dtype}"));
                x.fill_(1)?;
                assert_same(&x, &Tensor::ones_with([3, 5], dtype)?, &format!("filled {dtype}"));
            }
        }
        assert_eq!(Tensor::arange_with(0, 3, 1, GPU)?.to_string(), "tensor([0, 1, 2], device='cuda:0')");
        assert_eq!(Tensor::randn_with([2], GPU)?.device(), GPU);
        assert!(foldspar::devices().contains(&GPU) && cuda::device_name(0).is_some());
        Ok(())
    })
}

#[test]
fn an_op_names_the_way_to_a_device_that_computes() -> Result<()> {
    on_cuda(|| {
        let mut x = Tensor::ones_with([2, 2], GPU)?;
        let in_place = x.mul_(2).map(|()| x.clone());
        let cases = [
            ("add", x.add(1)),
            ("matmul", x.matmul(&x)),
            ("sum", x.sum()),
            ("to", x.to(DType::F16)),
            ("mul_", in_place),
        ];
        for (name, result) in cases {
            assert_error(
                result,
                ErrorKind::Device,
                &[&format!("{name}: "), "cuda:0", "with `to` to another device"],
            );
        }
        assert_error(x.pin_memory(), ErrorKind::Device, &["pin_memory", "cuda:0"]);
        assert_eq!(x.to((DType::F16, Device::Cpu)).sum()?, [4.]);
        Ok(())
    })
}

#[test]
fn gradients_pass_through_a_trip() -> Result<()> {
    on_cuda(|| {
        let x = Tensor::new([2], [1., 2.])?.with_grad();
        x.pin_memory().to(GPU).to_cpu().pow(2).backward()?;
        assert_eq!(x.grad()?, [2., 4.]);
        Ok(())
    })
}

#[test]
fn tensors_pass_between_any_two_devices() -> Result<()> {
    on_cuda(|| {
        // More than the two buffers of a staged copy hold.
        let (small, large) = (counting(&[4, 6, 8], DType::I16)?, Tensor::arange(0, 20 * MIB / 8 + 3, 1)?);
        let devices = || (0..cuda::device_count().min(3)).map(Device::Cuda);
        for (from, to) in devices().flat_map(|from| devices().map(move |to| (from, to))) {
            for (name, view) in VIEWS {
                assert_same(
                    &view(&small.to(from)?).to(to)?,
                    &view(&small)?,
                    &format!("{name}, {from} to {to}"),
                );
            }
            let moved = large.to(non_blocking(from)).to(to)?;
            assert_eq!(moved.device(), to);
            assert_same(&moved, &large, &format!("large, {from} to {to}"));
        }
        Ok(())
    })
}

#[test]
fn peers_copy_directly_and_strangers_through_pinned_memory() -> Result<()> {
    on_double(|| {
        let x = Tensor::zeros_with([100], GPU)?;
        for (to, want) in [(1, (1, 0)), (2, (0, 2))] {
            let before = DOUBLE.counts();
            let _moved = x.to(Device::Cuda(to))?;
            let after = DOUBLE.counts();
            assert_eq!(
                (after.peer_copies - before.peer_copies, after.host_copies - before.host_copies),
                want
            );
            assert_eq!(after.host_waits, before.host_waits);
        }
        Ok(())
    })
}

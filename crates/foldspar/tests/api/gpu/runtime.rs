//! Moving tensors, queueing work, and what happens when something is missing or goes wrong.

use std::sync::Arc;
use std::thread;

use foldspar::memory::{self, PlainAllocator};
use foldspar::nn::Linear;
use foldspar::prelude::*;
use foldspar::{Complex32, ErrorKind, TensorOptions, compile, gpu, io, profile};

use super::GPU;
use crate::support::{alone, alone_with, assert_close, assert_error};

#[test]
fn integers_carry_gradients_on_a_gpu_and_back_to_the_cpu() -> Result<()> {
    let leaf = Tensor::new([2, 2], vec![1, 2, 3, 4])?.with_grad();
    for x in [leaf.detach().to_gpu()?.with_grad(), leaf] {
        let y = x.to_gpu()?;
        y.mul(&y).mul(&y).backward()?;
        assert_eq!((y.device(), x.grad()?.device()), (GPU, x.device()));
        assert_eq!(x.grad()?, [3, 12, 27, 48]);
    }
    Ok(())
}

#[test]
fn every_type_and_view_moves_both_ways() -> Result<()> {
    type View = fn(&Tensor) -> Result<Tensor>;
    let views: [View; 5] = [
        |x| x.t(),
        |x| x.select(0, 1),
        |x| x.narrow(1, 1, 2),
        |x| x.select(1, 2).expand([2, 3]),
        |x| x.narrow(0, 1, 0),
    ];
    for (&dtype, view) in DType::ALL.iter().flat_map(|dtype| views.map(|view| (dtype, view))) {
        let x = Tensor::arange(0, 15, 1).remainder(7).reshape([3, 5]).to(dtype)?;
        let early = TensorOptions::from(Device::Cpu).non_blocking(true);
        for moved in [view(&x).to(GPU), view(&x.to(GPU)?).to_cpu(), view(&x.to(GPU)?).to(early).copy()] {
            assert_close(&moved?, &view(&x)?, dtype.name());
        }
    }
    Ok(())
}

#[test]
fn a_copy_has_the_values_of_its_moment() -> Result<()> {
    let mut host = Tensor::ones([3 << 20])?;
    let mut x = host.to(TensorOptions::from(GPU).non_blocking(true))?;
    host.fill_(2)?;
    let arriving = x.to(TensorOptions::from(Device::Cpu).non_blocking(true))?;
    x.copy_(&host)?;
    assert_eq!((arriving.mean().item::<f32>()?, x.mean().item::<f32>()?), (1., 2.));
    Ok(())
}

#[test]
fn gpu_tensors_print_and_save() -> Result<()> {
    let x = Tensor::new([2], [1i32, 2]).to(GPU)?;
    assert_eq!(x.to_string(), "tensor([1, 2], device='gpu:0', dtype=torch.int32)");
    let path = std::env::temp_dir().join(format!("foldspar-gpu-{}.npy", std::process::id()));
    io::save_npy(&path, &x)?;
    assert_eq!(io::load_tensor(&path)?, [1, 2]);
    std::fs::remove_file(path).unwrap();
    assert_error(x.clone().to_dlpack(), ErrorKind::Device, &["gpu:0", "CPU"]);
    Ok(())
}

#[test]
fn only_numbers_and_indices_mix_with_another_device() -> Result<()> {
    let (host, x) = (Tensor::ones([2, 2])?, Tensor::ones_with([2, 2], GPU)?);
    let mixtures = [
        x.add(&host),
        host.matmul(&x),
        Tensor::cat(&[&host, &x], 0),
        host.index_select(0, &x.select(0, 0).to(DType::I64)?),
    ];
    for mixture in mixtures.into_iter().chain([host.sum()?.add_(x.sum()?).map(|()| x.clone())]) {
        assert_error(mixture, ErrorKind::Device, &["cpu", "gpu:0", "`to`"]);
    }
    let scale = Tensor::full([], 3.0)?.with_grad();
    x.mul(&scale).index_select(0, &Tensor::new([1], [1i64])?).backward()?;
    assert_eq!((scale.grad()?.device(), scale.grad().item::<f32>()?), (Device::Cpu, 2.));
    assert_error(x.to(Device::Gpu(63)), ErrorKind::Device, &["gpu:63", "cpu, gpu:0"]);
    Ok(())
}

#[test]
fn a_compiled_function_may_cross_to_a_device_that_is_not_open_yet() -> Result<()> {
    alone(|| {
        let function = compile(|[x]| x.exp().to(GPU).mul(2).sum_dim(0, true).to_cpu().add(x));
        let x = Tensor::zeros([3])?.with_grad();
        let [y] = function.call([&x])?;
        y.backward()?;
        assert!(y == [6.; 3] && x.grad()? == [7.; 3]);
        Ok(())
    })
}

#[test]
fn a_fault_is_an_error_at_the_next_read_of_its_own_work() -> Result<()> {
    alone(|| {
        let (mut x, index) = (Tensor::ones_with([3], GPU)?, Tensor::new([2], [0i64, 7]).to(GPU)?);
        let picked = x.index_select(0, &index).add(1)?;
        thread::scope(|scope| scope.spawn(|| assert_eq!(x.sum().item::<f32>(), Ok(3.))).join()).unwrap();
        let read_elsewhere = thread::scope(|scope| scope.spawn(|| picked.to_vec::<f32>()).join()).unwrap();
        assert_error(read_elsewhere, ErrorKind::Index, &["index_select", "index 7", "0 to 2"]);
        assert!(picked.to_vec::<f32>()?[1].is_nan());

        let picked = x.index_select(0, &index)?;
        drop(x.to(TensorOptions::from(Device::Cpu).non_blocking(true))?);
        assert_error(picked.to_vec::<f32>(), ErrorKind::Index, &["index 7"]);

        x.index_add_(0, &index, &Tensor::ones_with([2], GPU)?)?;
        assert_error(foldspar::synchronize(GPU), ErrorKind::Index, &["index_add_", "index 7"]);
        assert_eq!(x, [1.; 3]);
        assert_error(index.floor_divide(&index).to_vec::<i64>(), ErrorKind::Value, &["zero"]);
        Ok(())
    })
}

#[test]
fn what_the_gpu_lacks_runs_on_the_cpu_and_shows() -> Result<()> {
    alone(|| {
        let z = Tensor::new([1], [Complex32::new(0., 2.)]).to(GPU).expand([2])?;
        let (square, profile) = profile::record(|| z.mul(&z));
        assert_eq!(square.as_ref().map(Tensor::device), Ok(GPU));
        assert_eq!((square?.to_vec::<f32>()?, gpu::counts(GPU).fallbacks), (vec![-4.; 2], 1));
        assert!(profile.to_string().contains("mul (fell back to the CPU)"), "{profile}");
        Ok(())
    })
}

#[test]
fn a_warm_compiled_run_creates_nothing_and_copies_each_tensor_once() -> Result<()> {
    alone(|| {
        let layers: Vec<Linear> = (0..6).map(|_| Linear::new(16, 16)).collect::<Result<_>>()?;
        layers.to_gpu()?;
        let model =
            compile(|[x]| layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x).gelu().softmax(1)));
        let run =
            |rows: usize| no_grad(|| model.call([&Tensor::ones([rows, 16]).to_gpu()?])?[0].to_vec::<f32>());
        run(40)?;
        let before = gpu::counts(GPU);
        (0..20).try_for_each(|call| run(40 - call % 3).map(drop))?;
        let after = gpu::counts(GPU);
        assert_eq!((after.buffers, after.pipelines), (before.buffers, before.pipelines));
        assert_eq!((after.uploads - before.uploads, after.downloads - before.downloads), (20, 20));
        assert_eq!(after.dispatches - before.dispatches, 20 * 12);
        assert!(after.submissions - before.submissions <= 20 * 2, "{after:?}");
        Ok(())
    })
}

#[test]
fn gpu_memory_is_counted_limited_and_given_back() -> Result<()> {
    alone(|| {
        let x = Tensor::ones_with([1 << 20], GPU)?;
        assert_eq!((memory::allocated(GPU), memory::allocated(Device::Cpu)), (4 << 20, 0));
        memory::set_limit(GPU, Some(6 << 20));
        assert_error(x.add(1), ErrorKind::Memory, &["gpu:0", "limit"]);
        memory::set_limit(GPU, None);
        assert_error(Tensor::ones_with([1 << 37], GPU), ErrorKind::Memory, &["gpu:0"]);
        let sum =
            memory::with_allocator(GPU, Arc::new(PlainAllocator::new()), || x.add(1).sum().item::<f32>());
        assert_eq!(sum?, 2_097_152.);
        drop(x);
        memory::empty_cache(GPU);
        assert_eq!((memory::allocated(GPU), memory::reserved(GPU)), (0, 0));
        Ok(())
    })
}

#[test]
fn threads_share_a_gpu() {
    thread::scope(|scope| {
        for start in 0..4 {
            scope.spawn(move || {
                let mut x = Tensor::full_with([100], start, GPU).unwrap();
                for step in 1..=300 {
                    x = x.add(Tensor::ones_with([100], DType::I64).to(GPU)).unwrap();
                    assert!(step % 50 != 0 || x == [start + step; 100]);
                }
            });
        }
    });
}

#[test]
fn a_lost_device_is_an_error_from_then_on() -> Result<()> {
    alone(|| {
        let x = Tensor::ones_with([3], GPU)?;
        foldspar_wgpu::Gpu::open(0)?.expect("it is open").lose();
        for _ in 0..2 {
            assert_error(x.add(1).to_vec::<f32>(), ErrorKind::Device, &["gpu:0 is lost"]);
        }
        assert_eq!(Tensor::ones([2]).sum()?, [2.]);
        Ok(())
    })
}

#[test]
fn with_no_adapter_tensors_stay_on_the_cpu_with_one_warning() -> Result<()> {
    let printed = alone_with(&[("WGPU_BACKEND", "noop")], || {
        let x = Tensor::ones([2]).to_gpu().to_gpu()?;
        assert_eq!((x.device(), foldspar::find_device("auto")?), (Device::Cpu, Device::Cpu));
        assert_error(x.to(GPU), ErrorKind::Device, &["gpu:0", "the devices are: cpu"]);
        Ok(())
    })?;
    assert!(printed.is_none_or(|printed| printed.matches("leaves tensors on the CPU").count() == 1));
    Ok(())
}

#[test]
fn auto_is_never_a_software_adapter() -> Result<()> {
    let real = gpu::adapters().into_iter().find(|adapter| !adapter.is_software);
    assert_eq!(foldspar::find_device("auto")?, real.map_or(Device::Cpu, |adapter| adapter.device));
    Ok(())
}

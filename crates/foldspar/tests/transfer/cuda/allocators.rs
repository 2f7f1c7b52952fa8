use std::sync::Arc;

use foldspar::ErrorKind;
use foldspar::cuda::{self, Stream, with_stream};
use foldspar::memory::{self, PlainAllocator};
use foldspar::prelude::*;

use super::{GPU, MIB, non_blocking, on_cuda, on_double};
use crate::double::{CAPACITY, DOUBLE};
use crate::support::{assert_error, case_count};

fn bytes(count: usize, device: Device) -> Result<Tensor> {
    Tensor::zeros_with([count], (DType::U8, device))
}

#[test]
fn the_figures_follow_the_tensors_and_the_cache() -> Result<()> {
    on_cuda(|| {
        let (a, b) = (bytes(1000, GPU)?, bytes(5 * MIB, GPU)?);
        assert!([&a, &b].iter().all(|x| x.data_ptr().addr().is_multiple_of(256)));
        drop(b);
        assert_eq!((cuda::memory_allocated(0), cuda::max_memory_allocated(0)), (1000, 1000 + 5 * MIB));
        assert_eq!(cuda::memory_reserved(0), 6 * MIB);
        memory::empty_cache(GPU);
        assert_eq!((cuda::memory_reserved(0), cuda::max_memory_reserved(0)), (2 * MIB, 6 * MIB));
        Ok(())
    })
}

#[test]
fn the_plain_allocator_keeps_nothing_and_frees_only_idle_memory() -> Result<()> {
    on_cuda(|| {
        let x = memory::with_allocator(GPU, Arc::new(PlainAllocator::new()), || Tensor::ones([MIB]).to(GPU))?;
        assert_eq!(cuda::memory_reserved(0), 4 * MIB);
        let read = with_stream(&Stream::new(0)?, || x.to(non_blocking(Device::Cpu)))?;
        drop(x);
        assert_eq!(cuda::memory_reserved(0), 0);
        assert_eq!(read.min()?, [1.]);
        Ok(())
    })
}

#[test]
fn out_of_memory_releases_the_cache_of_other_streams_and_tries_again() -> Result<()> {
    on_double(|| {
        for device in [0, 2] {
            drop(with_stream(&Stream::new(device)?, || bytes(CAPACITY * 5 / 8, Device::Cuda(device)))?);
            assert!(cuda::memory_reserved(device) >= CAPACITY * 5 / 8);
            bytes(CAPACITY / 2, Device::Cuda(device))?;
        }
        Ok(())
    })
}

#[test]
fn out_of_memory_reports_the_figures() -> Result<()> {
    on_cuda(|| {
        let _kept = bytes(1000, GPU)?;
        let figures = ["zeros", "cannot be allocated on cuda:0", "1000 bytes", "are allocated", "reserved"];
        assert_error(bytes(1 << 45, GPU), ErrorKind::Memory, &[&figures[..], &["bytes free"]].concat());
        memory::set_limit(GPU, Some(8 * MIB));
        assert_error(bytes(8 * MIB, GPU), ErrorKind::Memory, &[&figures[..], &["the limit is"]].concat());
        bytes(7 * MIB, GPU)?;
        let endless = Tensor::ones([1]).expand([1isize << 45])?;
        assert_error(endless.pin_memory(), ErrorKind::Memory, &["pin_memory", "cannot be pinned"]);
        Ok(())
    })
}

#[test]
fn live_blocks_never_overlap_and_the_cache_stays_near_their_peak() -> Result<()> {
    on_cuda(|| {
        for index in [0, cuda::device_count() - 1] {
            let (mut random, mut live) = (fastrand::Rng::with_seed(7), Vec::new());
            for step in 0..case_count(150) {
                let (size, value) = (random.usize(1..2 << random.clone().usize(8..22)), step as u8);
                live.push((Tensor::full_with([size], value, (DType::U8, Device::Cuda(index)))?, value));
                if live.len() > 20 {
                    let (x, value) = live.swap_remove(random.usize(..live.len()));
                    assert_eq!([x.select(0, 0).item::<u8>()?, x.select(0, -1).item()?], [value; 2]);
                }
            }
            assert!(cuda::max_memory_reserved(index) < 2 * cuda::max_memory_allocated(index) + 8 * MIB);
        }
        Ok(())
    })
}

#[test]
fn pinned_memory_is_cached() -> Result<()> {
    on_double(|| {
        Tensor::ones([MIB])?.pin_memory()?;
        let before = DOUBLE.counts();
        assert!(Tensor::ones([MIB])?.pin_memory()?.is_pinned());
        assert_eq!(DOUBLE.counts(), before);
        Ok(())
    })
}

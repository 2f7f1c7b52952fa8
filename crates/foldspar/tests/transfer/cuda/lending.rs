//! The double's own calls play the other library.

use foldspar::bindings::{Foreign, cuda_allocate, cuda_free, cuda_record_stream};
use foldspar::cuda::{self, Stream, with_stream};
use foldspar::dlpack::{Abi, Capsule, ExportOptions};
use foldspar::prelude::*;
use foldspar::{Device, ErrorKind};
use foldspar_cuda::{Driver, RawStream};

use super::{GPU, non_blocking, on_cuda, on_double};
use crate::double::DOUBLE;
use crate::support::assert_error;
use crate::{VIEWS, assert_same, counting};

const SIZE: usize = 1024;

/// Queues a write of `SIZE` bytes that foldspar does not see.
fn scribble(stream: &Stream, address: usize, byte: u8) -> Result<()> {
    let raw = RawStream { device: 0, handle: stream.as_raw().addr() };
    // SAFETY: the double checks it.
    unsafe { DOUBLE.fill(raw, address..address + SIZE, byte) }
}

fn zeros() -> Result<Tensor> {
    Tensor::zeros_with([SIZE], (DType::U8, GPU))
}

#[test]
fn views_come_back_through_dlpack_in_the_same_memory() -> Result<()> {
    on_cuda(|| {
        let host = counting(&[4, 6, 8], DType::F32)?;
        let mut there = host.to(GPU)?;
        drop(there.to_dlpack()?);
        for (name, view) in VIEWS.into_iter().filter(|&(name, _)| name != "empty") {
            let back = Tensor::from_dlpack(view(&there)?.to_dlpack()?)?;
            assert_eq!((back.device(), back.data_ptr()), (GPU, view(&there)?.data_ptr()), "{name}");
            assert_same(&back, &view(&host)?, name);
        }
        let options = ExportOptions::new().stream(Stream::new(0)?);
        assert_error(
            host.clone().to_dlpack_with(options),
            ErrorKind::Device,
            &["stream of cuda:0", "on cpu"],
        );
        Ok(())
    })
}

#[test]
fn the_borrowers_stream_waits_for_the_values_and_the_host_does_not() -> Result<()> {
    on_double(|| {
        for named in [Some(Stream::new(0)?), None] {
            let mut x = with_stream(&Stream::new(0)?, zeros)?;
            let (before, mut options) = (DOUBLE.counts().host_waits, ExportOptions::new());
            options.stream = named.clone();
            let _loan = x.to_dlpack_with(options)?;
            assert_eq!(DOUBLE.counts().host_waits, before);
            scribble(&named.map_or_else(|| cuda::current_stream(0), Ok)?, x.data_ptr().addr(), 1)?;
            foldspar::synchronize(GPU)?;
        }
        Ok(())
    })
}

#[test]
fn lent_memory_is_not_reused_before_the_borrowers_work_ends() -> Result<()> {
    on_double(|| {
        let (theirs, mut x) = (Stream::new(0)?, zeros()?);
        let loan = x.to_dlpack_with(ExportOptions::new().stream(theirs.clone()))?;
        scribble(&theirs, x.data_ptr().addr(), 1)?;
        drop((x, loan));
        // The second needs more than is cached, and so takes the block back.
        for size in [SIZE, 4 << 20, SIZE] {
            assert_eq!(Tensor::zeros_with([size], (DType::U8, GPU)).to_cpu().max()?, [0]);
        }
        Ok(())
    })
}

#[test]
fn borrowed_memory_is_read_after_its_producer_on_any_stream() -> Result<()> {
    on_double(|| {
        let mut x = zeros()?;
        let (loan, address) = (x.to_dlpack()?, x.data_ptr().addr());
        scribble(&cuda::current_stream(0)?, address, 7)?;
        let borrowed = Tensor::from_dlpack(loan)?;
        assert_eq!(with_stream(&Stream::new(0)?, || borrowed.to(non_blocking(Device::Cpu))).min()?, [7]);
        Ok(())
    })
}

#[test]
fn borrowed_memory_goes_back_only_when_its_copies_have_ended() -> Result<()> {
    on_double(|| {
        let mut owner = zeros()?;
        // A read-only import of writable memory is not recognised as foldspar's own.
        let options = foldspar::dlpack::ImportOptions::new().read_only(true);
        let borrowed = Tensor::from_dlpack_with(owner.to_dlpack()?, options)?;
        let read = with_stream(&Stream::new(0)?, || borrowed.to(non_blocking(Device::Cpu)))?;
        drop(borrowed);
        scribble(&cuda::current_stream(0)?, owner.data_ptr().addr(), 1)?;
        assert_eq!(read.max()?, [0]);
        Ok(())
    })
}

#[test]
fn a_recorded_stream_holds_a_block_back() -> Result<()> {
    on_double(|| {
        let (side, x) = (Stream::new(0)?, zeros()?);
        let address = x.data_ptr();
        foldspar::synchronize(GPU)?;
        x.record_stream(&side);
        scribble(&side, address.addr(), 1)?;
        drop(x);
        assert_ne!(zeros()?.data_ptr(), address);
        side.synchronize()?;
        assert_eq!(zeros()?.data_ptr(), address);
        Ok(())
    })
}

#[test]
fn unseen_work_on_a_blocks_own_stream_comes_before_its_next_use_on_another() -> Result<()> {
    let uses: [fn(&Stream) -> Result<usize>; 2] = [
        |own| {
            let address = cuda_allocate(SIZE, own)?;
            scribble(own, address, 1)?;
            cuda_free(address);
            Ok(address)
        },
        |own| {
            let x = with_stream(own, || Tensor::empty_with([SIZE], (DType::U8, GPU)))?;
            x.record_stream(own);
            scribble(own, x.data_ptr().addr(), 1).map(|()| x.data_ptr().addr())
        },
    ];
    on_double(|| {
        for use_and_free in uses {
            let (own, side) = (Stream::new(0)?, Stream::new(0)?);
            let address = use_and_free(&own)?;
            // A tensor of foldspar's would first be written on its own stream, which orders all that follows.
            assert_eq!(cuda_allocate(SIZE, &own)?, address);
            let (shape, dtype) = ([SIZE].into(), DType::U8);
            let block = Foreign { address, shape, dtype, strides: None, device: GPU, read_only: false };
            with_stream(&side, || {
                // SAFETY: the block outlives the tensor.
                let mut next = unsafe { block.borrow(Box::new(())) }?;
                next.fill_(2)?;
                next.to_cpu().min().map(|least| assert_eq!(least, [2]))
            })?;
            cuda_free(address);
            foldspar::synchronize(GPU)?;
        }
        Ok(())
    })
}

#[test]
fn a_negative_stride_that_lost_its_sign_is_read_as_cupy_meant_it() -> Result<()> {
    /// The place of the pointer to the strides in a `DLManagedTensorVersioned`.
    const STRIDES_AT: usize = 64;
    on_cuda(|| {
        for dtype in [DType::I16, DType::F32, DType::F64, DType::C128] {
            let host = counting(&[8], dtype)?;
            let mut there = host.to(GPU)?;
            // From now on its views are lent without a copy.
            drop(there.to_dlpack()?);
            let raw = there.narrow(0, 4, 3)?.to_dlpack()?.into_raw();
            let size = dtype.element_size() as u64;
            // SAFETY: the struct is alive and has one stride, and the new one stays within `there`.
            let capsule = unsafe {
                raw.byte_add(STRIDES_AT).cast::<*mut u64>().read().write((2 * size).wrapping_neg() / size);
                Capsule::from_raw(raw, Abi::Versioned)
            };
            let reversed = Tensor::from_dlpack(capsule)?;
            assert_eq!(reversed.strides(), [-2], "{dtype}");
            assert_same(
                &reversed,
                &host.index_select(0, &Tensor::from_vec([3], vec![4i64, 2, 0])?)?,
                "reversed",
            );
        }
        Ok(())
    })
}

#[test]
fn another_library_takes_its_memory_from_the_cache() -> Result<()> {
    on_double(|| {
        let (own, side) = (Stream::new(0)?, Stream::new(0)?);
        let first = cuda_allocate(SIZE, &own)?;
        assert_eq!(cuda::memory_allocated(0), SIZE);
        scribble(&own, first, 1)?;
        cuda_free(first);
        assert_eq!(cuda_allocate(SIZE, &own)?, first);
        side.wait_event(&own.record_event()?)?;
        scribble(&side, first, 2)?;
        // SAFETY: the stream outlives the block.
        unsafe { cuda_record_stream(first, side.as_raw().addr()) };
        cuda_free(first);
        let second = cuda_allocate(SIZE, &own)?;
        scribble(&own, second, 3)?;
        cuda_free(second);
        Ok(())
    })
}

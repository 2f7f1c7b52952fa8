use foldspar::cuda::{self, Stream, with_stream};
use foldspar::prelude::*;
use foldspar::{CopyOptions, ErrorKind};

use super::{GPU, MIB, non_blocking, on_cuda, on_double};
use crate::assert_same;
use crate::double::DOUBLE;
use crate::support::{alone, assert_error, case_count};

/// Long enough on a real GPU for a missing wait to show.
const LONG: usize = 8 * MIB;

#[test]
fn non_blocking_copies_do_not_wait_until_the_values_are_used() -> Result<()> {
    on_double(|| {
        let host = Tensor::arange(0, 100, 1)?;
        for source in [host.pin_memory()?, host.clone()] {
            let before = DOUBLE.counts().host_waits;
            let back = source.to(non_blocking(GPU)).to(non_blocking(Device::Cpu))?;
            assert!(back.is_pinned() && !host.is_pinned());
            assert_eq!(DOUBLE.counts().host_waits, before);
            assert_eq!(back.sum()?, [4950]);
        }
        Ok(())
    })
}

#[test]
fn a_source_may_change_or_go_as_soon_as_the_call_returns() -> Result<()> {
    on_cuda(|| {
        for (pins, lends) in [(false, false), (true, false), (true, true)] {
            let ones = || if pins { Tensor::ones([LONG])?.pin_memory() } else { Tensor::ones([LONG]) };
            let mut source = ones()?;
            let _loan = lends.then(|| source.to_dlpack());
            let kept = source.to(non_blocking(GPU))?;
            source.fill_(2)?;
            assert_eq!(source.is_pinned(), pins);
            let orphan = ones().to(non_blocking(GPU))?;
            let _successor = Tensor::zeros([LONG])?.pin_memory()?;
            for there in [kept, orphan] {
                assert_same(&there, &Tensor::ones([LONG])?, &format!("pinned: {pins}, lent: {lends}"));
            }
        }
        Ok(())
    })
}

#[test]
fn copies_into_a_given_tensor_keep_its_memory() -> Result<()> {
    on_cuda(|| {
        let (mut pinned, mut there) =
            (Tensor::zeros([LONG])?.pin_memory()?, Tensor::zeros_with([LONG], GPU)?);
        let addresses = [pinned.data_ptr(), there.data_ptr()];
        for value in 1..4 {
            let options = CopyOptions::new().non_blocking(value > 1);
            there.copy_with_(Tensor::full_with([LONG], value, DType::F32)?, options.clone())?;
            pinned.copy_with_(&there, options)?;
            assert_eq!(pinned.min()?, [value]);
        }
        assert_eq!([pinned.data_ptr(), there.data_ptr()], addresses);
        Ok(())
    })
}

#[test]
fn a_block_is_not_reused_while_another_stream_uses_it() -> Result<()> {
    on_cuda(|| {
        let side = Stream::new(0)?;
        let x = Tensor::ones([LONG]).to(GPU)?;
        let (address, read) = (x.data_ptr(), with_stream(&side, || x.to(non_blocking(Device::Cpu)))?);
        let done = side.record_event()?;
        drop(x);
        let next = Tensor::zeros_with([LONG], GPU)?;
        assert!(next.data_ptr() != address || done.query()?);
        assert_eq!(read.min()?, [1.]);
        drop(next);
        assert_eq!(Tensor::zeros_with([LONG], GPU)?.data_ptr(), address);
        Ok(())
    })
}

#[test]
fn its_own_stream_reuses_a_block_at_once() -> Result<()> {
    on_double(|| {
        let address = Tensor::zeros_with([MIB], GPU)?.data_ptr();
        let before = DOUBLE.counts();
        assert_eq!(Tensor::zeros_with([MIB], GPU)?.data_ptr(), address);
        assert_eq!(DOUBLE.counts(), before);
        assert_ne!(with_stream(&Stream::new(0)?, || Tensor::zeros_with([MIB], GPU))?.data_ptr(), address);
        Ok(())
    })
}

#[test]
fn scopes_nest_and_belong_to_their_thread() -> Result<()> {
    on_cuda(|| {
        let (default, outer, inner) = (cuda::current_stream(0)?, Stream::new(0)?, Stream::new(0)?);
        assert_eq!((default.as_raw().addr(), outer.device()), (1, GPU));
        with_stream(&outer, || {
            assert_eq!(with_stream(&inner, || cuda::current_stream(0))?, inner);
            assert_eq!(std::thread::spawn(|| cuda::current_stream(0)).join().unwrap()?, default);
            assert_eq!(cuda::current_stream(0)?, outer);
            let _x = Tensor::zeros_with([LONG], GPU)?;
            let filled = outer.record_event()?;
            inner.wait_event(&filled)?;
            inner.synchronize()?;
            assert!(filled.query()?);
            Ok(())
        })?;
        assert_eq!(cuda::current_stream(0)?, default);
        Ok(())
    })
}

#[test]
fn random_copies_on_random_streams_give_the_values_of_program_order() -> Result<()> {
    on_cuda(|| {
        let count = cuda::device_count().min(3);
        let streams = (0..3 * count).map(|at| Stream::new(at % count)).collect::<Result<Vec<_>>>()?;
        let places: Vec<Device> = (0..count).map(Device::Cuda).chain([Device::Cpu]).collect();
        for seed in 0..case_count(10) {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = 1 << random.usize(4..18);
            let mut slots = vec![(Tensor::zeros_with([size], DType::U8)?, 0); 5];
            for step in 1..100 {
                let (at, (source, value)) = (random.usize(..5), slots[random.usize(..5)].clone());
                let (target, place) = (&mut slots[at], places[random.usize(..places.len())]);
                let (choice, stream) = (random.u8(..4), &streams[random.usize(..streams.len())]);
                target.1 = with_stream(stream, || match choice {
                    0 => target.0.fill_(step).map(|()| step),
                    1 => target.0.copy_with_(&source, CopyOptions::new().non_blocking(true)).map(|()| value),
                    _ => {
                        source.to(non_blocking(place).copy(true)).map(|copy| target.0 = copy).map(|()| value)
                    }
                })?;
            }
            for (got, value) in slots {
                assert_same(&got, &Tensor::full_with([size], value, DType::U8)?, &format!("seed {seed}"));
            }
        }
        Ok(())
    })
}

#[test]
fn a_copy_that_fails_is_an_error_at_every_use() -> Result<()> {
    alone(|| {
        assert!(foldspar_cuda::install(&*DOUBLE));
        let arriving = Tensor::zeros_with([8], GPU).to(non_blocking(Device::Cpu))?;
        DOUBLE.break_down();
        assert_error(arriving.to_vec::<f32>(), ErrorKind::Device, &["to_vec", "illegal memory access"]);
        assert_error(arriving.add(1), ErrorKind::Device, &["illegal memory access"]);
        Ok(())
    })
}

//! The figures and the limit.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;

use fastrand::Rng;
use foldspar::memory::{self, ALIGNMENT, Allocator, CachingAllocator, PlainAllocator};
use foldspar::{ErrorKind, Result, Tensor};

use super::{CPU, MIB, Memory, alone, bytes, contents};

/// A block with a mark in every kilobyte, which an overlap or a lost page would spoil.
struct Marked(Memory, u8);

impl Marked {
    fn any(rng: &mut Rng) -> Result<Marked> {
        let (size, mark) = (rng.usize(..40) << rng.usize(..15), rng.u8(1..));
        let plain = Arc::new(PlainAllocator::new());
        let mut memory =
            if rng.u8(..8) == 0 { memory::with_allocator(CPU, plain, || bytes(size)) } else { bytes(size) }?;
        assert_eq!((memory.as_ptr().addr() % ALIGNMENT, memory.size()), (0, size));
        contents(&mut memory).iter_mut().step_by(1024).for_each(|byte| *byte = mark);
        Ok(Marked(memory, mark))
    }
}

impl Drop for Marked {
    fn drop(&mut self) {
        assert!(contents(&mut self.0).iter().step_by(1024).all(|&byte| byte == self.1));
    }
}

fn take_any(rng: &mut Rng, blocks: &mut Vec<Marked>) -> Option<Marked> {
    rng.choice(0..blocks.len()).map(|index| blocks.swap_remove(index))
}

#[test]
fn figures_follow_a_model_whichever_thread_acts() -> Result<()> {
    alone(|| {
        let (mut rng, mut blocks, mut peak) = (Rng::with_seed(1), Vec::new(), 0);
        for step in 0..3000 {
            let (is_elsewhere, choice) = (rng.u8(..4) == 0, rng.u8(..100));
            let mut act = || match choice {
                0 => memory::reset_peak_stats(CPU),
                1 => memory::empty_cache(CPU),
                2..52 => blocks.push(Marked::any(&mut rng).unwrap()),
                _ => drop(take_any(&mut rng, &mut blocks)),
            };
            if is_elsewhere {
                thread::scope(|scope| drop(scope.spawn(act)))
            } else {
                act()
            }
            let live = blocks.iter().map(|block| block.0.size()).sum();
            peak = if choice == 0 { live } else { peak.max(live) };
            assert_eq!((memory::allocated(CPU), memory::max_allocated(CPU)), (live, peak), "step {step}");
            assert!(live <= memory::reserved(CPU) && peak <= memory::max_reserved(CPU), "step {step}");
        }
        Ok(())
    })
}

#[test]
fn threads_that_trade_blocks_under_a_limit_lose_nothing() -> Result<()> {
    const LIMIT: usize = 3 * MIB;
    alone(|| {
        memory::set_limit(CPU, Some(LIMIT));
        let shared = Mutex::new(Vec::new());
        let trade = |mut rng: Rng| {
            for _ in 0..5000 {
                match rng.u8(..100) {
                    0 => memory::empty_cache(CPU),
                    1..55 => {
                        Marked::any(&mut rng).into_iter().for_each(|block| shared.lock().unwrap().push(block))
                    }
                    _ => {
                        // Dropped after the lock is, so that frees run side by side.
                        let _block = take_any(&mut rng, &mut shared.lock().unwrap());
                    }
                }
            }
        };
        thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || trade(Rng::with_seed(seed))))));
        drop(shared);
        memory::empty_cache(CPU);
        let stats = memory::stats(CPU);
        assert_eq!((stats.allocated, stats.reserved), (0, 0));
        assert!((LIMIT / 2..=LIMIT).contains(&stats.max_reserved), "{stats:?}");
        Ok(())
    })
}

#[test]
fn the_cache_of_an_idle_thread_is_reclaimed() -> Result<()> {
    alone(|| {
        let (filled, finished) = (mpsc::channel(), Arc::new(Barrier::new(2)));
        let idle = finished.clone();
        thread::spawn(move || {
            drop([100, 5000, 3 * MIB].map(bytes));
            filled.0.send(()).unwrap();
            idle.wait();
        });
        filled.1.recv().unwrap();
        assert!(memory::reserved(CPU) > 3 * MIB);
        memory::empty_cache(CPU);
        assert_eq!(memory::reserved(CPU), 0);
        finished.wait();
        Ok(())
    })
}

#[test]
fn passing_the_limit_is_an_error_with_the_figures() -> Result<()> {
    alone(|| {
        memory::set_limit(CPU, Some(4 * MIB));
        let _held = bytes(3 * MIB)?;
        let error = bytes(2 * MIB).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Memory);
        assert_eq!(
            error.message(),
            "2097152 bytes (2.0 MiB) cannot be allocated on cpu: the limit is 4194304 bytes (4.0 MiB); \
             3145728 bytes (3.0 MiB) are allocated and 3145728 bytes (3.0 MiB) reserved"
        );
        memory::set_limit(CPU, None);
        let _more = bytes(2 * MIB)?;
        assert_eq!((memory::stats(CPU).limit, memory::stats(CPU).allocations), (None, 2));
        Ok(())
    })
}

#[test]
fn a_lowered_limit_also_binds_blocks_that_are_freed_later() -> Result<()> {
    alone(|| {
        let held = bytes(4 * MIB)?;
        memory::set_limit(CPU, Some(MIB));
        drop(held);
        assert!(bytes(4 * MIB).is_err());
        let _within = bytes(MIB)?;
        assert_eq!(memory::reserved(CPU), MIB);
        Ok(())
    })
}

#[test]
fn an_impossible_size_is_an_error() {
    let allocators: [Arc<dyn Allocator>; 2] =
        [Arc::new(CachingAllocator::new()), Arc::new(PlainAllocator::new())];
    for allocator in allocators {
        for size in [1 << 45, 1 << 60, isize::MAX as usize, usize::MAX - 63, usize::MAX] {
            let error = memory::with_allocator(CPU, allocator.clone(), || bytes(size)).err().unwrap();
            assert!(error.message().starts_with(&format!("{size} bytes")), "{error}");
        }
    }
}

#[test]
fn tensors_are_counted_once_however_many_share_them() -> Result<()> {
    alone(|| {
        let x = Tensor::ones([10, 100])?;
        let (copy, view) = (x.clone(), x.narrow(0, 2, 3)?);
        drop((x.add(&x)?, x, copy));
        assert_eq!((memory::allocated(CPU), memory::max_allocated(CPU)), (4000, 8000));
        drop(view);
        assert_eq!(memory::allocated(CPU), 0);
        Ok(())
    })
}

//! Which allocator serves a request, and gets its block back.

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::{panic, thread};

use foldspar::memory::{self, ALIGNMENT, Allocator, Block, CachingAllocator, PlainAllocator, Request};
use foldspar::{Error, ErrorKind, Result};

use super::{CPU, MIB, Memory, alone, bytes, contents};

/// Has memory of its own, and can be told to answer wrongly.
#[derive(Default)]
struct Own {
    live: AtomicUsize,
    misaligned_by: usize,
    short_by: usize,
}

fn padded(size: usize) -> Layout {
    Layout::from_size_align(size + ALIGNMENT, ALIGNMENT).unwrap()
}

impl Allocator for Own {
    fn allocate(&self, request: Request) -> Result<Block> {
        let request = Request::new(request.device(), request.size() - self.short_by);
        self.live.fetch_add(request.size(), SeqCst);
        // SAFETY: the layout is not empty, and its padding covers the misalignment.
        unsafe {
            let pointer = NonNull::new(alloc::alloc(padded(request.size()))).unwrap();
            Ok(Block::from_raw(request, pointer.add(self.misaligned_by)))
        }
    }

    fn free(&self, block: Block) {
        self.live.fetch_sub(block.size(), SeqCst);
        // SAFETY: this undoes `allocate`.
        unsafe {
            alloc::dealloc(block.as_ptr().unwrap().as_ptr().sub(self.misaligned_by), padded(block.size()))
        }
    }
}

/// Keeps freed blocks until it is released.
#[derive(Default)]
struct Hoard(Mutex<Vec<Block>>);

impl Allocator for Hoard {
    fn allocate(&self, request: Request) -> Result<Block> {
        CachingAllocator::new().allocate(request)
    }

    fn free(&self, block: Block) {
        self.0.lock().unwrap().push(block);
    }

    fn release(&self) {
        self.0.lock().unwrap().clear();
    }
}

#[test]
fn the_innermost_scope_serves_its_own_thread_only() -> Result<()> {
    let [outer, inner] = [(); 2].map(|()| Arc::new(Own::default()));
    let held = memory::with_allocator(CPU, outer.clone(), || -> Result<_> {
        Ok([
            bytes(1)?,
            memory::with_allocator(CPU, inner.clone(), || bytes(20))?,
            memory::with_allocator(CPU, Arc::new(CachingAllocator::new()), || bytes(300))?,
            thread::spawn(|| bytes(4000)).join().unwrap()?,
            bytes(50_000)?,
        ])
    })?;
    let _after = bytes(600_000)?;
    assert_eq!([outer.live.load(SeqCst), inner.live.load(SeqCst)], [50_001, 20]);
    drop(held);
    assert_eq!([outer.live.load(SeqCst), inner.live.load(SeqCst)], [0, 0]);
    Ok(())
}

#[test]
fn a_panic_ends_a_scope() {
    let own = Arc::new(Own::default());
    let unwind = || panic::resume_unwind(Box::new(()));
    assert!(panic::catch_unwind(|| memory::with_allocator::<()>(CPU, own.clone(), unwind)).is_err());
    let _after = bytes(100);
    assert_eq!((own.live.load(SeqCst), Arc::strong_count(&own)), (0, 1));
}

#[test]
fn a_block_keeps_its_allocator_alive_past_its_scope_and_thread() -> Result<()> {
    let own = Arc::new(Own::default());
    let weak = Arc::downgrade(&own);
    let block = thread::spawn(|| memory::with_allocator(CPU, own, || bytes(100))).join().unwrap()?;
    assert_eq!(weak.upgrade().map(|own| own.live.load(SeqCst)), Some(100));
    drop(block);
    assert!(weak.upgrade().is_none());
    Ok(())
}

#[test]
fn a_process_wide_allocator_serves_all_threads_until_it_is_replaced() -> Result<()> {
    alone(|| {
        let own = Arc::new(Own::default());
        let earlier = bytes(1)?;
        let default = memory::set_allocator(CPU, own.clone());
        let held = [
            bytes(20)?,
            thread::spawn(|| bytes(300)).join().unwrap()?,
            memory::with_allocator(CPU, Arc::new(PlainAllocator::new()), || bytes(4000))?,
        ];
        drop(earlier);
        memory::set_allocator(CPU, default);
        let later = bytes(50_000)?;
        assert_eq!((own.live.load(SeqCst), memory::allocated(CPU)), (320, 54_320));
        drop((held, later));
        assert_eq!((own.live.load(SeqCst), Arc::strong_count(&own)), (0, 1));
        Ok(())
    })
}

#[test]
fn an_unfit_block_is_refused_and_handed_back() {
    let cases = [
        (Own { misaligned_by: 4, ..Own::default() }, "not a multiple of 64"),
        (Own { short_by: 1, ..Own::default() }, "the allocator returned 99 bytes"),
    ];
    for (own, want) in cases {
        let own = Arc::new(own);
        let error = memory::with_allocator(CPU, own.clone(), || bytes(100)).err().expect(want);
        assert!(error.message().contains(want), "{error}");
        assert_eq!(own.live.load(SeqCst), 0, "{want}");
    }
}

#[test]
fn a_refusal_keeps_the_allocators_reason() {
    struct Refuses;
    impl Allocator for Refuses {
        fn allocate(&self, _: Request) -> Result<Block> {
            Err(Error::value("arena", "the arena is closed"))
        }
        fn free(&self, _: Block) {}
    }
    let error = memory::with_allocator(CPU, Arc::new(Refuses), || bytes(8)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert!(
        error.message().starts_with("8 bytes cannot be allocated on cpu: the arena is closed"),
        "{error}"
    );
}

#[test]
fn the_limit_binds_every_allocator_and_releases_it_first() -> Result<()> {
    alone(|| {
        let allocators: [(_, Arc<dyn Allocator>); 4] = [
            ("caching", Arc::new(CachingAllocator::new())),
            ("plain", Arc::new(PlainAllocator::new())),
            ("own", Arc::new(Own::default())),
            ("hoard", Arc::new(Hoard::default())),
        ];
        memory::set_limit(CPU, Some(8 * MIB));
        for (name, allocator) in allocators {
            drop(bytes(7 * MIB)?);
            memory::with_allocator(CPU, allocator, || -> Result<()> {
                drop(bytes(5 * MIB)?);
                let held = bytes(8 * MIB)?;
                assert!(bytes(1).is_err(), "{name}");
                drop(held);
                memory::empty_cache(CPU);
                Ok(())
            })?;
            assert_eq!(memory::reserved(CPU), 0, "{name}");
        }
        Ok(())
    })
}

#[test]
fn memory_works_while_a_thread_is_torn_down() -> Result<()> {
    struct Late(Memory);
    impl Drop for Late {
        fn drop(&mut self) {
            contents(&mut bytes(self.0.size()).unwrap()).fill(1);
        }
    }
    thread_local!(static LATE: RefCell<Option<Late>> = const { RefCell::new(None) });
    alone(|| {
        // Made before the thread first allocates, so destroyed after the thread has given up its cache.
        thread::spawn(|| LATE.with_borrow_mut(|late| *late = bytes(100).ok().map(Late))).join().unwrap();
        memory::empty_cache(CPU);
        let stats = memory::stats(CPU);
        assert_eq!((stats.allocated, stats.max_allocated, stats.reserved), (0, 200, 0));
        Ok(())
    })
}

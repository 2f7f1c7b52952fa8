//! Where tensors' bytes come from, how many there are, and how many there may be.
//!
//! By default a [`CachingAllocator`] keeps freed memory for the next tensor. [`stats`] tells what is in use
//! and what is cached, [`empty_cache`] gives the cache back, and [`set_limit`] bounds the two together.
//!
//! ```standalone_crate
//! use foldspar::{Device, Tensor, memory};
//!
//! let x = Tensor::ones([1000, 1000])?;
//! assert_eq!(memory::allocated(Device::Cpu), 4_000_000);
//!
//! memory::set_limit(Device::Cpu, Some(6_000_000));
//! assert!(x.add(&x).is_err());
//!
//! drop(x);
//! memory::empty_cache(Device::Cpu);
//! assert_eq!(memory::reserved(Device::Cpu), 0);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! # An allocator of your own
//!
//! ```
//! use std::sync::Arc;
//! use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
//!
//! use foldspar::memory::{self, Allocator, Block, PlainAllocator, Request};
//! use foldspar::{Device, Result, Tensor};
//!
//! #[derive(Default)]
//! struct Counting(AtomicUsize);
//!
//! impl Allocator for Counting {
//!     fn allocate(&self, request: Request) -> Result<Block> {
//!         let block = PlainAllocator::new().allocate(request)?;
//!         self.0.fetch_add(block.size(), Relaxed);
//!         Ok(block)
//!     }
//!
//!     fn free(&self, block: Block) {
//!         self.0.fetch_sub(block.size(), Relaxed);
//!         PlainAllocator::new().free(block);
//!     }
//! }
//!
//! let counting = Arc::new(Counting::default());
//! let x = memory::with_allocator(Device::Cpu, counting.clone(), || Tensor::ones([100]))?;
//! assert_eq!(counting.0.load(Relaxed), 400);
//! drop(x);
//! assert_eq!(counting.0.load(Relaxed), 0);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! # A picture of the allocations
//!
//! ```standalone_crate
//! use foldspar::memory::Recording;
//! use foldspar::{Device, Tensor};
//!
//! let recording = Recording::start(Device::Cpu);
//! let x = Tensor::ones([100])?;
//! let timeline = recording.finish();
//! assert!(timeline.allocations().iter().any(|block| block.size == 400));
//! let svg = timeline.to_svg("ones");
//! # assert!(svg.starts_with("<svg"));
//! # Ok::<(), foldspar::Error>(())
//! ```

pub use foldspar_core::memory::{
    ALIGNMENT, Allocation, Allocator, Block, CachingAllocator, PlainAllocator, Recording, Request, Stats,
    Timeline, allocated, empty_cache, max_allocated, max_reserved, reserved, reset_peak_stats, set_allocator,
    set_limit, stats, with_allocator,
};

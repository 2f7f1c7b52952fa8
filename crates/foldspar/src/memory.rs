//! Where tensors' bytes come from, how many there are, and how many there may be.
//!
//! By default a [`CachingAllocator`] keeps freed memory for the next tensor. [`stats`] tells what is in use
//! and what is cached, [`empty_cache`] gives the cache back, and [`set_limit`] bounds the two together.
//!
//! ```
//! use foldspar_core::Device;
//! use foldspar::memory::{self, Allocator, CachingAllocator, Request};
//!
//! let allocator = CachingAllocator::new();
//! let block = allocator.allocate(Request::new(Device::Cpu, 1 << 20))?;
//! allocator.free(block);
//! assert!(memory::reserved(Device::Cpu) >= 1 << 20);
//! # Ok::<(), foldspar_core::Error>(())
//! ```

pub use foldspar_core::memory::{
    ALIGNMENT, Allocation, Allocator, Block, CachingAllocator, PlainAllocator, Recording, Request, Stats,
    Timeline, allocated, empty_cache, max_allocated, max_reserved, reserved, reset_peak_stats, set_allocator,
    set_limit, stats, with_allocator,
};

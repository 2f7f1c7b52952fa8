//! What foldspar asks of a CUDA driver.

use std::fs::File;
use std::ops::Range;

use foldspar_core::Result;

use crate::Walk;

/// What a device is, and what it can do.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The name of the product.
    pub name: String,
    /// The same in every process, however each numbers its devices.
    pub uuid: u128,
    /// The bytes of memory that it has.
    pub capacity: usize,
    /// The unit in which it maps memory, if it has the virtual memory calls.
    pub page: Option<usize>,
    /// Whether mapped memory can go to another process as a file descriptor.
    pub can_share: bool,
}

/// A `CUstream`, and its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct RawStream {
    pub device: usize,
    pub handle: usize,
}

impl RawStream {
    /// `CU_STREAM_LEGACY`: the default stream, which is PyTorch's too.
    pub const LEGACY: usize = 1;
}

/// A `CUevent`, and its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct RawEvent {
    pub device: usize,
    pub handle: usize,
}

/// The driver's calls. Each works on any thread, and leaves that thread's current context as it was.
///
/// Devices are below [`Driver::device_count`], and streams and events are alive.
///
/// # Safety
/// For the methods that give memory back: the memory is whole, as it was obtained, and no work uses it any more.
/// For those that queue work: the memory stays valid until the work ends, and nothing else writes to it meanwhile.
#[allow(missing_docs, clippy::missing_safety_doc)]
pub trait Driver: Sync {
    fn device_count(&self) -> usize;
    fn properties(&self, device: usize) -> Result<Properties>;
    fn free_bytes(&self, device: usize) -> Result<usize>;
    fn synchronize(&self, device: usize) -> Result<()>;

    /// Whether `device` could reach the memory of `peer`.
    fn can_reach(&self, device: usize, peer: usize) -> bool;
    /// Lets it. This may be called again.
    fn reach(&self, device: usize, peer: usize) -> Result<()>;

    fn allocate(&self, device: usize, size: usize) -> Result<usize>;
    unsafe fn free(&self, device: usize, address: usize);
    /// Host memory that is pinned for all devices.
    fn allocate_pinned(&self, device: usize, size: usize) -> Result<usize>;
    unsafe fn free_pinned(&self, device: usize, address: usize);

    /// Addresses with no memory behind them. Here and below, ranges start and end on a page.
    fn reserve(&self, device: usize, size: usize, page: usize) -> Result<usize>;
    unsafe fn unreserve(&self, device: usize, addresses: Range<usize>);
    /// Puts new memory behind reserved addresses. With `share`, it gives the file that another process can map.
    fn map(&self, device: usize, addresses: Range<usize>, share: bool) -> Result<Option<File>>;
    /// Puts the memory of such a file there.
    fn map_file(&self, device: usize, addresses: Range<usize>, file: &File) -> Result<()>;
    /// Lets `users` read and write mapped memory.
    fn grant(&self, device: usize, addresses: Range<usize>, users: &[usize]) -> Result<()>;
    unsafe fn unmap(&self, device: usize, addresses: Range<usize>);

    /// A stream that does not wait for the default one.
    fn create_stream(&self, device: usize) -> Result<RawStream>;
    /// A new event, which marks what `stream` holds now.
    fn record(&self, stream: RawStream) -> Result<RawEvent>;
    /// Holds the later work of `stream` back until `event`.
    fn hold(&self, stream: RawStream, event: RawEvent) -> Result<()>;
    fn is_done(&self, event: RawEvent) -> Result<bool>;
    fn wait(&self, event: RawEvent) -> Result<()>;
    /// The event is not used again.
    unsafe fn destroy(&self, event: RawEvent);

    /// Each side is on the host or on the stream's device.
    unsafe fn copy(&self, stream: RawStream, from: Range<usize>, to: usize) -> Result<()>;
    /// `from` is on `source`, and `to` on the stream's device.
    unsafe fn copy_peer(&self, stream: RawStream, source: usize, from: Range<usize>, to: usize)
    -> Result<()>;
    unsafe fn fill(&self, stream: RawStream, to: Range<usize>, byte: u8) -> Result<()>;
    /// Both sides are on the stream's device.
    unsafe fn walk(&self, stream: RawStream, walk: &Walk) -> Result<()>;
}

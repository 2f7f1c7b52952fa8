//! Memory that several processes map, on the host or on a CUDA device.
//!
//! It has no name. It travels as a file descriptor, and the kernel frees it with its last user, however that ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use foldspar_core::memory::{Allocator, Block, Memory, Request, check_available, with_allocator};
use foldspar_core::{Access, Layout, Storage};
use memmap2::{MmapOptions, MmapRaw};

use crate::cuda::gpu_of;
use crate::ops::named;
use crate::threads::lock;
use crate::{DType, Device, Error, Result, Shape, Tensor, TensorOptions};

/// A file of `size` zeros in memory, which only its owner may open and nobody can resize.
#[cfg(target_os = "linux")]
pub(super) fn create_file(size: usize) -> io::Result<File> {
    use rustix::fs::{self, MemfdFlags, Mode, SealFlags};

    let file = File::from(fs::memfd_create("foldspar", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    file.set_len(size as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn create_file(_: usize) -> io::Result<File> {
    Err(io::Error::other("it needs Linux"))
}

/// The options to map `size` bytes of `file`, if it has them. Using a page past its end would kill the process.
pub(super) fn mapping_of(file: &File, size: usize) -> io::Result<MmapOptions> {
    if file.metadata()?.len() < size as u64 {
        return Err(io::Error::other("the file is too short"));
    }
    let mut options = MmapOptions::new();
    options.len(size);
    Ok(options)
}

fn refusal(cause: io::Error) -> Error {
    Error::memory("", format!("the system gives no shared memory: {cause}"))
}

/// A file in memory that holds `bytes`. Writing to it takes half the time of filling a new mapping.
pub(super) fn file_of(bytes: &[u8]) -> Result<File> {
    check_available(bytes.len())?;
    create_file(bytes.len()).and_then(|mut file| file.write_all(bytes).map(|()| file)).map_err(refusal)
}

/// One process's view of the memory.
enum Mapping {
    Host(MmapRaw),
    Cuda(foldspar_cuda::Shared),
}

impl Mapping {
    fn create(device: Device, size: usize) -> Result<(Mapping, File)> {
        if let Some(gpu) = gpu_of(device)? {
            return foldspar_cuda::Shared::create(gpu, size)
                .map(|(shared, file)| (Mapping::Cuda(shared), file));
        }
        check_available(size)?;
        let file = create_file(size).map_err(refusal)?;
        // One call brings in every page, which spares a fault for each.
        let mapping = MmapOptions::new().len(size).populate().map_raw(&file).map_err(refusal)?;
        Ok((Mapping::Host(mapping), file))
    }

    /// With `is_ours`, no other process uses the memory, and no child of a `fork` should.
    fn open(device: Device, size: usize, file: &File, is_ours: bool) -> Result<Mapping> {
        if let Some(gpu) = gpu_of(device)? {
            return foldspar_cuda::Shared::open(gpu, size, file).map(Mapping::Cuda);
        }
        let map = |options: MmapOptions| match is_ours {
            // SAFETY: the sender has given the file away, so nothing changes it.
            true => unsafe { options.map_copy(file) }.map(MmapRaw::from),
            false => options.map_raw(file),
        };
        mapping_of(file, size).and_then(map).map(Mapping::Host).map_err(refusal)
    }

    fn first(&self) -> NonNull<u8> {
        let first = match self {
            Mapping::Host(mapping) => mapping.as_mut_ptr(),
            Mapping::Cuda(shared) => ptr::without_provenance_mut(shared.address()),
        };
        NonNull::new(first).expect("nothing is mapped at address 0")
    }
}

/// Serves one request with shared memory, which so is counted, limited and retried as any other is.
#[derive(Default)]
struct Sharing {
    mapping: Mutex<Option<Mapping>>,
    file: Mutex<Option<File>>,
}

impl Allocator for Sharing {
    fn allocate(&self, request: Request) -> Result<Block> {
        let (mapping, file) = Mapping::create(request.device(), request.size())?;
        // SAFETY: the mapping is new, and is kept until the block is freed.
        let block = unsafe { Block::from_raw(request, mapping.first()) };
        (*lock(&self.mapping), *lock(&self.file)) = (Some(mapping), Some(file));
        Ok(block)
    }

    fn free(&self, _: Block) {
        lock(&self.mapping).take();
    }
}

/// Shared memory that this process can pass on.
pub(super) struct Region {
    pub memory: Memory,
    pub file: Arc<File>,
}

/// By the address of each. A tensor is found here even after a trip through another library.
static REGIONS: Mutex<BTreeMap<usize, Weak<Region>>> = Mutex::new(BTreeMap::new());
static HAS_SHARED: AtomicBool = AtomicBool::new(false);

impl Region {
    fn create(device: Device, size: usize) -> Result<Region> {
        if !matches!(device, Device::Cpu | Device::Cuda(_)) {
            return Err(Error::device("", format!("got {device}; only CPU and CUDA memory can be shared")));
        }
        gpu_of(device)?;
        let sharing = Arc::new(Sharing::default());
        let memory = with_allocator(device, sharing.clone(), || Memory::allocate(device, size.max(1)))?;
        let file = lock(&sharing.file).take().expect("it has served the request");
        Ok(Region { memory, file: Arc::new(file) })
    }

    /// The region that `tensor` lies in, and the layout of the tensor there.
    pub fn of(tensor: &Tensor) -> Option<(Arc<Region>, Layout)> {
        // A process that shares nothing takes no lock, and so cannot hang on one after a fork.
        HAS_SHARED.load(Relaxed).then_some(())?;
        let own = tensor.data.storage.memory();
        let nearest = lock(&REGIONS).range(..=own.as_ptr().addr()).next_back()?.1.clone();
        let region = nearest.upgrade()?;
        let before = own.as_ptr().addr() - region.memory.as_ptr().addr();
        let is_within = region.memory.device() == own.device() && before + own.size() <= region.memory.size();
        let offset = tensor.data.layout.offset + before / tensor.element_size();
        (is_within && before.is_multiple_of(tensor.element_size()))
            .then(|| (region, Layout { offset, ..tensor.data.layout.clone() }))
    }

    /// A tensor in the region, whose writes all its users see.
    fn into_tensor(self, layout: Layout, dtype: DType) -> Result<Tensor> {
        let (device, first, size) = (self.memory.device(), self.memory.as_ptr(), self.memory.size());
        let region = Arc::new(self);
        HAS_SHARED.store(true, Relaxed);
        lock(&REGIONS).insert(first.addr(), Arc::downgrade(&region));
        let first = NonNull::new(first).expect("the region is not empty");
        // SAFETY: the deleter owns the bytes.
        let memory = unsafe { Memory::foreign(device, first, size, Box::new(move || drop(region))) };
        Tensor::within(Arc::new(Storage::new(memory, Access::Exposed)), layout, dtype)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        lock(&REGIONS).remove(&self.memory.as_ptr().addr());
    }
}

/// Memory of `size` bytes that another process has sent.
pub(super) struct Received {
    pub file: File,
    pub device: Device,
    pub size: usize,
    /// Whether the sender has given it away.
    pub is_ours: bool,
}

impl Received {
    pub fn into_tensor(self, layout: Layout, dtype: DType) -> Result<Tensor> {
        let Received { file, device, size, is_ours } = self;
        let mapping = Mapping::open(device, size, &file, is_ours)?;
        // SAFETY: the deleter owns the bytes.
        let memory =
            unsafe { Memory::foreign(device, mapping.first(), size, Box::new(move || drop(mapping))) };
        if is_ours {
            return Tensor::within(Arc::new(Storage::new(memory, Access::Private)), layout, dtype);
        }
        Region { memory, file: Arc::new(file) }.into_tensor(layout, dtype)
    }
}

/// A row-major tensor in new shared memory. Its values are zeros on the host, and unspecified on a GPU.
fn blank(shape: Shape, dtype: DType, device: Device) -> Result<Tensor> {
    Layout::check("", &shape)?;
    Region::create(device, shape.numel() * dtype.element_size())?
        .into_tensor(Layout::contiguous(shape), dtype)
}

/// The values of `tensor`, row-major in new shared memory on its device.
pub(super) fn shared_copy(tensor: &Tensor) -> Result<Tensor> {
    let copy = blank(tensor.shape().clone(), tensor.dtype(), tensor.device())?;
    let values = tensor.detach().resolve_conj()?;
    values.data.storage.memory().wait()?;
    if copy.numel() > 0 {
        // `copy_` would first copy a borrowed source, in case it overlaps the target.
        // SAFETY: the copy is new, and has the shape, type and device of the values.
        unsafe { crate::device::transfer::copy(values.raw(), copy.raw())? };
    }
    Ok(copy)
}

impl Tensor {
    /// Row-major zeros in [shared memory](Tensor::share_memory_), of the given type and device.
    pub fn zeros_shared(shape: impl Into<Shape>, options: impl Into<TensorOptions>) -> Result<Tensor> {
        let options = options.into();
        named("zeros_shared", || {
            let mut zeros = blank(shape.into(), options.dtype.unwrap_or(DType::F32), options.place())?;
            if !zeros.device().is_cpu() {
                zeros.zero_()?;
            }
            Ok(zeros)
        })
    }

    /// Moves this CPU or CUDA tensor to memory that other processes can map, unless it is there already.
    ///
    /// A [local group](super::Group::local) then sends it and its views with no copy. Writes go in place, and the
    /// receivers and all clones see them, so those must agree on who writes when. It holds a file descriptor.
    pub fn share_memory_(&mut self) -> Result<()> {
        if !self.is_shared() {
            self.data = named("share_memory_", || shared_copy(self.readable("")?))?.data;
        }
        Ok(())
    }

    /// Whether this tensor is in [shared memory](Tensor::share_memory_).
    pub fn is_shared(&self) -> bool {
        self.is_exposed() && Region::of(self).is_some()
    }
}

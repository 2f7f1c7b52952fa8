//! NVIDIA's driver. Each method is the few calls of the CUDA Driver API that its name stands for.
//!
//! It uses `cudarc`'s raw bindings, since the safe ones change the thread's context and lack the virtual memory calls.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::ops::Range;
use std::ptr::{self, with_exposed_provenance_mut as pointer};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use foldspar_core::{Error, Result};

use crate::{Driver, Properties, RawEvent, RawStream, Walk};

/// The version of the bindings. An older driver may lack a symbol, on which `cudarc` panics.
const OLDEST_VERSION: i32 = 11040;
const AS_FILE: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Calls the driver. With `=> TYPE`, the first argument is one for it to write, which becomes the result.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: pointers are to locals of the documented types, and the rest is as `Driver` demands.
        check(stringify!($function), unsafe { sys::$function($($argument),*) })
    };
    ($function:ident($($argument:expr),*) => $type:ty) => {{
        // SAFETY: the driver's results are numbers and pointers.
        let mut result: $type = unsafe { std::mem::zeroed() };
        call!($function(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

fn check(function: &str, code: CUresult) -> Result<()> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::memory("cuda", "the driver has no more memory")),
        _ => Err(Error::device(
            "cuda",
            format!("{function} failed with error {}, {}", code as u32, text(code)),
        )),
    }
}

fn text(code: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: the driver gives a static string, or null for a code that it does not know.
    unsafe {
        sys::cuGetErrorString(code, &raw mut text);
        if text.is_null() { "unknown".into() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
    }
}

pub struct Nvidia(Vec<Card>);

struct Card {
    device: sys::CUdevice,
    /// The primary context, which the CUDA runtime and so every framework uses too.
    context: OnceLock<usize>,
    walk: OnceLock<usize>,
}

impl Nvidia {
    pub fn load() -> Option<Nvidia> {
        // SAFETY: it only opens the library.
        if usize::BITS < 64 || !unsafe { sys::is_culib_present() } {
            return None;
        }
        call!(cuDriverGetVersion() => i32).ok().filter(|&version| version >= OLDEST_VERSION)?;
        call!(cuInit(0)).ok()?;
        let card = |index| {
            let device = call!(cuDeviceGet(index) => sys::CUdevice).ok()?;
            Some(Card { device, context: OnceLock::new(), walk: OnceLock::new() })
        };
        (0..call!(cuDeviceGetCount() => i32).ok()?).map(card).collect::<Option<_>>().map(Nvidia)
    }

    fn context(&self, device: usize) -> Result<sys::CUcontext> {
        let Card { device, context, .. } = &self.0[device];
        once(context, || call!(cuDevicePrimaryCtxRetain(*device) => sys::CUcontext))
    }

    /// Runs `work` with the context of `device` as the current one.
    fn on<T>(&self, device: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let context = self.context(device)?;
        call!(cuCtxPushCurrent_v2(context))?;
        let result = work();
        call!(cuCtxPopCurrent_v2() => sys::CUcontext).and(result)
    }

    fn location(&self, device: usize) -> sys::CUmemLocation {
        sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: self.0[device].device,
        }
    }

    fn kind(&self, device: usize, share: bool) -> sys::CUmemAllocationProp {
        // SAFETY: it holds numbers and a pointer, and each of its enums has a member 0.
        let mut kind: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        kind.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        kind.location = self.location(device);
        if share {
            kind.requestedHandleTypes = AS_FILE;
        }
        kind
    }
}

/// The handle in `cell`, which `make` gives at the first success.
fn once<T>(cell: &OnceLock<usize>, make: impl FnOnce() -> Result<*mut T>) -> Result<*mut T> {
    match cell.get() {
        Some(&handle) => Ok(pointer(handle)),
        None => make().map(|made| pointer(*cell.get_or_init(|| made.expose_provenance()))),
    }
}

/// Maps `handle` and gives it up. The mapping keeps the memory alive.
fn map_and_release(addresses: Range<usize>, handle: u64) -> Result<()> {
    let mapped = call!(cuMemMap(addresses.start as u64, addresses.len(), 0, handle, 0));
    mapped.and(call!(cuMemRelease(handle)))
}

#[cfg(unix)]
fn export(handle: u64) -> Result<File> {
    let mut descriptor = -1i32;
    call!(cuMemExportToShareableHandle((&raw mut descriptor).cast(), handle, AS_FILE, 0))?;
    // SAFETY: the descriptor is new, and is the caller's to close.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) })
}

#[cfg(unix)]
fn import(file: &File) -> Result<u64> {
    let descriptor = ptr::without_provenance_mut(std::os::fd::AsRawFd::as_raw_fd(file) as usize);
    call!(cuMemImportFromShareableHandle(descriptor, AS_FILE) => u64)
}

#[cfg(not(unix))]
fn export(_: u64) -> Result<File> {
    Err(Error::device("cuda", "this system has no file descriptors"))
}

#[cfg(not(unix))]
fn import(_: &File) -> Result<u64> {
    Err(Error::device("cuda", "this system has no file descriptors"))
}

impl Driver for Nvidia {
    fn device_count(&self) -> usize {
        self.0.len()
    }

    fn properties(&self, index: usize) -> Result<Properties> {
        let (device, mut name) = (self.0[index].device, [0u8; 256]);
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        let has = |attribute| call!(cuDeviceGetAttribute(attribute, device) => i32) == Ok(1);
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let page = has(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
            .then(|| call!(cuMemGetAllocationGranularity(&self.kind(index, false), least) => usize).ok())
            .flatten();
        let uuid = call!(cuDeviceGetUuid_v2(device) => sys::CUuuid)?;
        Ok(Properties {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            uuid: u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])),
            capacity: call!(cuDeviceTotalMem_v2(device) => usize)?,
            page,
            can_share: page.is_some()
                && has(Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
        })
    }

    fn free_bytes(&self, device: usize) -> Result<usize> {
        self.on(device, || call!(cuMemGetInfo_v2(&mut 0) => usize))
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        self.on(device, || call!(cuCtxSynchronize()))
    }

    fn can_reach(&self, device: usize, peer: usize) -> bool {
        call!(cuDeviceCanAccessPeer(self.0[device].device, self.0[peer].device) => i32) == Ok(1)
    }

    fn reach(&self, device: usize, peer: usize) -> Result<()> {
        let peer = self.context(peer)?;
        // SAFETY: both contexts are retained.
        self.on(device, || match unsafe { sys::cuCtxEnablePeerAccess(peer, 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            code => check("cuCtxEnablePeerAccess", code),
        })
    }

    fn allocate(&self, device: usize, size: usize) -> Result<usize> {
        self.on(device, || call!(cuMemAlloc_v2(size) => u64)).map(|address| address as usize)
    }

    unsafe fn free(&self, device: usize, address: usize) {
        let _ = self.on(device, || call!(cuMemFree_v2(address as u64)));
    }

    fn allocate_pinned(&self, device: usize, size: usize) -> Result<usize> {
        let start =
            self.on(device, || call!(cuMemHostAlloc(size, sys::CU_MEMHOSTALLOC_PORTABLE) => *mut c_void));
        start.map(<*mut c_void>::expose_provenance)
    }

    unsafe fn free_pinned(&self, device: usize, address: usize) {
        let _ = self.on(device, || call!(cuMemFreeHost(pointer(address))));
    }

    fn reserve(&self, device: usize, size: usize, page: usize) -> Result<usize> {
        self.on(device, || call!(cuMemAddressReserve(size, page, 0, 0) => u64))
            .map(|address| address as usize)
    }

    unsafe fn unreserve(&self, device: usize, addresses: Range<usize>) {
        let _ = self.on(device, || call!(cuMemAddressFree(addresses.start as u64, addresses.len())));
    }

    fn map(&self, device: usize, addresses: Range<usize>, share: bool) -> Result<Option<File>> {
        self.on(device, || {
            let handle = call!(cuMemCreate(addresses.len(), &self.kind(device, share), 0) => u64)?;
            match share.then(|| export(handle)).transpose() {
                Ok(file) => map_and_release(addresses, handle).map(|()| file),
                Err(error) => call!(cuMemRelease(handle)).and(Err(error)),
            }
        })
    }

    fn map_file(&self, device: usize, addresses: Range<usize>, file: &File) -> Result<()> {
        self.on(device, || map_and_release(addresses, import(file)?))
    }

    fn grant(&self, device: usize, addresses: Range<usize>, users: &[usize]) -> Result<()> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let rights: Vec<_> =
            users.iter().map(|&user| sys::CUmemAccessDesc { location: self.location(user), flags }).collect();
        self.on(device, || {
            call!(cuMemSetAccess(addresses.start as u64, addresses.len(), rights.as_ptr(), rights.len()))
        })
    }

    unsafe fn unmap(&self, device: usize, addresses: Range<usize>) {
        let _ = self.on(device, || call!(cuMemUnmap(addresses.start as u64, addresses.len())));
    }

    fn create_stream(&self, device: usize) -> Result<RawStream> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let stream = self.on(device, || call!(cuStreamCreate(flags) => sys::CUstream))?;
        Ok(RawStream { device, handle: stream.expose_provenance() })
    }

    fn record(&self, RawStream { device, handle }: RawStream) -> Result<RawEvent> {
        self.on(device, || {
            let event =
                call!(cuEventCreate(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32) => sys::CUevent)?;
            call!(cuEventRecord(event, pointer(handle)))
                .inspect_err(|_| drop(call!(cuEventDestroy_v2(event))))?;
            Ok(RawEvent { device, handle: event.expose_provenance() })
        })
    }

    fn hold(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        self.on(stream.device, || call!(cuStreamWaitEvent(pointer(stream.handle), pointer(event.handle), 0)))
    }

    fn is_done(&self, event: RawEvent) -> Result<bool> {
        // SAFETY: the event is alive.
        self.on(event.device, || match unsafe { sys::cuEventQuery(pointer(event.handle)) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            code => check("cuEventQuery", code).map(|()| true),
        })
    }

    fn wait(&self, event: RawEvent) -> Result<()> {
        self.on(event.device, || call!(cuEventSynchronize(pointer(event.handle))))
    }

    unsafe fn destroy(&self, event: RawEvent) {
        let _ = self.on(event.device, || call!(cuEventDestroy_v2(pointer(event.handle))));
    }

    unsafe fn copy(&self, stream: RawStream, from: Range<usize>, to: usize) -> Result<()> {
        let RawStream { device, handle } = stream;
        self.on(device, || call!(cuMemcpyAsync(to as u64, from.start as u64, from.len(), pointer(handle))))
    }

    unsafe fn copy_peer(
        &self,
        stream: RawStream,
        source: usize,
        from: Range<usize>,
        to: usize,
    ) -> Result<()> {
        let (there, here) = (self.context(source)?, self.context(stream.device)?);
        self.on(stream.device, || {
            call!(cuMemcpyPeerAsync(
                to as u64,
                here,
                from.start as u64,
                there,
                from.len(),
                pointer(stream.handle)
            ))
        })
    }

    unsafe fn fill(&self, stream: RawStream, to: Range<usize>, byte: u8) -> Result<()> {
        self.on(stream.device, || {
            call!(cuMemsetD8Async(to.start as u64, byte, to.len(), pointer(stream.handle)))
        })
    }

    unsafe fn walk(&self, stream: RawStream, walk: &Walk) -> Result<()> {
        const THREADS: u32 = 256;
        let blocks = walk.count.div_ceil(THREADS as usize).min(1 << 16) as u32;
        self.on(stream.device, || {
            let kernel = once(&self.0[stream.device].walk, || {
                let source = concat!(include_str!("walk.ptx"), "\0");
                let module = call!(cuModuleLoadData(source.as_ptr().cast()) => sys::CUmodule)?;
                call!(cuModuleGetFunction(module, c"walk".as_ptr()) => sys::CUfunction)
            })?;
            let mut argument = ptr::from_ref(walk).cast_mut().cast::<c_void>();
            let (stream, extra) = (pointer(stream.handle), ptr::null_mut());
            call!(cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, &raw mut argument, extra))
        })
    }
}

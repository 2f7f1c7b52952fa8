//! CUDA memory and copies for foldspar. The driver is loaded at run time, so one build serves machines with and
//! without it.
//!
//! `nvidia` is the only file that calls it. All the rest goes through the [`Driver`] trait, and so can be tested
//! against a double. Host and device addresses share one space, as on every 64-bit system that CUDA supports.
//!
//! This crate is internal and may change in any release. Depend on `foldspar`.

pub mod copy;
mod driver;
mod nvidia;
pub mod order;
pub mod pinned;
mod pool;
mod shared;
mod source;
mod stream;
mod walk;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use driver::{Driver, Properties, RawEvent, RawStream};
use foldspar_core::{Device, Result, memory};
pub use shared::Shared;
pub use stream::{Event, Stream};
pub use walk::{Axis, Walk};

static DRIVER: OnceLock<Option<&'static dyn Driver>> = OnceLock::new();
static GPUS: [OnceLock<Gpu>; Device::MAX_OF_KIND] = [const { OnceLock::new() }; Device::MAX_OF_KIND];

/// Uses `driver` in place of NVIDIA's. False if a driver has been looked for already.
pub fn install(driver: &'static dyn Driver) -> bool {
    DRIVER.set(Some(driver)).is_ok()
}

fn find_driver() -> Option<&'static dyn Driver> {
    *DRIVER.get_or_init(|| Some(Box::leak(Box::new(nvidia::Nvidia::load()?))))
}

/// For code that has a [`Gpu`], or something made by one.
fn driver() -> &'static dyn Driver {
    find_driver().expect("a device is open")
}

/// How many devices there are: none without a driver.
pub fn device_count() -> usize {
    find_driver().map_or(0, |driver| driver.device_count().min(Device::MAX_OF_KIND))
}

/// What the driver says of a device, if there is one. It takes no memory there.
pub fn properties(index: usize) -> Option<Properties> {
    (index < device_count()).then(|| driver().properties(index).ok())?
}

/// An open device.
pub struct Gpu {
    index: usize,
    properties: Properties,
    /// The other devices that can reach its memory.
    peers: Vec<usize>,
    cache: Mutex<pool::Cache>,
    /// Streams are never destroyed, since the cache keeps memory for each.
    spare_streams: Mutex<Vec<RawStream>>,
}

/// Opens a device, if there is one. From then on foldspar's allocators serve it.
pub fn open(index: usize) -> Result<Option<&'static Gpu>> {
    if index >= device_count() {
        return Ok(None);
    }
    let gpu = match GPUS[index].get() {
        Some(gpu) => gpu,
        None => {
            let properties = driver().properties(index)?;
            let reaches = |&peer: &usize| peer != index && driver().can_reach(peer, index);
            let peers = (0..device_count()).filter(reaches).collect();
            let (cache, spare_streams) = Default::default();
            GPUS[index].get_or_init(|| Gpu { index, properties, peers, cache, spare_streams })
        }
    };
    memory::register(gpu.device(), gpu);
    Ok(Some(gpu))
}

/// The devices that this process has opened.
pub fn opened() -> impl Iterator<Item = &'static Gpu> {
    GPUS.iter().filter_map(OnceLock::get)
}

impl Gpu {
    /// Its name among foldspar's devices.
    pub fn device(&self) -> Device {
        Device::Cuda(self.index)
    }

    /// What the driver says of it.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Waits for the work of all its streams, whichever library queued it.
    pub fn synchronize(&self) -> Result<()> {
        driver().synchronize(self.index)?;
        order::forget_finished();
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

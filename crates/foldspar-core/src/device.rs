//! Where tensors live.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A place where tensors live.
///
/// It is only a name, written `cpu`, `gpu:N` or `cuda:N`, where `:0` may be left out. Whether the machine has that
/// device shows when a tensor is put there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Host memory and the CPU's kernels.
    #[default]
    Cpu,
    /// A GPU reached through Vulkan, Metal or DirectX 12. The best one is number 0.
    Gpu(usize),
    /// An NVIDIA GPU's memory, as CUDA numbers them. Tensors are kept and moved there, but not computed on.
    Cuda(usize),
}

impl Device {
    /// The most devices of one kind that can be used.
    #[doc(hidden)]
    pub const MAX_OF_KIND: usize = 64;

    /// The size of a table that has a place for every device.
    pub(crate) const SLOTS: usize = 2 + 2 * Device::MAX_OF_KIND;

    /// The place of this device in such a table. Those that cannot exist share the last.
    #[inline]
    pub(crate) fn slot(self) -> usize {
        match self {
            Device::Cpu => 0,
            Device::Gpu(index) if index < Device::MAX_OF_KIND => 1 + 2 * index,
            Device::Cuda(index) if index < Device::MAX_OF_KIND => 2 + 2 * index,
            Device::Gpu(_) | Device::Cuda(_) => Device::SLOTS - 1,
        }
    }

    /// Whether this is [`Device::Cpu`].
    #[inline]
    pub fn is_cpu(self) -> bool {
        matches!(self, Device::Cpu)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => f.pad("cpu"),
            Device::Gpu(index) => f.pad(&format!("gpu:{index}")),
            Device::Cuda(index) => f.pad(&format!("cuda:{index}")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
        match (kind, index.parse()) {
            ("cpu", Ok(0)) => Ok(Device::Cpu),
            ("gpu", Ok(index)) => Ok(Device::Gpu(index)),
            ("cuda", Ok(index)) => Ok(Device::Cuda(index)),
            _ => Err(Error::device(
                "device",
                format!("there is no device {name:?}; devices are named cpu, gpu, gpu:N, cuda or cuda:N"),
            )),
        }
    }
}

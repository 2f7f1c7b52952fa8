//! Where tensors live.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A place where tensors live and are computed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Host memory and the CPU's kernels.
    #[default]
    Cpu,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => f.pad("cpu"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        match name {
            "cpu" => Ok(Device::Cpu),
            _ => Err(Error::device("device", format!("there is no device {name:?}; the devices are: cpu"))),
        }
    }
}

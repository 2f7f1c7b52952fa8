//! The structs and constants of `dlpack.h`.

use std::ffi::c_void;

use crate::{DType, Device};

/// Later minor versions add only types, devices and flags that foldspar does not use.
pub(super) const VERSION: [u32; 2] = [1, 0];

pub(super) const READ_ONLY: u64 = 1;
pub(super) const IS_COPIED: u64 = 2;

pub(super) const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
const ROCM_PINNED: i32 = 11;
const CUDA_MANAGED: i32 = 13;

/// The `DLDevice` of `device`, if its memory can be lent.
pub(super) fn device_code(device: Device) -> Option<(i32, i32)> {
    match device {
        Device::Cpu => Some((CPU, 0)),
        Device::Cuda(index) => Some((CUDA, index as i32)),
        _ => None,
    }
}

/// The reverse, if such memory can be borrowed.
pub(super) fn device(device_type: i32, device_id: i32) -> Option<Device> {
    match device_type {
        CPU | CUDA_PINNED | ROCM_PINNED => Some(Device::Cpu),
        CUDA | CUDA_MANAGED => device_id.try_into().ok().map(Device::Cuda),
        _ => None,
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DataType {
    pub fn of(dtype: DType) -> DataType {
        let code = match dtype {
            DType::U8 => 1,
            DType::BF16 => 4,
            DType::Bool => 6,
            _ if dtype.is_complex() => 5,
            _ if dtype.is_floating_point() => 2,
            _ => 0,
        };
        DataType { code, bits: 8 * dtype.element_size() as u8, lanes: 1 }
    }

    pub fn dtype(self) -> Option<DType> {
        DType::ALL.iter().copied().find(|&dtype| DataType::of(dtype) == self)
    }
}

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Description {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub dtype: DataType,
    pub shape: *mut i64,
    /// In elements. Null means row-major.
    pub strides: *mut i64,
    pub byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
pub(super) struct Legacy {
    pub tensor: Description,
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Legacy)>,
}

/// `DLManagedTensorVersioned`. In another major version, only the fields before `flags` may be read.
#[repr(C)]
pub(super) struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    pub flags: u64,
    pub tensor: Description,
}

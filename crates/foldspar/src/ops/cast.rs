//! Changes of type, device and memory format, and copies.

use foldspar_core::op::Map;
use foldspar_core::{Layout, formula};
use foldspar_macros::chain;

use super::{Typing, identity, named};
use crate::dispatch::{Alias, dispatch_to, view};
use crate::{DType, Device, MemoryFormat, Result, Tensor, device, gpu};

options! {
    /// What a tensor should be, for [`Tensor::to`] and the constructors. A [`DType`], a [`Device`], a pair of
    /// them or a [`MemoryFormat`] can stand for it.
    pub struct TensorOptions {
        /// The element type.
        dtype: Option<DType> = None,
        /// The device.
        device: Option<Device> = None,
        /// The order of the dimensions in memory. By default `to` keeps it.
        memory_format: Option<MemoryFormat> = None,
        /// Lets `to` return before a copy between devices has ended. The first use of the values waits for it.
        non_blocking: bool = false,
        /// Makes `to` copy even when nothing changes.
        copy: bool = false,
    }
}

impl TensorOptions {
    /// These options, with `dtype` if they name none.
    pub(crate) fn or_dtype(self, dtype: DType) -> TensorOptions {
        TensorOptions { dtype: self.dtype.or(Some(dtype)), ..self }
    }

    /// Where a new tensor with these options goes.
    pub(crate) fn place(&self) -> Device {
        self.device.unwrap_or_else(device::ambient)
    }
}

impl From<DType> for TensorOptions {
    fn from(dtype: DType) -> TensorOptions {
        TensorOptions::new().dtype(dtype)
    }
}

impl From<Device> for TensorOptions {
    fn from(device: Device) -> TensorOptions {
        TensorOptions::new().device(device)
    }
}

impl From<&Device> for TensorOptions {
    fn from(device: &Device) -> TensorOptions {
        TensorOptions::new().device(*device)
    }
}

impl From<(DType, Device)> for TensorOptions {
    fn from((dtype, device): (DType, Device)) -> TensorOptions {
        TensorOptions::new().dtype(dtype).device(device)
    }
}

impl From<MemoryFormat> for TensorOptions {
    fn from(format: MemoryFormat) -> TensorOptions {
        TensorOptions::new().memory_format(format)
    }
}

/// The type and device of the tensor.
impl From<&Tensor> for TensorOptions {
    fn from(like: &Tensor) -> TensorOptions {
        (like.dtype(), like.device()).into()
    }
}

#[chain]
impl Tensor {
    /// This tensor with another type, device or memory format. It is not copied if nothing changes.
    pub fn to(&self, options: impl Into<TensorOptions>) -> Result<Tensor> {
        let options = options.into();
        let dtype = options.dtype.unwrap_or(self.dtype());
        if let Some(device) = options.device.filter(|&device| device != self.device()) {
            return named("to", || self.to_device(device, options));
        }
        let stays = dtype == self.dtype() && !options.copy;
        match options.memory_format {
            None if stays => Ok(self.clone()),
            None => self.map("to", Typing::Exactly(dtype), identity(), &[]),
            Some(format) if stays && self.is_contiguous_in(format) => Ok(self.clone()),
            Some(format) => self.copy_in("to", dtype, format),
        }
    }

    /// This tensor on the best [GPU](crate::gpu). If the machine has none it stays on the CPU, and the first such
    /// call prints a warning. To insist on a device, name it in [`Tensor::to`].
    pub fn to_gpu(&self) -> Result<Tensor> {
        if matches!(self.device(), Device::Gpu(_)) { Ok(self.clone()) } else { self.to(gpu::or_cpu()) }
    }

    /// This tensor on the CPU.
    pub fn to_cpu(&self) -> Result<Tensor> {
        self.to(Device::Cpu)
    }

    /// Any other change is made on the CPU if that is at either end, since it has every kernel.
    fn to_device(&self, to: Device, options: TensorOptions) -> Result<Tensor> {
        let (non_blocking, rest) =
            (options.non_blocking, TensorOptions { device: None, copy: false, ..options });
        if to.is_cpu() {
            device::moved(self, to, non_blocking)?.to(rest)
        } else {
            device::moved(&self.to(rest)?, to, non_blocking)
        }
    }

    /// This tensor in row-major order with no gaps. It is not copied if it already is.
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_contiguous() {
            return Ok(self.clone());
        }
        self.copy_in("contiguous", self.dtype(), MemoryFormat::Contiguous)
    }

    /// The same values in memory of their own, as `clone` in PyTorch.
    pub fn copy(&self) -> Result<Tensor> {
        self.map("copy", Typing::Same, identity(), &[])
    }

    /// The complex conjugate, as a view. A real tensor is its own.
    pub fn conj(&self) -> Result<Tensor> {
        if !self.is_complex() {
            return Ok(self.clone());
        }
        view("conj", self, Alias::Conj, self.data.layout.clone())
    }

    /// The same values, copied if [`Tensor::is_conj`] so that memory holds them.
    pub fn resolve_conj(&self) -> Result<Tensor> {
        if !self.is_conj() {
            return Ok(self.clone());
        }
        self.conj()?.map("resolve_conj", Typing::Same, formula!(|x| x.conj()), &[])
    }

    pub(crate) fn cast(&self, name: &'static str, dtype: DType) -> Result<Tensor> {
        self.clone().into_dtype(name, dtype)
    }

    #[inline]
    pub(crate) fn into_dtype(self, name: &'static str, dtype: DType) -> Result<Tensor> {
        if self.dtype() == dtype { Ok(self) } else { self.map(name, Typing::Exactly(dtype), identity(), &[]) }
    }

    fn copy_in(&self, name: &'static str, dtype: DType, format: MemoryFormat) -> Result<Tensor> {
        let order = format.order_of(name, self.shape())?;
        let map = Map { program: identity(), compute: dtype, output: dtype, scalars: Default::default() };
        dispatch_to(
            name,
            map,
            &[&self.resolve_conj()?],
            Layout::ordered(self.shape().clone(), order.into_iter()),
            self.device(),
        )
    }
}

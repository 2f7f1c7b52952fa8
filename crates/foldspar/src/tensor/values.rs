//! Moves numbers between Rust and tensors.

use foldspar_core::op::Spec;
use foldspar_core::{Kind, Layout, with_element};
use foldspar_macros::chain;

use crate::{DType, Device, Element, Error, Result, Scalar, Shape, Tensor};

#[chain]
impl Tensor {
    /// A tensor of `shape` with `values` in row-major order. `f64` values are stored as f32, since an unmarked
    /// Rust literal is an `f64`; [`Tensor::from_vec`] keeps them.
    pub fn new<T: Element>(shape: impl Into<Shape>, values: impl AsRef<[T]>) -> Result<Tensor> {
        let values = values.as_ref().iter();
        match T::DTYPE {
            DType::F64 => Tensor::collect("new", shape.into(), values.map(|value| value.cast::<f32>())),
            _ => Tensor::collect("new", shape.into(), values.copied()),
        }
    }

    /// A tensor of `shape` with `values` in row-major order, and their element type.
    pub fn from_vec<T: Element>(shape: impl Into<Shape>, values: Vec<T>) -> Result<Tensor> {
        Tensor::collect("from_vec", shape.into(), values.into_iter())
    }

    /// A tensor of `shape` with a copy of `values` in row-major order, and their element type.
    pub fn from_slice<T: Element>(shape: impl Into<Shape>, values: &[T]) -> Result<Tensor> {
        Tensor::collect("from_slice", shape.into(), values.iter().copied())
    }

    /// `values` must have the length that it reports.
    pub(crate) fn collect<T: Element>(
        name: &str,
        shape: Shape,
        values: impl ExactSizeIterator<Item = T>,
    ) -> Result<Tensor> {
        Layout::check(name, &shape)?;
        let (got, count) = (values.len(), shape.numel());
        if got != count {
            return Err(Error::shape(name, format!("got {got} values; shape {shape} holds {count}")));
        }
        let tensor = Tensor::allocate(name, Spec::contiguous(shape, T::DTYPE), Device::Cpu)?;
        let first = tensor.raw().first().cast::<T>();
        for (at, value) in values.take(count).enumerate() {
            // SAFETY: the new storage has room for `count` elements of `T`, and no other user.
            unsafe { first.add(at).write(value) };
        }
        Ok(tensor)
    }

    /// The elements in row-major order, cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let plain = self.on_host("to_vec")?.cast("to_vec", T::DTYPE)?.resolve_conj()?.contiguous()?;
        let mut values = Vec::new();
        values.try_reserve_exact(plain.numel()).map_err(|_| {
            Error::memory(
                "to_vec",
                format!("the {} elements of {} do not fit in memory", plain.numel(), plain.shape()),
            )
        })?;
        if plain.numel() > 0 {
            // SAFETY: `plain` is contiguous, holds `numel` elements of `T`, and outlives the slice.
            values.extend_from_slice(unsafe {
                std::slice::from_raw_parts(plain.raw().first().cast(), plain.numel())
            });
        }
        Ok(values)
    }

    /// The values, with no history, in memory that the CPU can read now.
    pub(crate) fn on_host(&self, name: &str) -> Result<Tensor> {
        let values = self.readable(name)?.detach().to(Device::Cpu);
        let arrived = values.and_then(|values| values.data.storage.memory().wait().map(|()| values));
        arrived.map_err(|error| error.within(name))
    }

    /// The elements in row-major order, each in the widest type of its family.
    pub(crate) fn scalars(&self) -> Result<Vec<Scalar>> {
        with_element!(self.dtype(), T => Ok(self.to_vec::<T>()?.into_iter().map(Element::to_scalar).collect()))
    }

    /// The only element, cast to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        Ok(self.only("item")?.to())
    }

    /// Whether the only element is not zero.
    pub fn is_nonzero(&self) -> Result<bool> {
        Ok(self.only("is_nonzero")?.to())
    }

    fn only(&self, name: &str) -> Result<Scalar> {
        if self.numel() != 1 {
            let (shape, count) = (self.shape(), self.numel());
            return Err(Error::shape(
                name,
                format!("shape {shape} has {count} elements; it needs exactly one"),
            ));
        }
        Ok(self.on_host(name)?.scalars()?[0])
    }

    /// The values without their gradient history, as `.data` in PyTorch. Like any tensor, it can be compared
    /// with a `Vec` or an array.
    pub fn data(&self) -> Tensor {
        self.detach()
    }
}

/// Compares the elements in row-major order. The numbers are first rounded to the tensor's floating-point type,
/// so an f32 tensor made from `[0.1]` equals `[0.1]`.
impl<T: Element> PartialEq<[T]> for Tensor {
    fn eq(&self, other: &[T]) -> bool {
        let common = match Kind::of(self.dtype()).max(Kind::of(T::DTYPE)) {
            kind if kind >= Kind::Float && kind == Kind::of(self.dtype()) => self.dtype(),
            Kind::Bool | Kind::Integer => DType::I64,
            Kind::Float | Kind::Complex => DType::C128,
        };
        let equal = |(a, b): (&Scalar, &T)| a.rounded_to(common) == b.to_scalar().rounded_to(common);
        self.numel() == other.len() && self.scalars().is_ok_and(|values| values.iter().zip(other).all(equal))
    }
}

impl<T: Element> PartialEq<Vec<T>> for Tensor {
    fn eq(&self, other: &Vec<T>) -> bool {
        *self == other[..]
    }
}

impl<T: Element, const N: usize> PartialEq<[T; N]> for Tensor {
    fn eq(&self, other: &[T; N]) -> bool {
        *self == other[..]
    }
}

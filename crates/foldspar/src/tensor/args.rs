//! The kinds of argument that tensor methods accept.

use foldspar_core::half::{bf16, f16};
use foldspar_core::num_complex::{Complex32, Complex64};
use smallvec::SmallVec;

use crate::{Error, Result, Scalar, Shape, Tensor};

/// Keeps a public trait from being implemented outside, so that it can grow.
pub trait Sealed {}

/// One operand of an elementwise operation.
#[derive(Clone, Copy)]
pub enum Arg<'a> {
    Tensor(&'a Tensor),
    Scalar(Scalar),
}

/// A tensor, a `Result<Tensor>` or a plain number. A number never widens a tensor of its own family.
pub trait Operand: Sealed {
    #[doc(hidden)]
    fn arg(&self) -> Result<Arg<'_>>;
}

impl Sealed for Tensor {}
impl Operand for Tensor {
    #[inline]
    fn arg(&self) -> Result<Arg<'_>> {
        Ok(Arg::Tensor(self))
    }
}

impl Sealed for Result<Tensor> {}
impl Operand for Result<Tensor> {
    #[inline]
    fn arg(&self) -> Result<Arg<'_>> {
        self.as_ref().map(Arg::Tensor).map_err(Error::clone)
    }
}

impl Sealed for Arg<'_> {}
impl Operand for Arg<'_> {
    #[inline]
    fn arg(&self) -> Result<Arg<'_>> {
        Ok(*self)
    }
}

impl<T: Sealed + ?Sized> Sealed for &T {}
impl<T: Operand + ?Sized> Operand for &T {
    #[inline]
    fn arg(&self) -> Result<Arg<'_>> {
        T::arg(self)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Sealed for $type {}
        impl Operand for $type {
            #[inline]
            fn arg(&self) -> Result<Arg<'_>> {
                Ok(Arg::Scalar((*self).into()))
            }
        }
    )*};
}

numbers!(bool, u8, i8, i16, i32, i64, u32, usize, f16, bf16, f32, f64, Complex32, Complex64, Scalar);

/// One dimension or a list of them: `-1`, `[0, 2]`, a slice or a `Vec`. Negative ones count from the end.
pub trait Dims: Sealed {
    #[doc(hidden)]
    fn dims(&self) -> &[isize];
}

impl Sealed for isize {}
impl<T, const N: usize> Sealed for [T; N] {}
impl<T> Sealed for [T] {}
impl<T> Sealed for Vec<T> {}
impl Sealed for Shape {}

impl Dims for isize {
    fn dims(&self) -> &[isize] {
        std::slice::from_ref(self)
    }
}

impl<const N: usize> Dims for [isize; N] {
    fn dims(&self) -> &[isize] {
        self
    }
}

impl Dims for [isize] {
    fn dims(&self) -> &[isize] {
        self
    }
}

impl Dims for Vec<isize> {
    fn dims(&self) -> &[isize] {
        self
    }
}

impl<T: Dims + ?Sized> Dims for &T {
    fn dims(&self) -> &[isize] {
        T::dims(self)
    }
}

/// A list of sizes in which -1 has a meaning: an array, slice or `Vec` of any integer type, or a [`Shape`].
pub trait Sizes: Sealed {
    /// A size too large for `isize` saturates, and is refused later like any other that overflows.
    #[doc(hidden)]
    fn sizes(&self) -> impl Iterator<Item = isize>;
}

impl<T: Copy + TryInto<isize>> Sizes for [T] {
    fn sizes(&self) -> impl Iterator<Item = isize> {
        self.iter().map(|&size| size.try_into().unwrap_or(isize::MAX))
    }
}

impl<T: Copy + TryInto<isize>, const N: usize> Sizes for [T; N] {
    fn sizes(&self) -> impl Iterator<Item = isize> {
        self[..].sizes()
    }
}

impl<T: Copy + TryInto<isize>> Sizes for Vec<T> {
    fn sizes(&self) -> impl Iterator<Item = isize> {
        self[..].sizes()
    }
}

impl Sizes for Shape {
    fn sizes(&self) -> impl Iterator<Item = isize> {
        self[..].sizes()
    }
}

impl<T: Sizes + ?Sized> Sizes for &T {
    fn sizes(&self) -> impl Iterator<Item = isize> {
        T::sizes(self)
    }
}

pub(crate) fn size_list(sizes: impl Sizes) -> SmallVec<[isize; 4]> {
    sizes.sizes().collect()
}

/// The position that `index` names along `axis` of `shape`; a negative one counts from the end.
pub(crate) fn wrap_index(name: &str, shape: &Shape, axis: usize, index: isize) -> Result<usize> {
    let size = shape[axis] as isize;
    if (-size..size).contains(&index) {
        return Ok(if index < 0 { index + size } else { index } as usize);
    }
    Err(Error::index(
        name,
        format!("index {index} is out of range for dimension {axis} of {shape}, of size {size}"),
    ))
}

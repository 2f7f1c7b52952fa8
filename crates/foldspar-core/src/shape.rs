//! Sizes of tensors, and sets of their dimensions.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::{Error, Result};

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 64;

/// One number per dimension.
pub type Dims = SmallVec<[usize; 4]>;

/// The size of each dimension of a tensor. It reads as a `&[usize]`.
#[derive(Default, Eq)]
pub struct Shape(Dims);

impl Shape {
    /// The number of elements, or `usize::MAX` if that overflows. No tensor has such a shape.
    #[inline]
    pub fn numel(&self) -> usize {
        self.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The position of `dim`, which counts from the end if negative. As in PyTorch, a 0-dim shape takes 0 and -1.
    #[doc(hidden)]
    #[inline]
    pub fn axis(&self, op: &str, dim: isize) -> Result<usize> {
        let rank = self.len().max(1) as isize;
        if (-rank..rank).contains(&dim) {
            return Ok(if dim < 0 { dim + rank } else { dim } as usize);
        }
        let (low, high) = (-rank, rank - 1);
        Err(Error::index(op, format!("dimension {dim} is out of range for {self}; use {low} to {high}")))
    }

    /// The set of `dims`, each of which may appear once.
    #[doc(hidden)]
    pub fn axes(&self, op: &str, dims: &[isize]) -> Result<Axes> {
        let mut axes = Axes::NONE;
        for &dim in dims {
            let axis = self.axis(op, dim)?;
            if axes.contains(axis) {
                return Err(Error::value(
                    op,
                    format!("dimension {axis} appears twice in {dims:?}; list it once"),
                ));
            }
            axes = axes.with(axis);
        }
        Ok(if self.is_empty() { Axes::NONE } else { axes })
    }

    /// This shape with `size` at `axis`.
    #[doc(hidden)]
    pub fn with(&self, axis: usize, size: usize) -> Shape {
        let mut shape = self.clone();
        shape.0[axis] = size;
        shape
    }

    #[doc(hidden)]
    pub fn dims_mut(&mut self) -> &mut Dims {
        &mut self.0
    }

    /// The shape that both this one and `other` expand to.
    #[doc(hidden)]
    pub fn broadcast(&self, op: &str, other: &Shape) -> Result<Shape> {
        let (long, short) = if self.len() >= other.len() { (self, other) } else { (other, self) };
        let mut shape = long.clone();
        for (size, &wanted) in shape.0.iter_mut().rev().zip(short.iter().rev()) {
            if *size == 1 {
                *size = wanted;
            } else if wanted != 1 && wanted != *size {
                let rule = "counted from the end, sizes must be equal or 1";
                return Err(Error::shape(op, format!("shapes {self} and {other} do not broadcast; {rule}")));
            }
        }
        Ok(shape)
    }
}

// `SmallVec`'s own `clone` and `eq` go through an iterator and `memcmp`, which shows in the time of a small op.
impl Clone for Shape {
    #[inline(always)]
    fn clone(&self) -> Shape {
        Shape(clone_small(&self.0))
    }
}

#[inline(always)]
pub(crate) fn clone_small<T: Copy + Default>(values: &[T]) -> SmallVec<[T; 4]> {
    if values.len() > 4 {
        return SmallVec::from_slice(values);
    }
    let get = |at: usize| if at < values.len() { values[at] } else { T::default() };
    SmallVec::from_buf_and_len([get(0), get(1), get(2), get(3)], values.len())
}

impl PartialEq for Shape {
    #[inline(always)]
    fn eq(&self, other: &Shape) -> bool {
        let (a, b): (&[usize], &[usize]) = (self, other);
        let mut at = 0;
        while at < a.len().min(b.len()) && a[at] == b[at] {
            at += 1;
        }
        at == a.len() && at == b.len()
    }
}

impl std::hash::Hash for Shape {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl From<&[usize]> for Shape {
    fn from(sizes: &[usize]) -> Shape {
        Shape(clone_small(sizes))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(sizes: [usize; N]) -> Shape {
        sizes.as_slice().into()
    }
}

impl<const N: usize> From<&[usize; N]> for Shape {
    fn from(sizes: &[usize; N]) -> Shape {
        sizes.as_slice().into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(sizes: Vec<usize>) -> Shape {
        sizes.as_slice().into()
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Shape {
        shape.clone()
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(sizes: I) -> Shape {
        Shape(sizes.into_iter().collect())
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        **self == *other
    }
}

impl<const N: usize> PartialEq<[usize; N]> for &Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        **self == *other
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A set of dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axes(u64);

impl Axes {
    /// The empty set.
    pub const NONE: Axes = Axes(0);

    /// Every dimension of a tensor of this rank.
    pub fn all(rank: usize) -> Axes {
        (0..rank).collect()
    }

    /// This set and `axis`.
    pub fn with(self, axis: usize) -> Axes {
        Axes(self.0 | 1 << axis)
    }

    /// Whether `axis` is in the set.
    #[inline]
    pub fn contains(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// The dimensions, in rising order.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&axis| self.contains(axis))
    }
}

impl FromIterator<usize> for Axes {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Axes {
        axes.into_iter().fold(Axes::NONE, Axes::with)
    }
}

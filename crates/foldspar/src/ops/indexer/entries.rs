//! What can stand between the brackets of an index.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use crate::Tensor;

/// One entry of an index for [`Tensor::index`] and [`Tensor::index_put_`]. Integers, ranges, tensors, and arrays,
/// slices and `Vec`s of positions convert to it.
///
/// ```
/// use foldspar::prelude::*;
///
/// let mut x = Tensor::arange(0, 12, 1).reshape([3, 4])?;
/// assert_eq!(x.index((-1, 1..3))?, [9, 10]); // x[-1, 1:3]
/// assert_eq!(x.index((0, Stepped(.., -2)))?, [3, 1]); // x[0, ::-2]
/// assert_eq!(x.index((Ellipsis, NewAxis))?.shape(), [3, 4, 1]); // x[..., None]
/// assert_eq!(x.index(([0, 2], [1, -1]))?, [1, 11]); // x[[0, 2], [1, -1]]
/// x.index_put_(x.gt(5)?, 0)?; // x[x > 5] = 0
/// assert_eq!(x.index(1)?, [4, 5, 0, 0]);
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TensorIndex {
    /// One position. The dimension goes.
    At(isize),
    /// Python's `start:end:step`. Negative bounds count from the end, and bounds out of range are clipped.
    Slice {
        /// The first position; by default the end that `step` leads away from.
        start: Option<isize>,
        /// The position to stop before; by default none.
        end: Option<isize>,
        /// The distance between positions. It may be negative, but not zero.
        step: isize,
    },
    /// A new dimension of size 1, as `None` in Python.
    NewAxis,
    /// All of as many dimensions as the other entries leave.
    Ellipsis,
    /// Positions, which broadcast with those of the other lists.
    List(Vec<i64>),
    /// Positions as an i64 or i32 tensor, or a bool mask over as many dimensions as it has.
    Tensor(Tensor),
}

/// A range with a step: `Stepped(1.., 2)` is Python's `1::2`.
#[derive(Clone, Debug)]
pub struct Stepped<R>(pub R, pub isize);

/// A whole index: one [`TensorIndex`], a tuple of up to eight, or a `Vec` or slice of any number.
pub trait Indices: Sealed {
    /// The entries, which as a `Vec` give any index the same type.
    fn into_entries(self) -> Vec<TensorIndex>;
}

/// The crate's other seal cannot cover all that converts to an entry.
pub trait Sealed {}

impl<T: Into<TensorIndex>> Sealed for T {}
impl<T: Into<TensorIndex>> Indices for T {
    fn into_entries(self) -> Vec<TensorIndex> {
        vec![self.into()]
    }
}

impl Sealed for Vec<TensorIndex> {}
impl Indices for Vec<TensorIndex> {
    fn into_entries(self) -> Vec<TensorIndex> {
        self
    }
}

impl Sealed for &[TensorIndex] {}
impl Indices for &[TensorIndex] {
    fn into_entries(self) -> Vec<TensorIndex> {
        self.to_vec()
    }
}

macro_rules! tuples {
    () => {};
    ($First:ident $first:ident $(, $Type:ident $value:ident)*) => {
        impl<$First: Into<TensorIndex>, $($Type: Into<TensorIndex>),*> Sealed for ($First, $($Type),*) {}
        impl<$First: Into<TensorIndex>, $($Type: Into<TensorIndex>),*> Indices for ($First, $($Type),*) {
            fn into_entries(self) -> Vec<TensorIndex> {
                let ($first, $($value),*) = self;
                vec![$first.into(), $($value.into()),*]
            }
        }

        tuples!($($Type $value),*);
    };
}

tuples!(A a, B b, C c, D d, E e, F f, G g, H h);

/// A position too large for `isize` saturates, and is then out of range like any other.
fn position(value: impl TryInto<isize>) -> isize {
    value.try_into().unwrap_or(isize::MAX)
}

/// The bound that stops just after `last`, if there is one.
fn past(last: isize, step: isize) -> Option<isize> {
    last.checked_add(step.signum()).filter(|&end| (end < 0) == (last < 0))
}

macro_rules! ranges {
    ($($Range:ty: |$range:pat_param, $step:ident| $bounds:expr;)*) => {$(
        impl From<Stepped<$Range>> for TensorIndex {
            fn from(Stepped($range, $step): Stepped<$Range>) -> TensorIndex {
                let (start, end) = $bounds;
                TensorIndex::Slice { start, end, step: $step }
            }
        }

        impl From<$Range> for TensorIndex {
            fn from(range: $Range) -> TensorIndex {
                Stepped(range, 1).into()
            }
        }
    )*};
}

macro_rules! integers {
    ($($Int:ty),*) => {$(
        impl From<$Int> for TensorIndex {
            fn from(at: $Int) -> TensorIndex {
                TensorIndex::At(position(at))
            }
        }

        impl From<&[$Int]> for TensorIndex {
            fn from(list: &[$Int]) -> TensorIndex {
                TensorIndex::List(list.iter().map(|&at| position(at) as i64).collect())
            }
        }

        impl<const N: usize> From<[$Int; N]> for TensorIndex {
            fn from(list: [$Int; N]) -> TensorIndex {
                list.as_slice().into()
            }
        }

        impl From<Vec<$Int>> for TensorIndex {
            fn from(list: Vec<$Int>) -> TensorIndex {
                list.as_slice().into()
            }
        }

        impl From<&Vec<$Int>> for TensorIndex {
            fn from(list: &Vec<$Int>) -> TensorIndex {
                list.as_slice().into()
            }
        }

        ranges! {
            Range<$Int>: |range, step| (Some(position(range.start)), Some(position(range.end)));
            RangeFrom<$Int>: |range, step| (Some(position(range.start)), None);
            RangeTo<$Int>: |range, step| (None, Some(position(range.end)));
            RangeInclusive<$Int>: |range, step| (Some(position(*range.start())), past(position(*range.end()), step));
            RangeToInclusive<$Int>: |range, step| (None, past(position(range.end), step));
        }
    )*};
}

integers!(i32, i64, isize, usize);
ranges! { RangeFull: |_, step| (None, None); }

impl From<Tensor> for TensorIndex {
    fn from(tensor: Tensor) -> TensorIndex {
        TensorIndex::Tensor(tensor)
    }
}

impl From<&Tensor> for TensorIndex {
    fn from(tensor: &Tensor) -> TensorIndex {
        TensorIndex::Tensor(tensor.clone())
    }
}

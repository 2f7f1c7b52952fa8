//! Tensors to and from nested lists.

use foldspar_core::Layout;
use foldspar_macros::chain;

use super::Sealed;
use crate::ops::named;
use crate::{Complex32, Complex64, DType, Element, Error, Result, Shape, Tensor, TensorOptions, bf16, f16};

/// A number, or arrays, slices and `Vec`s of them nested to any depth. It is sealed.
///
/// ```
/// use foldspar::prelude::*;
///
/// let x = Tensor::from_list([[1., 2., 3.], [4., 5., 6.]])?;
/// let columns: Vec<Vec<f32>> = x.t().to_list()?;
/// assert_eq!(columns, [[1., 4.], [2., 5.], [3., 6.]]);
/// assert!(Tensor::from_list(vec![vec![1, 2], vec![3]]).is_err());
/// # Ok::<(), foldspar::Error>(())
/// ```
pub trait List: Sealed {
    /// The type of the numbers.
    type Element: Element;

    /// Adds the sizes of this list, of its first item, and so on.
    #[doc(hidden)]
    fn sizes(list: Option<&Self>, sizes: &mut Vec<usize>);

    /// Adds the numbers to `values`. An error is the length of a list that does not fit, and the sizes from there.
    #[doc(hidden)]
    fn flatten<'a>(
        &self,
        sizes: &'a [usize],
        values: &mut Vec<Self::Element>,
    ) -> Result<(), (usize, &'a [usize])>;
}

/// A number, or `Vec`s of them nested to any depth: what [`Tensor::to_list`] can give. It is sealed.
pub trait OwnedList: List + Sized {
    /// `values` has as many as `sizes` call for.
    #[doc(hidden)]
    fn build(sizes: &[usize], values: &[Self::Element]) -> Result<Self>;
}

macro_rules! numbers {
    ($($Number:ty),*) => {$(
        impl List for $Number {
            type Element = $Number;

            fn sizes(_: Option<&Self>, _: &mut Vec<usize>) {}

            fn flatten<'a>(&self, _: &'a [usize], values: &mut Vec<$Number>) -> Result<(), (usize, &'a [usize])> {
                values.push(*self);
                Ok(())
            }
        }

        impl OwnedList for $Number {
            fn build(_: &[usize], values: &[$Number]) -> Result<$Number> {
                Ok(values[0])
            }
        }
    )*};
}

numbers!(bool, u8, i8, i16, i32, i64, f16, bf16, f32, f64, Complex32, Complex64);

macro_rules! sequences {
    ($([$($generics:tt)*] $Sequence:ty: $unseen:expr),*) => {$(
        impl<L: List, $($generics)*> List for $Sequence {
            type Element = L::Element;

            fn sizes(list: Option<&Self>, sizes: &mut Vec<usize>) {
                sizes.push(list.map_or($unseen, |list| list.len()));
                L::sizes(list.and_then(|list| list.first()), sizes);
            }

            fn flatten<'a>(&self, sizes: &'a [usize], values: &mut Vec<L::Element>) -> Result<(), (usize, &'a [usize])> {
                if self.len() != sizes[0] {
                    return Err((self.len(), sizes));
                }
                self.iter().try_for_each(|item| item.flatten(&sizes[1..], values))
            }
        }
    )*};
}

// Inside an empty list, only an array still has a length.
sequences!([] [L]: 0, [] Vec<L>: 0, [const N: usize] [L; N]: N);

impl<L: List + ?Sized> List for &L {
    type Element = L::Element;

    fn sizes(list: Option<&Self>, sizes: &mut Vec<usize>) {
        L::sizes(list.copied(), sizes);
    }

    fn flatten<'a>(
        &self,
        sizes: &'a [usize],
        values: &mut Vec<L::Element>,
    ) -> Result<(), (usize, &'a [usize])> {
        L::flatten(self, sizes, values)
    }
}

impl<L: OwnedList> OwnedList for Vec<L> {
    fn build(sizes: &[usize], values: &[L::Element]) -> Result<Vec<L>> {
        let (mut items, each) = (with_room(sizes[0])?, values.len() / sizes[0].max(1));
        for at in 0..sizes[0] {
            items.push(L::build(&sizes[1..], &values[at * each..][..each])?);
        }
        Ok(items)
    }
}

fn with_room<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items
        .try_reserve_exact(count)
        .map_err(|_| Error::memory("", format!("{count} items do not fit in memory")))?;
    Ok(items)
}

fn sizes_of<L: List>(list: Option<&L>) -> Shape {
    let mut sizes = Vec::new();
    L::sizes(list, &mut sizes);
    sizes.into()
}

#[chain]
impl Tensor {
    /// A tensor with a dimension for each level of `list`, as `torch.tensor`. Lists at one level must have one
    /// length. As in [`Tensor::new`], `f64` values are stored as f32.
    pub fn from_list(list: impl List) -> Result<Tensor> {
        Tensor::from_list_with(list, TensorOptions::new())
    }

    /// [`Tensor::from_list`] with the given type, device or format.
    pub fn from_list_with<L: List>(list: L, options: impl Into<TensorOptions>) -> Result<Tensor> {
        let (shape, options) = (sizes_of(Some(&list)), options.into());
        let usual = if L::Element::DTYPE == DType::F64 { DType::F32 } else { L::Element::DTYPE };
        let dtype = options.dtype.unwrap_or(usual);
        named("from_list", || {
            Layout::check("", &shape)?;
            let mut values = with_room(shape.numel())?;
            list.flatten(&shape, &mut values).map_err(|(got, rest)| {
                let (axis, wanted) = (shape.len() - rest.len(), rest[0]);
                Error::shape("", format!("the lists are ragged: along dimension {axis}, one has {got} items and the first has {wanted}"))
            })?;
            Tensor::from_vec(&shape, values)?.to(options.dtype(dtype))
        })
    }

    /// The elements as `Vec`s nested once per dimension, cast to their element type: `tolist` in PyTorch.
    pub fn to_list<L: OwnedList>(&self) -> Result<L> {
        let (shape, depth) = (self.shape(), sizes_of::<L>(None).len());
        if depth != shape.len() {
            let rank = shape.len();
            return Err(Error::shape(
                "to_list",
                format!("shape {shape} needs `Vec`s nested {rank} deep, not {depth}"),
            ));
        }
        named("to_list", || L::build(shape, &self.to_vec()?))
    }
}

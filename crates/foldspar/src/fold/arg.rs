//! What a folded op takes and gives.

use crate::Tensor;
use crate::tensor::Sealed;

/// One output of one call, which a [`Fold`](super::Fold) has yet to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub(super) fold: u64,
    pub(super) call: usize,
    pub(super) output: usize,
}

/// A function that a [`Fold`](super::Fold) knows, of `INPUTS` arguments and `OUTPUTS` results.
#[derive(Clone, Copy, Debug)]
pub struct Op<const INPUTS: usize, const OUTPUTS: usize> {
    pub(super) fold: u64,
    pub(super) index: usize,
}

/// One example's argument, made with `.into()` from a [`Node`], an integer or a tensor.
///
/// The first dimension of a tensor holds the example's rows, usually one. An integer is one row of i64.
#[derive(Clone, Debug)]
pub struct Arg {
    pub(super) given: Given,
    pub(super) shared: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Given {
    Node(Node),
    Int(i128),
    Tensor(Tensor),
}

impl Arg {
    /// An argument that is not batched: the op gets it once, as it is, and an integer as a 0-dim tensor. Calls run
    /// together only if they share the same one.
    pub fn shared(value: impl Into<Arg>) -> Arg {
        Arg { shared: true, ..value.into() }
    }
}

macro_rules! conversions {
    ($($($type:ty),* => |$value:ident| $given:expr;)*) => {$($(
        impl From<$type> for Arg {
            fn from($value: $type) -> Arg {
                Arg { given: $given, shared: false }
            }
        }
    )*)*};
}

conversions! {
    Node => |node| Given::Node(node);
    Tensor => |tensor| Given::Tensor(tensor);
    &Tensor => |tensor| Given::Tensor(tensor.clone());
    u8, u16, u32, u64, usize, i32, i64, isize => |number| Given::Int(number as i128);
}

/// What a folded function returns: a tensor, a pair, an array, or a `Vec`, whose length is checked when it runs.
pub trait Outputs<const N: usize>: Sealed {
    #[doc(hidden)]
    fn into_tensors(self) -> Vec<Tensor>;
}

impl Outputs<1> for Tensor {
    fn into_tensors(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Sealed for (Tensor, Tensor) {}
impl Outputs<2> for (Tensor, Tensor) {
    fn into_tensors(self) -> Vec<Tensor> {
        vec![self.0, self.1]
    }
}

impl<const N: usize> Outputs<N> for [Tensor; N] {
    fn into_tensors(self) -> Vec<Tensor> {
        self.into()
    }
}

impl<const N: usize> Outputs<N> for Vec<Tensor> {
    fn into_tensors(self) -> Vec<Tensor> {
        self
    }
}

options! {
    /// How a [`Fold`](super::Fold) treats the calls of an op.
    pub struct OpOptions {
        /// Whether equal calls are computed once, as they are by default. Turn it off for an op that draws random
        /// numbers, as dropout does.
        merge: bool = true,
        /// The rows that each output has for each call. By default they are those of the call's largest batched
        /// argument, or one.
        rows: Option<usize> = None,
    }
}

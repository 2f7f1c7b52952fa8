//! What elementwise code needs of a vector, so that it can run on a [`Pair`] of them too.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use super::{Mask, Simd};

/// Two vectors that act as one. Their instructions alternate, which hides the latency of a long formula: a processor
/// does not look far enough ahead to overlap that many turns of a loop by itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pair<V>(V, V);

macro_rules! pair_operators {
    ($($trait:ident $method:ident($($other:ident)?)),*) => {$(
        impl<V: $trait<Output = V>> $trait for Pair<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self $(, $other: Self)?) -> Self {
                Pair(self.0.$method($($other.0)?), self.1.$method($($other.1)?))
            }
        }
    )*};
}

pair_operators!(Add add(b), Sub sub(b), Mul mul(b), Div div(b), Neg neg());
pair_operators!(BitAnd bitand(b), BitOr bitor(b), BitXor bitxor(b), Not not());

impl<M: Mask> Mask for Pair<M> {
    #[inline(always)]
    fn any(self) -> bool {
        (self.0 | self.1).any()
    }
}

/// Declares [`Lanewise`], and implements it for vectors and for pairs.
macro_rules! lanewise {
    (
        constants: $($constant:ident($($value:ident: $type:ty)?)),*;
        functions: $($function:ident($($other:ident),*)),*;
        shifts: $($shift:ident),*;
        comparisons: $($comparison:ident),*;
    ) => {
        /// The methods of [`Simd`] that treat each lane alone. In memory, a value is its lanes.
        #[allow(missing_docs)]
        pub trait Lanewise: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
            + Neg<Output = Self> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
        {
            const LANES: usize = size_of::<Self>() / size_of::<f32>();
            /// The vector that this is, or is made of.
            type Vector: Simd;
            type Mask: Mask;

            $(fn $constant($($value: $type)?) -> Self;)*
            $(fn $function(self $(, $other: Self)*) -> Self;)*
            $(fn $shift(self, count: u32) -> Self;)*
            $(fn $comparison(self, other: Self) -> Self::Mask;)*
            fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
        }

        impl<V: Simd> Lanewise for V {
            type Vector = V;
            type Mask = <V as Simd>::Mask;

            methods! {
                $(fn $constant($($value: $type)?) -> Self { <V as Simd>::$constant($($value)?) })*
                $(fn $function(self $(, $other: Self)*) -> Self { Simd::$function(self $(, $other)*) })*
                $(fn $shift(self, count: u32) -> Self { Simd::$shift(self, count) })*
                $(fn $comparison(self, other: Self) -> <V as Simd>::Mask { Simd::$comparison(self, other) })*
                fn select(mask: <V as Simd>::Mask, yes: Self, no: Self) -> Self { Simd::select(mask, yes, no) }
            }
        }

        impl<V: Simd> Lanewise for Pair<V> {
            type Vector = V;
            type Mask = Pair<V::Mask>;

            methods! {
                $(fn $constant($($value: $type)?) -> Self { Pair(V::$constant($($value)?), V::$constant($($value)?)) })*
                $(fn $function(self $(, $other: Self)*) -> Self {
                    Pair(Simd::$function(self.0 $(, $other.0)*), Simd::$function(self.1 $(, $other.1)*))
                })*
                $(fn $shift(self, count: u32) -> Self { Pair(Simd::$shift(self.0, count), Simd::$shift(self.1, count)) })*
                $(fn $comparison(self, other: Self) -> Self::Mask {
                    Pair(Simd::$comparison(self.0, other.0), Simd::$comparison(self.1, other.1))
                })*
                fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
                    Pair(Simd::select(mask.0, yes.0, no.0), Simd::select(mask.1, yes.1, no.1))
                }
            }
        }
    };
}

lanewise! {
    constants: zero(), splat(value: f32), splat_bits(bits: u32);
    functions: mul_add(factor, addend), sqrt(), max(other), min(other), round(), abs(), sign_bit(), scale(exponent),
        add_bits(other), int_bits_to_float();
    shifts: shl_bits, shr_bits;
    comparisons: eq, lt, le;
}

//! Rust's operators, as sugar for the named methods.

use std::ops;

use foldspar_core::formula;

use crate::ops::Typing;
use crate::{Operand, Result, Tensor};

#[track_caller]
#[inline]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! binary {
    ($($Op:ident $op:ident => $method:ident, $typing:ident = $mirrored:expr;)*) => {$(
        binary!(@for &Tensor, $Op $op $method);
        binary!(@for Tensor, $Op $op $method);
        // One float and one integer type, so that the type of `2.0 * &x` is known at once.
        binary!(@number f64, $Op $op $method $typing $mirrored);
        binary!(@number i32, $Op $op $method $typing $mirrored);
    )*};
    (@for $Left:ty, $Op:ident $op:ident $method:ident) => {
        impl<T: Operand> ops::$Op<T> for $Left {
            type Output = Tensor;

            #[track_caller]
            #[inline]
            fn $op(self, other: T) -> Tensor {
                or_panic(Tensor::$method(&self, other))
            }
        }
    };
    (@number $Left:ty, $Op:ident $op:ident $method:ident $typing:ident $mirrored:expr) => {
        impl ops::$Op<&Tensor> for $Left {
            type Output = Tensor;

            #[track_caller]
            fn $op(self, other: &Tensor) -> Tensor {
                or_panic(other.map(stringify!($method), Typing::$typing, $mirrored, &[&self]))
            }
        }

        impl ops::$Op<Tensor> for $Left {
            type Output = Tensor;

            #[track_caller]
            fn $op(self, other: Tensor) -> Tensor {
                ops::$Op::$op(self, &other)
            }
        }
    };
}

// The formula is for a number on the left. As a 0-dim tensor, it would have to fit the other operand's type.
binary! {
    Add add => add, Same = formula!(|x, number| number + x);
    Sub sub => sub, Same = formula!(|x, number| number - x);
    Mul mul => mul, Same = formula!(|x, number| number * x);
    Div div => div, Float = formula!(|x, number| number / x);
    Rem rem => remainder, Same = formula!(|x, number| number.remainder(x));
    BitAnd bitand => bitwise_and, Same = formula!(|x, number| number.bit_and(x));
    BitOr bitor => bitwise_or, Same = formula!(|x, number| number.bit_or(x));
    BitXor bitxor => bitwise_xor, Same = formula!(|x, number| number.bit_xor(x));
    Shl shl => bitwise_left_shift, Same = formula!(|x, number| number.shift_left(x));
    Shr shr => bitwise_right_shift, Same = formula!(|x, number| number.shift_right(x));
}

macro_rules! unary {
    ($($Op:ident $op:ident => $method:ident for $Type:ty),*) => {$(
        impl ops::$Op for $Type {
            type Output = Tensor;

            #[track_caller]
            fn $op(self) -> Tensor {
                or_panic(Tensor::$method(&self))
            }
        }
    )*};
}

unary!(Neg neg => neg for Tensor, Neg neg => neg for &Tensor,
    Not not => bitwise_not for Tensor, Not not => bitwise_not for &Tensor);

macro_rules! assigning {
    ($($Op:ident $op:ident => $method:ident),*) => {$(
        impl<T: Operand> ops::$Op<T> for Tensor {
            #[track_caller]
            fn $op(&mut self, other: T) {
                or_panic(self.$method(other));
            }
        }
    )*};
}

assigning!(AddAssign add_assign => add_, SubAssign sub_assign => sub_, MulAssign mul_assign => mul_,
    DivAssign div_assign => div_, RemAssign rem_assign => remainder_, BitAndAssign bitand_assign => bitwise_and_,
    BitOrAssign bitor_assign => bitwise_or_, BitXorAssign bitxor_assign => bitwise_xor_);

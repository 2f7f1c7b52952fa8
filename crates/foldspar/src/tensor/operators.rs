//! Rust's operators, as sugar for the named methods.

use std::ops;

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
    ($($Op:ident $op:ident => $method:ident),*) => {$(
        binary!(@for &Tensor, $Op $op $method);
        binary!(@for Tensor, $Op $op $method);
        // One float and one integer type, so that the type of `2.0 * &x` is known at once.
        binary!(@number f64, $Op $op $method);
        binary!(@number i32, $Op $op $method);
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
    (@number $Left:ty, $Op:ident $op:ident $method:ident) => {
        impl ops::$Op<&Tensor> for $Left {
            type Output = Tensor;

            #[track_caller]
            fn $op(self, other: &Tensor) -> Tensor {
                or_panic(other.number_beside(self.into()).and_then(|number| Tensor::$method(&number, other)))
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

binary!(Add add => add, Sub sub => sub, Mul mul => mul, Div div => div, Rem rem => remainder,
    BitAnd bitand => bitwise_and, BitOr bitor => bitwise_or, BitXor bitxor => bitwise_xor,
    Shl shl => bitwise_left_shift, Shr shr => bitwise_right_shift);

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
    DivAssign div_assign => div_);

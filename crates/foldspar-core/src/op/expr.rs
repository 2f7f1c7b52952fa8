//! Writes a [`Program`] as a formula.

use std::cell::RefCell;

use super::{Binary, Program, Step, Unary, Value};

/// The steps of a program that is being written. Equal steps are kept once.
pub(super) struct Builder(RefCell<Vec<Step>>);

/// A value in a program that is being written.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    builder: &'a Builder,
    pub(super) value: Value,
}

/// An [`Expr`], or a constant.
pub trait Term<'a>: Copy {
    /// This term in the program that `sibling` belongs to.
    fn beside(self, sibling: Expr<'a>) -> Expr<'a>;
}

impl<'a> Term<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn beside(self, sibling: Expr<'a>) -> Expr<'a> {
        sibling.constant(self)
    }
}

impl Builder {
    pub(super) fn new(operands: usize) -> Builder {
        Builder(RefCell::new((0..operands).map(|slot| Step::Operand(slot as u8)).collect()))
    }

    pub(super) fn push(&self, step: Step) -> Expr<'_> {
        let mut steps = self.0.borrow_mut();
        let known = steps.iter().position(|&old| match (old, step) {
            (Step::Constant(a), Step::Constant(b)) => a.to_bits() == b.to_bits(),
            _ => old == step,
        });
        let at = known.unwrap_or_else(|| {
            steps.push(step);
            steps.len() - 1
        });
        Expr { builder: self, value: at as Value }
    }

    /// The program that gives `results`, without dead steps, and the operands that it kept: those that it
    /// reads, and those that `keep` asks for.
    pub(super) fn finish(&self, results: &[Value], keep: impl Fn(u8) -> bool) -> (Program, Vec<u8>) {
        let all = self.0.borrow();
        let mut live: Vec<bool> =
            all.iter().map(|step| matches!(*step, Step::Operand(slot) if keep(slot))).collect();
        results.iter().for_each(|&value| live[usize::from(value)] = true);
        for at in (0..all.len()).rev() {
            if live[at] {
                all[at].map_values(|value| {
                    live[usize::from(value)] = true;
                    value
                });
            }
        }
        let (mut steps, mut operands, mut moved) = (Vec::new(), Vec::new(), vec![0; all.len()]);
        for (at, &step) in all.iter().enumerate().filter(|&(at, _)| live[at]) {
            moved[at] = steps.len() as Value;
            steps.push(match step {
                Step::Operand(slot) => {
                    operands.push(slot);
                    Step::Operand(moved[at] as u8)
                }
                _ => step.map_values(|value| moved[usize::from(value)]),
            });
        }
        (Program::new(steps, results.iter().map(|&value| moved[usize::from(value)]).collect()), operands)
    }
}

impl Program {
    /// The program that computes `formula`.
    pub fn from_formula<const N: usize, const M: usize>(
        formula: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
    ) -> Program {
        let builder = Builder::new(N);
        let results = formula(std::array::from_fn(|slot| builder.push(Step::Operand(slot as u8))));
        builder.finish(&results.map(|result| result.value), |_| true).0
    }
}

/// A `&'static Program`, built on first use: `formula!(|x, y| x * y + 1.0)`, or `formula!(|x| => [x, -x])` for
/// several results.
#[macro_export]
macro_rules! formula {
    (|$($operand:pat_param),+| => $results:expr) => {{
        static PROGRAM: ::std::sync::LazyLock<$crate::op::Program> =
            ::std::sync::LazyLock::new(|| $crate::op::Program::from_formula(|[$($operand),+]| $results));
        &*PROGRAM
    }};
    (|$($operand:pat_param),+| $result:expr) => {
        $crate::formula!(|$($operand),+| => [$result])
    };
}

macro_rules! functions {
    ($($unary:ident $Unary:ident),*; $($binary:ident $Binary:ident),*) => {
        $(#[doc = concat!("[`Unary::", stringify!($Unary), "`].")]
        pub fn $unary(self) -> Expr<'a> {
            self.builder.push(Step::Unary(Unary::$Unary, self.value))
        })*
        $(#[doc = concat!("[`Binary::", stringify!($Binary), "`].")]
        pub fn $binary(self, other: impl Term<'a>) -> Expr<'a> {
            self.binary(Binary::$Binary, other)
        })*
    };
}

impl<'a> Expr<'a> {
    functions!(
        abs Abs, relu Relu, bit_not BitNot, sign Sign, sign_bit SignBit, floor Floor, ceil Ceil, trunc Trunc,
        round Round, sqrt Sqrt, exp Exp, exp2 Exp2, expm1 Expm1, log Log, log2 Log2, log10 Log10, log1p Log1p,
        sigmoid Sigmoid, sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan, sinh Sinh, cosh Cosh,
        tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh, erf Erf, erfc Erfc, erfinv Erfinv, lgamma Lgamma,
        digamma Digamma, i0 I0, i1 I1, gelu Gelu, gelu_slope GeluSlope, silu Silu,
        hardswish Hardswish, conj Conj, real Real, imag Imag;
        pow Pow, floor_div FloorDiv, remainder Remainder, fmod Fmod, max Max, min Min, atan2 Atan2, hypot Hypot,
        copy_sign CopySign, next_after NextAfter, polygamma Polygamma, bit_and BitAnd, bit_or BitOr,
        bit_xor BitXor, shift_left Shl, shift_right Shr, gcd Gcd, eq Eq, ne Ne, lt Lt, le Le, complex Complex
    );

    fn binary(self, op: Binary, other: impl Term<'a>) -> Expr<'a> {
        self.builder.push(Step::Binary(op, self.value, other.beside(self).value))
    }

    /// `value`, in the same program as this expression.
    pub fn constant(self, value: f64) -> Expr<'a> {
        self.builder.push(Step::Constant(value))
    }

    /// 1 where this is greater than `other`, else 0.
    pub fn gt(self, other: impl Term<'a>) -> Expr<'a> {
        other.beside(self).lt(self)
    }

    /// 1 where this is at least `other`, else 0.
    pub fn ge(self, other: impl Term<'a>) -> Expr<'a> {
        other.beside(self).le(self)
    }

    /// 1 where this is NaN, else 0.
    pub fn is_nan(self) -> Expr<'a> {
        self.ne(self)
    }

    /// `yes` where this is not zero, and `no` elsewhere. The side not taken never reaches the gradient.
    pub fn select(self, yes: impl Term<'a>, no: impl Term<'a>) -> Expr<'a> {
        self.builder.push(Step::Select(self.value, yes.beside(self).value, no.beside(self).value))
    }
}

macro_rules! operators {
    ($($Op:ident $method:ident),*) => {$(
        impl<'a, T: Term<'a>> std::ops::$Op<T> for Expr<'a> {
            type Output = Expr<'a>;

            fn $method(self, other: T) -> Expr<'a> {
                self.binary(Binary::$Op, other)
            }
        }

        impl<'a> std::ops::$Op<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.constant(self).binary(Binary::$Op, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<'a> std::ops::Neg for Expr<'a> {
    type Output = Expr<'a>;

    fn neg(self) -> Expr<'a> {
        self.builder.push(Step::Unary(Unary::Neg, self.value))
    }
}

//! Elementwise computations, as short straight-line programs.
//!
//! Every value of a program has the one compute type. A comparison gives 0 or 1 in that type.

use std::sync::OnceLock;

use smallvec::SmallVec;

use super::Derivative;
use crate::{DType, Kind, Scalar};

/// A function of one number. Each is PyTorch's function of the same name, NaN and infinities included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Unary {
    Neg, Abs, Relu, BitNot,
    /// `sgn`: -1, 0 or 1, and 0 for NaN; `z / |z|` for complex numbers.
    Sign,
    /// 1 if the sign bit is set, else 0.
    SignBit,
    Floor, Ceil, Trunc,
    /// To nearest, with ties to even.
    Round,
    Sqrt, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sigmoid,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Erf, Erfc, Erfinv, Lgamma, Digamma, I0, I1,
    /// Activations, and GELU's derivative. As steps of their own, they take half the time of their formulas or less.
    Gelu, GeluSlope, Silu, Hardswish,
    /// These three treat a real number as a complex one with no imaginary part.
    Conj, Real, Imag,
}

/// A function of two numbers. Integers wrap, and an integer division by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Binary {
    Add, Sub, Mul, Pow,
    /// Integers round toward zero.
    Div,
    FloorDiv,
    /// Has the sign of the divisor.
    Remainder,
    /// Has the sign of the dividend.
    Fmod,
    /// These two give NaN if either side is NaN.
    Max, Min,
    Atan2, Hypot, CopySign, NextAfter,
    /// The derivative of digamma of order `a`, at `b`.
    Polygamma,
    BitAnd, BitOr, BitXor, Shl, Shr, Gcd,
    Eq, Ne, Lt, Le,
    /// `re(a) + i re(b)`.
    Complex,
}

impl Unary {
    /// Whether back ends implement this function for numbers of `kind`.
    pub fn takes(self, kind: Kind) -> bool {
        use Unary::*;
        match self {
            Conj | Real | Imag | Sign => true,
            Neg | Abs => kind != Kind::Bool,
            SignBit => kind != Kind::Complex,
            BitNot => kind == Kind::Integer,
            Relu | Floor | Ceil | Trunc | Round => matches!(kind, Kind::Integer | Kind::Float),
            Erf | Erfc | Erfinv | Lgamma | Digamma | I0 | I1 | Gelu | GeluSlope | Silu | Hardswish => {
                kind == Kind::Float
            }
            Sqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sigmoid | Sin | Cos | Tan | Asin
            | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh => kind >= Kind::Float,
        }
    }
}

impl Binary {
    /// Whether back ends implement this function for numbers of `kind`.
    pub fn takes(self, kind: Kind) -> bool {
        use Binary::*;
        match self {
            Add | Mul | Eq | Ne => true,
            Sub | Div | Pow => kind != Kind::Bool,
            Max | Min | Lt | Le => kind != Kind::Complex,
            FloorDiv | Remainder | Fmod => matches!(kind, Kind::Integer | Kind::Float),
            Atan2 | Hypot | CopySign | NextAfter | Polygamma => kind == Kind::Float,
            BitAnd | BitOr | BitXor => kind <= Kind::Integer,
            Shl | Shr | Gcd => kind == Kind::Integer,
            Complex => kind == Kind::Complex,
        }
    }
}

/// The result of an earlier step, by its position in the program.
pub type Value = u16;

/// One step of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The operand in this slot, cast to the compute type.
    Operand(u8),
    /// A number, cast to the compute type.
    Constant(f64),
    /// A function of one value.
    Unary(Unary, Value),
    /// A function of two values.
    Binary(Binary, Value, Value),
    /// The second value where the first is not zero, and the third elsewhere.
    Select(Value, Value, Value),
}

impl Step {
    /// This step with each value that it reads replaced.
    pub fn map_values(self, mut replace: impl FnMut(Value) -> Value) -> Step {
        match self {
            Step::Operand(_) | Step::Constant(_) => self,
            Step::Unary(op, a) => Step::Unary(op, replace(a)),
            Step::Binary(op, a, b) => Step::Binary(op, replace(a), replace(b)),
            Step::Select(test, a, b) => Step::Select(replace(test), replace(a), replace(b)),
        }
    }
}

/// Steps that run once per element. Its first steps are its operands, in order.
#[derive(Debug)]
pub struct Program {
    steps: Vec<Step>,
    operands: usize,
    results: Vec<Value>,
    takes: [bool; 4],
    /// For real numbers and for complex ones.
    derivatives: [OnceLock<Vec<Derivative>>; 2],
}

impl Program {
    /// A program of `steps` that gives `results`.
    ///
    /// # Panics
    /// If the operands do not come first, or a value is read before it is computed.
    pub fn new(steps: Vec<Step>, results: Vec<Value>) -> Program {
        let operands = steps.iter().filter(|step| matches!(step, Step::Operand(_))).count();
        for (at, &step) in steps.iter().enumerate() {
            assert!(at >= operands || step == Step::Operand(at as u8), "operands come first");
            step.map_values(|value| {
                assert!(usize::from(value) < at, "step {at} reads a later value");
                value
            });
        }
        assert!(results.iter().all(|&value| usize::from(value) < steps.len()), "a result is no step");
        let takes = [Kind::Bool, Kind::Integer, Kind::Float, Kind::Complex].map(|kind| {
            steps.iter().all(|step| match *step {
                Step::Unary(op, _) => op.takes(kind),
                Step::Binary(op, ..) => op.takes(kind),
                Step::Operand(_) | Step::Constant(_) | Step::Select(..) => true,
            })
        });
        Program { steps, operands, results, takes, derivatives: Default::default() }
    }

    /// The steps, in the order that they run.
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The number of operand slots.
    #[inline]
    pub fn operands(&self) -> usize {
        self.operands
    }

    /// The value that goes to each output.
    #[inline]
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// The gradient of the operand in `slot`, for a program with one result.
    pub fn derivative(&self, slot: usize, complex: bool) -> &Derivative {
        let derive = || (0..self.operands).map(|slot| Derivative::new(self, slot, complex)).collect();
        &self.derivatives[usize::from(complex)].get_or_init(derive)[slot]
    }

    /// Whether every step exists for numbers of `kind`.
    #[inline]
    pub fn takes(&self, kind: Kind) -> bool {
        self.takes[kind as usize]
    }
}

/// A program is built once and lives for ever, so its address identifies it.
impl PartialEq for Program {
    fn eq(&self, other: &Program) -> bool {
        std::ptr::eq(self, other)
    }
}

/// A call of a [`Program`]. Copies, casts and fills are calls of the program that returns its operand.
///
/// An element's operands are all read before any of its results is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// What to compute.
    pub program: &'static Program,
    /// The type to compute in. A back end widens the half types to f32, and may widen small integers.
    pub compute: DType,
    /// The type of the outputs; results are cast to it.
    pub output: DType,
    /// The slots that hold plain numbers, in rising order. The op's inputs fill the others, in order.
    pub scalars: SmallVec<[(u8, Scalar); 2]>,
}

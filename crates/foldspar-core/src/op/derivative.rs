//! Differentiates a [`Program`], so that every elementwise formula has a fused gradient of any order.
//!
//! An element depends on one element of each operand, so the gradient is the forward derivative along the
//! incoming gradient. Going forward also means that a `Select` drops a NaN from the side that it does not take.
//! At kinks the rules choose what PyTorch chooses.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

use super::expr::{Builder, Expr};
use super::{Binary, Program, Step, Unary};

/// What an operand of a [`Derivative`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The operand in this slot of the original program.
    Operand(u8),
    /// Its result.
    Output,
    /// The gradient of its result.
    Gradient,
}

/// The gradient of one operand of a program with one result.
#[derive(Debug)]
pub struct Derivative {
    /// Computes the gradient, at the result's shape.
    pub program: Program,
    /// Its operands. Only these need to be kept for the backward pass.
    pub sources: Vec<Source>,
}

/// A derivative, or `None` for one that is zero everywhere.
type Tangent<'a> = Option<Expr<'a>>;

impl Derivative {
    pub(super) fn new(program: &Program, slot: usize, complex: bool) -> Derivative {
        let operands = program.operands() as u8;
        let builder = Builder::new(program.operands() + 2);
        let [output, grad] = [operands, operands + 1].map(|slot| builder.push(Step::Operand(slot)));
        let mut values: Vec<Expr<'_>> = Vec::new();
        for (at, &step) in program.steps().iter().enumerate() {
            let is_result = at == usize::from(program.results()[0]) && at >= program.operands();
            let step = step.map_values(|value| values[usize::from(value)].value);
            values.push(if is_result { output } else { builder.push(step) });
        }
        let along = |seed| tangent(program, &values, slot, seed, complex).unwrap_or(grad.constant(0.0));
        let result = if complex {
            // A complex function need not be holomorphic, so its two real directions are taken apart.
            let (one, i) = (grad.constant(1.0), grad.constant(0.0).complex(1.0));
            (grad.conj() * along(one)).complex(grad.conj() * along(i))
        } else {
            along(grad)
        };
        let (program, slots) = builder.finish(&[result.value], |slot| slot > operands);
        let source = |slot: u8| match slot.checked_sub(operands) {
            None => Source::Operand(slot),
            Some(0) => Source::Output,
            Some(_) => Source::Gradient,
        };
        Derivative { program, sources: slots.into_iter().map(source).collect() }
    }

    /// Whether the operand's gradient is the result's, unchanged.
    pub fn is_identity(&self) -> bool {
        self.program.steps().len() == 1
    }
}

/// How the result moves when the operand in `slot` moves by `seed`.
fn tangent<'a>(
    program: &Program,
    values: &[Expr<'a>],
    slot: usize,
    seed: Expr<'a>,
    complex: bool,
) -> Tangent<'a> {
    let mut tangents: Vec<Tangent<'a>> = Vec::new();
    for (&step, &y) in program.steps().iter().zip(values) {
        let value = |at: u16| values[usize::from(at)];
        let moved = |at: u16| tangents[usize::from(at)];
        tangents.push(match step {
            Step::Operand(at) => (usize::from(at) == slot).then_some(seed),
            Step::Constant(_) => None,
            Step::Unary(op, x) => moved(x).and_then(|t| unary(op, value(x), y, t, complex)),
            Step::Binary(op, a, b) => {
                let left = moved(a).and_then(|t| by_left(op, value(a), value(b), y, t));
                let right = moved(b).and_then(|t| by_right(op, value(a), value(b), y, t));
                left.into_iter().chain(right).reduce(|left, right| left + right)
            }
            Step::Select(test, a, b) => moved(a).or(moved(b)).map(|_| {
                let zero = seed.constant(0.0);
                value(test).select(moved(a).unwrap_or(zero), moved(b).unwrap_or(zero))
            }),
        });
    }
    tangents[usize::from(program.results()[0])]
}

/// The derivative of `y = op(x)` along `t`.
fn unary<'a>(op: Unary, x: Expr<'a>, y: Expr<'a>, t: Expr<'a>, complex: bool) -> Tangent<'a> {
    use Unary::*;
    Some(match op {
        Abs if complex => (x.sign().conj() * t).real(),
        Sign if complex => x.eq(0.0).select(0.0, (t - y * (y.conj() * t).real()) / x.abs()),
        Sign | SignBit | BitNot | Floor | Ceil | Trunc | Round => return None,
        Neg => -t,
        Abs => t * x.sign(),
        Relu => y.le(0.0).select(0.0, t),
        Sqrt => t / (2.0 * y),
        Exp => t * y,
        Exp2 => t * y * LN_2,
        Expm1 => t * (y + 1.0),
        Log => t / x,
        Log2 => t / (x * LN_2),
        Log10 => t / (x * LN_10),
        Log1p => t / (x + 1.0),
        Sigmoid => t * (1.0 - y) * y,
        Sin => t * x.cos(),
        Cos => -t * x.sin(),
        Tan => t * (1.0 + y * y),
        Asin => t / (1.0 - x * x).sqrt(),
        Acos => -t / (1.0 - x * x).sqrt(),
        Atan => t / (1.0 + x * x),
        Sinh => t * x.cosh(),
        Cosh => t * x.sinh(),
        Tanh => t * (1.0 - y * y),
        Asinh => t / (x * x + 1.0).sqrt(),
        Acosh if !complex => t / (x * x - 1.0).sqrt(),
        Acosh => t / ((x + 1.0).sqrt() * (x - 1.0).sqrt()),
        Atanh => t / (1.0 - x * x),
        Erf => t * FRAC_2_SQRT_PI * (-x * x).exp(),
        Erfc => t * -FRAC_2_SQRT_PI * (-x * x).exp(),
        Erfinv => t * (y * y).exp() / FRAC_2_SQRT_PI,
        Lgamma => t * x.digamma(),
        Digamma => t * x.constant(1.0).polygamma(x),
        I0 => t * x.i1(),
        I1 => t * x.eq(0.0).select(0.5, x.i0() - y / x),
        Silu => {
            let gate = x.sigmoid();
            t * gate * (1.0 + x * (1.0 - gate))
        }
        Hardswish => x.le(-3.0).select(0.0, x.ge(3.0).select(t, t * (x / 3.0 + 0.5))),
        Gelu => t * x.gelu_slope(),
        GeluSlope => t * (1.0 - 0.5 * x * x) * (-0.5 * x * x).exp() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2),
        Conj => t.conj(),
        Real => t.real(),
        Imag => t.imag(),
    })
}

/// The derivative of `y = op(a, b)` when `a` moves by `t`.
fn by_left<'a>(op: Binary, a: Expr<'a>, b: Expr<'a>, y: Expr<'a>, t: Expr<'a>) -> Tangent<'a> {
    use Binary::*;
    Some(match op {
        FloorDiv | Polygamma | BitAnd | BitOr | BitXor | Shl | Shr | Gcd | Eq | Ne | Lt | Le => return None,
        Add | Sub | Remainder | Fmod | NextAfter => t,
        Mul => t * b,
        Div => t / b,
        Pow => b.eq(0.0).select(0.0, t * (b * a.pow(b - 1.0))),
        Max => a.eq(b).select(t * 0.5, a.lt(b).select(0.0, t)),
        Min => a.eq(b).select(t * 0.5, a.gt(b).select(0.0, t)),
        Atan2 => t * b * inverse_square(a, b),
        Hypot => t * (a / y),
        CopySign => a.eq(0.0).select(0.0, t * (y / a)),
        Complex => t.real(),
    })
}

/// The derivative of `y = op(a, b)` when `b` moves by `t`.
fn by_right<'a>(op: Binary, a: Expr<'a>, b: Expr<'a>, y: Expr<'a>, t: Expr<'a>) -> Tangent<'a> {
    use Binary::*;
    Some(match op {
        FloorDiv | CopySign | NextAfter | BitAnd | BitOr | BitXor | Shl | Shr | Gcd | Eq | Ne | Lt | Le => {
            return None;
        }
        Add | Mul | Max | Min | Hypot => return by_left(op, b, a, y, t),
        Sub => -t,
        // Not -a / (b * b): the square overflows long before the answer does.
        Div => -t * (y / b),
        // `b == |b|` is `b >= 0`, in a form that complex numbers have too.
        Pow => (a.eq(0.0) * b.eq(b.abs())).select(0.0, t * (y * a.log())),
        Remainder => -t * a.floor_div(b),
        Fmod => -t * (a / b).trunc(),
        Atan2 => -t * a * inverse_square(a, b),
        Polygamma => t * (a + 1.0).polygamma(b),
        Complex => t.constant(0.0).complex(t),
    })
}

/// `1 / (a² + b²)`, and 0 at the origin.
fn inverse_square<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let square = a * a + b * b;
    square.eq(0.0).select(0.0, 1.0 / square)
}

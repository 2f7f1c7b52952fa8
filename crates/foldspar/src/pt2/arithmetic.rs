//! Python's arithmetic on plain numbers, which a graph does on sizes.

use std::cmp::Ordering;

use crate::{Error, Result, Scalar};

/// A function of Python numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Add,
    Sub,
    Mul,
    TrueDiv,
    FloorDiv,
    Mod,
    Pow,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Max,
    Min,
    /// True if the order of the operands is this one.
    Is(Ordering),
    IsNot(Ordering),
    Neg,
    Pos,
    Abs,
    Not,
    Trunc,
    Floor,
    Ceil,
    Round,
    Float,
    Sqrt,
    IfElse,
}

impl Function {
    /// The function of a name in Python's `operator` or `math`, in `torch`, or in a SymPy expression.
    pub fn named(name: &str) -> Option<Function> {
        use Function::*;
        let modules = ["_operator.", "math.", "builtins.", "torch.sym_", "torch._sym_"];
        Some(match modules.iter().find_map(|module| name.strip_prefix(module)).unwrap_or(name) {
            "add" | "sum" | "Add" => Add,
            "sub" => Sub,
            "mul" | "Mul" => Mul,
            "truediv" | "IntTrueDiv" | "FloatTrueDiv" | "Rational" => TrueDiv,
            "floordiv" | "FloorDiv" | "CleanDiv" => FloorDiv,
            "mod" | "Mod" | "PythonMod" => Mod,
            "pow" | "Pow" | "PowByNatural" | "FloatPow" => Pow,
            "lshift" => ShiftLeft,
            "rshift" => ShiftRight,
            "and_" => And,
            "or_" => Or,
            "max" | "Max" => Max,
            "min" | "Min" => Min,
            "eq" => Is(Ordering::Equal),
            "lt" => Is(Ordering::Less),
            "gt" => Is(Ordering::Greater),
            "ne" => IsNot(Ordering::Equal),
            "ge" => IsNot(Ordering::Less),
            "le" => IsNot(Ordering::Greater),
            "neg" => Neg,
            "pos" | "Integer" | "Identity" => Pos,
            "abs" | "Abs" => Abs,
            "not" | "not_" => Not,
            "trunc" | "int" | "TruncToInt" => Trunc,
            "floor" | "FloorToInt" => Floor,
            "ceil" | "ceiling" | "CeilToInt" => Ceil,
            "round" | "RoundToInt" => Round,
            "float" | "ToFloat" => Float,
            "sqrt" => Sqrt,
            "ite" => IfElse,
            _ => return None,
        })
    }

    /// Python's result, or an error where Python has none or it needs more than 64 bits.
    pub fn apply(self, operands: &[Scalar]) -> Result<Scalar> {
        use Function::*;
        let result = match (self, operands) {
            (IfElse, &[condition, yes, no]) => Some(if condition.to() { yes } else { no }),
            (Add | Mul | Max | Min, [first, rest @ ..]) => {
                rest.iter().try_fold(*first, |total, &next| self.binary(total, next))
            }
            (_, &[a]) => self.unary(a),
            (_, &[a, b]) => self.binary(a, b),
            _ => None,
        };
        result.ok_or_else(|| {
            let operands: Vec<String> = operands.iter().take(8).map(Scalar::to_string).collect();
            Error::value("arithmetic", format!("{self:?}({}) has no 64-bit result", operands.join(", ")))
        })
    }

    fn unary(self, a: Scalar) -> Option<Scalar> {
        use Function::*;
        let whole = |x: f64| (x.abs() < i64::MAX as f64).then_some(Scalar::Int(x as i64));
        match (self, integer(a), a.to::<f64>()) {
            (Not, ..) => Some(Scalar::Bool(!a.to::<bool>())),
            (Float, _, x) | (Pos, None, x) => Some(Scalar::Float(x)),
            (Sqrt, _, x) => (x >= 0.0).then(|| Scalar::Float(x.sqrt())),
            (Pos | Trunc | Floor | Ceil | Round, Some(n), _) => Some(Scalar::Int(n)),
            (Neg, Some(n), _) => n.checked_neg().map(Scalar::Int),
            (Abs, Some(n), _) => n.checked_abs().map(Scalar::Int),
            (Neg, _, x) => Some(Scalar::Float(-x)),
            (Abs, _, x) => Some(Scalar::Float(x.abs())),
            (Trunc, _, x) => whole(x.trunc()),
            (Floor, _, x) => whole(x.floor()),
            (Ceil, _, x) => whole(x.ceil()),
            (Round, _, x) => whole(x.round_ties_even()),
            _ => None,
        }
    }

    fn binary(self, a: Scalar, b: Scalar) -> Option<Scalar> {
        use Function::*;
        let (integers, (x, y)) = (integer(a).zip(integer(b)), (a.to::<f64>(), b.to::<f64>()));
        let order = integers.map_or(x.partial_cmp(&y), |(m, n)| Some(m.cmp(&n)));
        match (self, a, b, integers) {
            (Is(wanted), ..) => Some(Scalar::Bool(order == Some(wanted))),
            // NaN is unequal to everything, and in no other relation.
            (IsNot(other), ..) => Some(Scalar::Bool(order.map_or(other.is_eq(), |order| order != other))),
            (And, Scalar::Bool(p), Scalar::Bool(q), _) => Some(Scalar::Bool(p & q)),
            (Or, Scalar::Bool(p), Scalar::Bool(q), _) => Some(Scalar::Bool(p | q)),
            (TrueDiv, ..) | (Pow, _, _, Some((_, ..0))) | (.., None) => {
                self.of_floats(x, y).map(Scalar::Float)
            }
            (.., Some((m, n))) => self.of_integers(m, n).map(Scalar::Int),
        }
    }

    fn of_integers(self, m: i64, n: i64) -> Option<i64> {
        use Function::*;
        // Rust's division rounds toward zero, and Python's down.
        let is_cut_upward = || m.checked_rem(n).map(|rest| rest != 0 && (rest < 0) != (n < 0));
        match self {
            Add => m.checked_add(n),
            Sub => m.checked_sub(n),
            Mul => m.checked_mul(n),
            FloorDiv => Some(m.checked_div(n)? - i64::from(is_cut_upward()?)),
            Mod => Some(m.checked_rem(n)? + if is_cut_upward()? { n } else { 0 }),
            Pow => m.checked_pow(n.try_into().ok()?),
            ShiftLeft => m.checked_mul(2i64.checked_pow(n.try_into().ok()?)?),
            ShiftRight => (n >= 0).then(|| m >> n.min(63)),
            And => Some(m & n),
            Or => Some(m | n),
            Max => Some(m.max(n)),
            Min => Some(m.min(n)),
            _ => None,
        }
    }

    fn of_floats(self, x: f64, y: f64) -> Option<f64> {
        use Function::*;
        let rest = || if x % y != 0.0 && (x % y < 0.0) != (y < 0.0) { x % y + y } else { x % y };
        match self {
            TrueDiv | FloorDiv | Mod if y == 0.0 => None,
            Add => Some(x + y),
            Sub => Some(x - y),
            Mul => Some(x * y),
            TrueDiv => Some(x / y),
            FloorDiv => Some(((x - rest()) / y).round()),
            Mod => Some(rest()),
            Pow => Some(x.powf(y)),
            Max => Some(x.max(y)),
            Min => Some(x.min(y)),
            _ => None,
        }
    }
}

pub(super) fn integer(number: Scalar) -> Option<i64> {
    matches!(number, Scalar::Int(_) | Scalar::Bool(_)).then(|| number.to())
}

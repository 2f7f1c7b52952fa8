//! Formulas of sizes. A `.pt2` file writes them three ways, all of which are Python expressions: a size as
//! `Mul(Integer(2), Symbol('s0', integer=True))`, the subject of a range as `2*s0`, and a guard as
//! `L['x'].size()[0] % 2 == 0`.

use std::collections::HashMap;
use std::fmt;

use super::arithmetic::Function;
use crate::Scalar;

/// Bounds the recursion of parsing, evaluating and dropping.
const MAX_DEPTH: usize = 100;

/// Binary operators from loosest to tightest. A longer one comes before its own start.
const LEVELS: [&[(&str, &str)]; 5] = [
    &[("or ", "or_")],
    &[("and ", "and_")],
    &[("==", "eq"), ("!=", "ne"), ("<=", "le"), (">=", "ge"), ("<", "lt"), (">", "gt")],
    &[("+", "add"), ("-", "sub")],
    &[("*", "mul"), ("//", "floordiv"), ("/", "truediv"), ("%", "mod")],
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    Number(Scalar),
    /// A symbol, an integer input, or `NAME.shape[DIM]` for a size of an input.
    Variable(String),
    Call(Function, Vec<Expression>),
}

pub(super) type Bindings = HashMap<String, i64>;

impl Expression {
    /// `None` if `text` is anything but arithmetic on sizes.
    pub fn parse(text: &str) -> Option<Expression> {
        let mut parser = Parser { rest: text, depth: 0 };
        parser.binary(0).filter(|_| parser.rest.trim().is_empty())
    }

    /// `None` if a variable has no value, or the arithmetic fails.
    pub fn evaluate(&self, bindings: &Bindings) -> Option<Scalar> {
        match self {
            Expression::Number(number) => Some(*number),
            Expression::Variable(name) => bindings.get(name).copied().map(Scalar::Int),
            Expression::Call(function, operands) => {
                let values = operands.iter().map(|operand| operand.evaluate(bindings));
                function.apply(&values.collect::<Option<Vec<_>>>()?).ok()
            }
        }
    }

    fn height(&self) -> usize {
        let Expression::Call(_, operands) = self else { return 0 };
        1 + operands.iter().map(Expression::height).max().unwrap_or(0)
    }

    pub fn variables(&self) -> Vec<&str> {
        match self {
            Expression::Number(_) => Vec::new(),
            Expression::Variable(name) => vec![name],
            Expression::Call(_, operands) => operands.iter().flat_map(Expression::variables).collect(),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, operands) = match self {
            Expression::Number(number) => return write!(f, "{number}"),
            Expression::Variable(name) => return f.write_str(name),
            Expression::Call(function, operands) => (*function, operands.iter()),
        };
        let mut operators = LEVELS.iter().copied().flatten();
        let Some((sign, _)) = operators.find(|(_, name)| Function::named(name) == Some(function)) else {
            let operands: Vec<String> = operands.map(Expression::to_string).collect();
            return write!(f, "{}({})", format!("{function:?}").to_lowercase(), operands.join(", "));
        };
        let bracketed = |operand: &Expression| match operand {
            Expression::Call(..) => format!("({operand})"),
            _ => operand.to_string(),
        };
        let joined = operands.map(bracketed).collect::<Vec<_>>().join(&format!(" {} ", sign.trim()));
        f.write_str(&joined.replace(" + -", " - "))
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let (taken, rest) = rest.split_at(rest.find(|letter| !is_part(letter)).unwrap_or(rest.len()));
        self.rest = rest;
        taken
    }

    /// A name with its dots, or a number.
    fn word(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_alphanumeric() || "_.".contains(letter))
    }

    fn string(&mut self) -> Option<&'a str> {
        self.expect("'")?;
        let text = self.take_while(|letter| letter != '\'');
        self.expect("'").map(|()| text)
    }

    fn binary(&mut self, level: usize) -> Option<Expression> {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some((_, name)) = operators.iter().find(|(sign, _)| self.eat(sign)) {
            left = call(name, vec![left, self.binary(level + 1)?])?;
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Expression> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let parsed = if self.eat("not ") {
            call("not", vec![self.binary(2)?])
        } else if self.eat("-") {
            call("neg", vec![self.unary()?])
        } else {
            let base = self.atom()?;
            if self.eat("**") { call("pow", vec![base, self.unary()?]) } else { Some(base) }
        };
        self.depth -= 1;
        parsed
    }

    fn atom(&mut self) -> Option<Expression> {
        if self.eat("(") {
            return self.binary(0).filter(|_| self.eat(")"));
        }
        let word = self.word();
        match word {
            "" => None,
            "True" | "False" => Some(Expression::Number(Scalar::Bool(word == "True"))),
            "L" => self.input(),
            "Symbol" => {
                self.expect("(")?;
                let name = self.string()?;
                self.take_while(|letter| letter != ')');
                self.expect(")").map(|()| Expression::Variable(name.to_owned()))
            }
            _ if word.starts_with(|letter: char| letter.is_ascii_digit()) => {
                let number = word.parse().map(Scalar::Int).or_else(|_| word.parse().map(Scalar::Float));
                number.ok().map(Expression::Number)
            }
            _ if self.eat("(") => {
                let mut operands = vec![self.binary(0)?];
                while self.eat(",") {
                    operands.push(self.binary(0)?);
                }
                self.expect(")").and_then(|()| call(word, operands))
            }
            _ => Some(Expression::Variable(word.to_owned())),
        }
    }

    /// What follows `L`. The graph's name for `L['pair'][0]` is `pair_0`.
    fn input(&mut self) -> Option<Expression> {
        let mut keys = Vec::new();
        while !self.rest.starts_with(".size()") {
            if self.eat("[") {
                keys.push(self.string().unwrap_or_else(|| self.word()));
                self.expect("]")?;
            } else if self.eat(".") {
                keys.push(self.take_while(|letter| letter.is_alphanumeric() || letter == '_'));
            } else {
                break;
            }
        }
        let mut name = keys.join("_").to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "_");
        if self.eat(".size()[") {
            name = size_name(&name, self.word().parse().ok()?);
            self.expect("]")?;
        }
        Some(Expression::Variable(name))
    }
}

/// The variable for dimension `dim` of the input `name`.
pub(super) fn size_name(name: &str, dim: usize) -> String {
    format!("{name}.shape[{dim}]")
}

/// A call of the function `name`, done now if its operands are numbers.
fn call(name: &str, operands: Vec<Expression>) -> Option<Expression> {
    let call = match (Function::named(name)?, &operands[..]) {
        // SymPy has no subtraction. Written its way, `s0 - 1` in a range prints as it does in a size.
        (Function::Sub, [a, b]) => return call("add", vec![a.clone(), call("neg", vec![b.clone()])?]),
        (function, _) => Expression::Call(function, operands),
    };
    (call.height() <= MAX_DEPTH).then(|| call.evaluate(&Bindings::new()).map_or(call, Expression::Number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_have_the_values_that_python_gives() {
        use Scalar::{Bool, Float, Int};
        let bindings = Bindings::from([("s0".into(), 7), ("pair_0.shape[1]".into(), 4)]);
        #[rustfmt::skip]
        let cases = [
            ("Add(Mul(Integer(2), Symbol('s0', positive=True)), Integer(-1))", Some(Int(13))),
            ("FloorDiv(Symbol('s0'), Integer(2))", Some(Int(3))),
            ("1 + 2*s0 - 3", Some(Int(12))),
            ("-s0 // 2", Some(Int(-4))),
            ("-s0 % 3", Some(Int(2))),
            ("s0 % -3", Some(Int(-2))),
            ("-7.5 // 2", Some(Float(-4.0))),
            ("-7.5 % 2", Some(Float(0.5))),
            ("s0 / 2", Some(Float(3.5))),
            ("-s0**2 * 2", Some(Int(-98))),
            ("2**-1", Some(Float(0.5))),
            ("round(2.5) + math.ceil(s0 / 2) + math.trunc(-1.5)", Some(Int(5))),
            ("torch.sym_max(1, s0, 3) + lshift(1, 3) + rshift(-s0, 1)", Some(Int(11))),
            ("torch.sym_ite(s0 > 7, 1, 2.0)", Some(Float(2.0))),
            ("L['Pair'][0].size()[1] <= 4 and not s0 == 7", Some(Bool(false))),
            ("s0 != 7 or s0 >= 7", Some(Bool(true))),
            ("s0 // 0", None),
            ("s0 ** 30", None),
            ("s1", None),
            ("L['x'].stride()[0]", None),
            ("(s0", None),
        ];
        for (text, want) in cases {
            assert_eq!(Expression::parse(text).and_then(|parsed| parsed.evaluate(&bindings)), want, "{text}");
        }
    }

    #[test]
    fn a_size_and_the_subject_of_its_range_print_alike() {
        let cases = [
            ("Add(Mul(Integer(2), Symbol('s0')), Integer(-1))", "2*s0 - 1", "(2 * s0) - 1"),
            ("FloorDiv(Symbol('s0'), Integer(2))", "(s0//2)", "s0 // 2"),
        ];
        for (size, subject, want) in cases {
            assert_eq!([size, subject].map(|text| Expression::parse(text).unwrap().to_string()), [want; 2]);
        }
    }

    #[test]
    fn deep_expressions_are_not_parsed() {
        for piece in ["(", "-", "s0+", "s0**", "not ", "Max("] {
            assert_eq!(Expression::parse(&(piece.repeat(100_000) + "s0")), None, "{piece}");
        }
    }
}

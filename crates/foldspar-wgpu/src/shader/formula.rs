//! Turns elementwise programs into one WGSL function.

use std::hash::{Hash, Hasher};

use foldspar_core::Scalar;
use foldspar_core::op::{Binary, Program, Step, Value};
use smallvec::SmallVec;

use super::number::wrapped;
use super::{Number, Part, Shader, words_of};

macro_rules! names {
    ($prefix:literal) => { names!($prefix: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23) };
    ($prefix:literal: $($at:literal)*) => { &[$(concat!($prefix, $at)),*] };
}

/// The names of a formula's operands, as `formula.wgsl` has them.
pub const INPUTS: &[&str] = names!("in");
pub const OUTPUTS: &[&str] = names!("out");
pub const SCALARS: &[&str] = names!("scalar");

/// What fills an operand slot of a stage's program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    /// The result of the stage before. For the first, it is what the kernel has computed.
    Previous,
    Input(u8),
    Scalar(u8),
}

#[derive(Clone, PartialEq)]
pub struct Stage {
    pub program: &'static Program,
    pub slots: SmallVec<[Slot; 8]>,
}

impl Stage {
    /// Whether `value` is a plain number, and not an element of a tensor.
    fn is_number(&self, value: Value) -> bool {
        match self.program.steps()[usize::from(value)] {
            Step::Operand(slot) => matches!(self.slots[usize::from(slot)], Slot::Scalar(_)),
            step => matches!(step, Step::Constant(_)),
        }
    }
}

impl Eq for Stage {}

impl Hash for Stage {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.program), &self.slots).hash(state);
    }
}

/// `fn formula(given, inputs..)`, which runs the stages of `shader` and returns the results of the last.
pub fn function(shader: &Shader, number: Number) -> String {
    let stages =
        shader.parts.iter().filter_map(|part| if let Part::Stage(stage) = part { Some(stage) } else { None });
    let (mut body, mut results, mut inputs) = (String::new(), vec!["given".to_owned()], 0);
    for (at, stage) in stages.enumerate() {
        let name = |value| format!("v{at}_{value}");
        for (value, step) in (0..).zip(stage.program.steps()) {
            let call = |op: String, arguments: String| {
                wrapped(&format!("op_{}({arguments})", op.to_lowercase()), shader.dtype)
            };
            let expression = match *step {
                Step::Operand(slot) => match stage.slots[usize::from(slot)] {
                    Slot::Previous => results[0].clone(),
                    Slot::Scalar(scalar) => format!("{}()", SCALARS[usize::from(scalar)]),
                    Slot::Input(input) => {
                        inputs = inputs.max(input + 1);
                        format!("value{input}")
                    }
                },
                Step::Constant(constant) => literal(constant, shader, number),
                Step::Unary(op, a) => call(format!("{op:?}"), name(a)),
                Step::Binary(Binary::Pow, a, b) if stage.is_number(b) => {
                    call("pow_by_number".into(), format!("{}, {}", name(a), name(b)))
                }
                Step::Binary(op, a, b) => call(format!("{op:?}"), format!("{}, {}", name(a), name(b))),
                Step::Select(test, a, b) => format!("op_select({}, {}, {})", name(test), name(a), name(b)),
            };
            body += &format!("    let {} = {expression};\n", name(value));
        }
        results = stage.program.results().iter().copied().map(name).collect();
    }
    let parameters: String = (0..inputs).map(|input| format!(", value{input}: T")).collect();
    let (count, results) = (results.len(), results.join(", "));
    format!(
        "fn formula(given: T{parameters}) -> array<T, {count}> {{\n{body}    return array<T, {count}>({results});\n}}\n"
    )
}

/// It is written as bits, since WGSL has no literal for NaN or infinity. A parameter hides it from the compiler, which
/// would take `x * 0` for 0 even if `x` is infinite.
fn literal(constant: f64, shader: &Shader, number: Number) -> String {
    let words: Vec<String> = words_of(Scalar::Float(constant), shader.dtype)
        .iter()
        .map(|word| format!("{word}u | p.zero"))
        .collect();
    number.with_bits(&if let [word] = &words[..] {
        word.clone()
    } else {
        format!("vec{}({})", words.len(), words.join(", "))
    })
}

use foldspar_core::op::{Binary, Map, Op, Program, Step, Unary};
use foldspar_core::{DType, ErrorKind, Kind, Scalar, Shape};

use super::support::*;
use crate::tile::lane_type;

/// A program of one step on its operands.
pub(super) fn single(step: Step, operands: u8, dtype: DType) -> Op {
    let steps = (0..operands).map(Step::Operand).chain([step]).collect();
    let program = Box::leak(Box::new(Program::new(steps, vec![operands.into()])));
    Op::Map(Map { program, compute: dtype, output: dtype, scalars: Default::default() })
}

fn random_program(random: &mut Random, kind: Kind) -> &'static Program {
    use Binary::*;
    let mut steps: Vec<_> = (0..=random.below(4) as u8).map(Step::Operand).collect();
    for _ in 0..random.pick(&[0, 1, 1, 1, 2, 4, 8, 14, 40]) {
        let [a, b, c] = [(); 3].map(|()| random.below(steps.len()) as u16);
        let op = random.pick(&[Add, Add, Sub, Sub, Mul, Max, Min, Eq, Ne, Lt, Le]);
        steps.push(match random.below(8) {
            0 => Step::Constant(random.small()),
            1 if kind != Kind::Bool => Step::Unary(Unary::Neg, a),
            3.. if op.takes(kind) => Step::Binary(op, a, b),
            _ => Step::Select(a, b, c),
        });
    }
    let mut results = vec![steps.len() as u16 - 1];
    results.extend((0..random.pick(&[0, 0, 1, 3])).map(|_| random.below(steps.len()) as u16));
    Box::leak(Box::new(Program::new(steps, results)))
}

/// The value of every step, for one element.
fn evaluate(program: &Program, lane: DType, operand: impl Fn(usize) -> Scalar) -> Vec<Scalar> {
    let mut values: Vec<Scalar> = Vec::new();
    for &step in program.steps() {
        let get = |value: u16| values[usize::from(value)];
        let value = match step {
            Step::Operand(slot) => operand(slot.into()),
            Step::Constant(number) => number.into(),
            Step::Unary(_, a) => apply(Binary::Sub, Scalar::Int(0), get(a)),
            Step::Binary(op, a, b) => apply(op, get(a), get(b)),
            Step::Select(test, a, b) => get(if get(test).to() { a } else { b }),
        };
        values.push(value.rounded_to(lane));
    }
    values
}

/// A shape that broadcasts to `shape`.
fn narrowed(random: &mut Random, shape: &Shape) -> Shape {
    if !random.one_in(3) {
        return shape.clone();
    }
    shape[random.below(shape.len() + 1)..]
        .iter()
        .map(|&size| if random.one_in(3) { 1 } else { size })
        .collect()
}

#[test]
fn programs_match_a_plain_interpreter_on_any_layout_and_in_place() {
    for_seeds(300, |random, case| {
        let (shape, compute) = (random.shape(0), random.dtype(|_| true));
        let program = random_program(random, Kind::of(compute));
        let dtype = |random: &mut Random| if random.one_in(4) { random.pick(DType::ALL) } else { compute };
        let (mut scalars, mut inputs) = (smallvec::SmallVec::new(), Vec::new());
        let mut operands: Vec<Vec<Scalar>> = Vec::new();
        for slot in 0..program.operands() as u8 {
            if random.one_in(5) {
                let number = Scalar::Float(random.small());
                scalars.push((slot, number));
                operands.push(vec![number; shape.numel()]);
            } else {
                let (sizes, dtype) = (narrowed(random, &shape), dtype(random));
                let input = random.tensor(&sizes, dtype);
                operands.push(input.expanded(&shape));
                inputs.push(input);
            }
        }
        let fresh = |_| {
            let dtype = dtype(random);
            random.unset(&shape, dtype, false)
        };
        let fresh: Vec<_> = program.results().iter().map(fresh).collect();
        let mut writable =
            inputs.iter().filter(|input| input.layout.shape == shape && !input.layout.may_overlap());
        let outputs: Vec<_> = fresh
            .iter()
            .map(|output| if random.one_in(2) { writable.next().unwrap_or(output) } else { output })
            .collect();

        let op = Op::Map(Map { program, compute, output: outputs[0].dtype, scalars });
        run_into(&op, &inputs.iter().collect::<Vec<_>>(), &outputs).unwrap();
        let want: Vec<_> = (0..shape.numel())
            .map(|at| evaluate(program, lane_type(compute), |slot| operands[slot][at]))
            .collect();
        for (output, &result) in outputs.iter().zip(program.results()) {
            let want: Vec<_> = want.iter().map(|values| values[usize::from(result)]).collect();
            output.assert_is(&want, &format!("{case}, {shape}, {op:?}"));
        }
    });
}

#[test]
fn an_integer_division_by_zero_is_an_error_at_any_size() {
    for op in [Binary::Div, Binary::FloorDiv, Binary::Remainder, Binary::Fmod] {
        for len in [1, 100, 100_000] {
            let mut divisors = vec![1; len];
            divisors[len - 1] = 0;
            let divisors = Tensor::of(&divisors, DType::I32);
            let error = run(&single(Step::Binary(op, 0, 0), 1, DType::I32), &[&divisors]).err();
            assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Value), "{op:?} of {len}");
        }
    }
}

//! A random program, and the ways to run it.

use std::fmt;

use fastrand::Rng;
use foldspar::ErrorKind;
use foldspar::fold::{Arg, Fold};
use foldspar::prelude::*;

use super::steps::{Dialect, Operation};

/// The rows of each example that Fold is given.
const EXAMPLES: [usize; 4] = [1, 2, 1, 3];
const ROWS: usize = 7;

/// Bounds that keep a program quick, and its whole numbers exact in f32.
const MOST_ELEMENTS: usize = 10_000;
const LARGEST: f64 = 200.0;

pub struct Step {
    pub operation: Operation,
    /// The places of `x` and `y` among the values. Nothing reads `x` after a write, so that can be in place.
    operands: [usize; 2],
    shape: Vec<usize>,
}

pub struct Program {
    seed: u64,
    pub dialect: Dialect,
    /// The memory of the three inputs, of which [`Program::views`] makes them, and the weight. They are f64.
    pub leaves: [Tensor; 4],
    pub steps: Vec<Step>,
    outputs: [usize; 3],
}

impl Program {
    pub fn random(seed: u64) -> Result<Program> {
        let random = &mut Rng::with_seed(seed);
        let dialect = Dialect { is_exact: random.u8(..3) > 0, is_by_rows: random.bool() };
        let [n, m] = [(); 2].map(|()| [1, 2, 3, 4, 6, 9, 18][random.usize(..7)]);
        let leaves = [&[ROWS, n, m][..], &[m, ROWS, n + 1], &[ROWS, 1, 2 * m], &[m, m]].map(|shape| {
            let number =
                |_| if dialect.is_exact { random.i8(-2..=2).into() } else { 2.0 * random.f64() - 1.0 };
            Tensor::from_vec(shape, (0..shape.iter().product()).map(number).collect::<Vec<f64>>()).unwrap()
        });
        let mut program = Program { seed, dialect, leaves, steps: Vec::new(), outputs: [0; 3] };
        let mut values = Program::views(&program.leaves)?.to_vec();
        let (mut live, length) = (vec![0, 1, 2], random.usize(1..24));
        while program.steps.len() < length {
            let Some((step, value)) = program.try_step(random, &values, &live)? else { continue };
            live.retain(|&at| !step.operation.writes || at != step.operands[0]);
            live.push(values.len());
            values.push(value);
            program.steps.push(step);
        }
        program.outputs = [live.len() - 1, live.len() - 2, random.usize(..live.len())].map(|at| live[at]);
        Ok(program)
    }

    /// Draws an operation on a recent value, and looks for a second operand that fits.
    fn try_step(
        &self,
        random: &mut Rng,
        values: &[Tensor],
        live: &[usize],
    ) -> Result<Option<(Step, Tensor)>> {
        let reach = [2, 4, live.len()][random.usize(..3)].min(live.len());
        let x = live[live.len() - 1 - random.usize(..reach)];
        let (operation, mut others) = (self.dialect.draw(random, values[x].shape()), live.to_vec());
        random.shuffle(&mut others);
        // Broadcasting and products would mix the rows of operands with few dimensions, or different numbers.
        let is_apart = |value: &Tensor| value.dim() >= 3 && value.dim() == values[x].dim();
        others.retain(|&y| !self.dialect.is_by_rows || is_apart(&values[y]));
        for y in others {
            let value = match (operation.function)(values[x].clone(), &values[y], &self.leaves[3]) {
                Ok(value) => value,
                Err(error)
                    if matches!(error.kind(), ErrorKind::Shape | ErrorKind::Index | ErrorKind::Value) =>
                {
                    continue;
                }
                Err(error) => panic!("{} fails after this program: {error}\n{self}", operation.code),
            };
            let is_modest = value.dim() <= 5 && value.numel() <= MOST_ELEMENTS;
            if is_modest && value.abs().le(LARGEST).all().item()? {
                return Ok(Some((
                    Step { operation, operands: [x, y], shape: value.shape().to_vec() },
                    value,
                )));
            }
        }
        Ok(None)
    }

    /// The inputs: one contiguous, one permuted with an offset, and one with gaps that broadcasts.
    pub fn views([a, b, c, _]: &[Tensor; 4]) -> Result<[Tensor; 3]> {
        Ok([a.clone(), b.index((.., .., 1..)).permute([1, 2, 0])?, c.index((.., .., Stepped(.., 2)))?])
    }

    /// Runs the steps in order, and keeps what `settle` makes of each result.
    pub fn run(
        &self,
        inputs: [&Tensor; 3],
        weight: &Tensor,
        settle: fn(Tensor) -> Result<Tensor>,
    ) -> Result<[Tensor; 3]> {
        let mut values: Vec<_> =
            inputs.iter().map(|&x| settle(x.clone()).map(Some)).collect::<Result<_>>()?;
        for Step { operation, operands: [x, y], .. } in &self.steps {
            let y = values[*y].clone().unwrap();
            let x = if operation.writes { values[*x].take() } else { values[*x].clone() };
            values.push(Some(settle((operation.function)(x.unwrap(), &y, weight)?)?));
        }
        Ok(self.outputs.map(|at| values[at].clone().unwrap()))
    }

    /// Gives Fold each step of each example, with the examples in another order at each step.
    pub fn fold(&self, inputs: [&Tensor; 3], weight: &Tensor) -> Result<[Tensor; 3]> {
        let (mut fold, mut random) = (Fold::new(), Rng::with_seed(self.seed));
        let mut values = Vec::new();
        for input in inputs {
            let keep = fold.op("keep", |[x]| Ok(x.clone()));
            let nodes =
                input.split_with_sizes(&EXAMPLES, 0)?.into_iter().map(|rows| fold.add(keep, [rows.into()]));
            values.push(nodes.collect::<Result<Vec<_>>>()?.concat());
        }
        for Step { operation, operands, .. } in &self.steps {
            let op = fold.op(operation.code, |[x, y]| (operation.function)(x.clone(), y, weight));
            let (mut order, mut nodes) = (Vec::from_iter(0..EXAMPLES.len()), values[0].clone());
            random.shuffle(&mut order);
            for example in order {
                [nodes[example]] = fold.add(op, operands.map(|at| Arg::from(values[at][example])))?;
            }
            values.push(nodes);
        }
        let [a, b, c] = self.outputs.map(|at| fold.run(&values[at]));
        Ok([a?, b?, c?])
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "seed {}, {:?}, v0 is {}", self.seed, self.dialect, self.leaves[0].shape())?;
        for (at, Step { operation, operands: [x, y], shape }) in (3..).zip(&self.steps) {
            let Operation { code, settings, .. } = operation;
            writeln!(f, "v{at} {shape:?} = {code}    // x = v{x}, y = v{y}, {settings}")?;
        }
        write!(f, "the outputs are the values {:?}", self.outputs)
    }
}

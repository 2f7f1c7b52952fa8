//! Attention and its gradient: batched products with the scale and the masks in their epilogue, around a softmax.
//!
//! Every operand is seen as `[batch, groups, heads of a group, rows, columns]`.

use foldspar_core::DType::F32;
use foldspar_core::op::{Attention, Reduction};
use foldspar_core::{Axes, Shape, formula};

use super::formula::{Arg, Formula};
use super::product::matmul;
use super::softmax::{self, Kind};
use super::{map, totals};
use crate::array::Array;
use crate::job::{Job, Outcome};

/// A problem with more scores than this is taken in parts, so that memory does not grow with their square.
const MOST_SCORES: usize = 32 << 20;

const QUERIES: usize = 3;

#[derive(Clone)]
struct Problem {
    op: Attention,
    keys: Array,
    values: Array,
    /// Those that have a row for each query. `ahead` is how far each key comes after the query.
    queries: Array,
    ahead: Array,
    mask: Option<Array>,
    dropout: Option<Array>,
}

impl Problem {
    fn new(op: Attention, inputs: &[Array]) -> Problem {
        let groups = inputs[1].shape()[1];
        let queries = by_groups(&inputs[0], groups);
        let shared = |array: &Array| {
            let array = by_groups(array, groups);
            array.expand(&array.shape().with(2, queries.shape()[2]))
        };
        let (keys, values) = (shared(&inputs[1]), shared(&inputs[2]));
        let ahead = Array::positions(
            queries.shape().with(4, keys.shape()[3]),
            [0, 0, 0, -1, 1].into_iter().collect(),
        );
        let [mask, dropout] =
            op.optional(&inputs.iter().collect::<Vec<_>>()).map(|array| Some(by_groups(array?, groups)));
        Problem { op, keys, values, queries, ahead, mask, dropout }
    }

    fn scores(&self) -> &Shape {
        self.ahead.shape()
    }

    /// Calls `work` on parts that are small enough, with those parts of `others`, cutting the first `axes` only.
    fn in_parts(
        &self,
        axes: usize,
        others: &[Array],
        work: &dyn Fn(&Problem, &[Array]) -> Outcome,
    ) -> Outcome {
        let Some(axis) =
            (0..axes).find(|&axis| self.scores()[axis] > 1 && self.scores().numel() > MOST_SCORES)
        else {
            return work(self, others);
        };
        let size = self.scores()[axis];
        [(0, size / 2), (size / 2, size - size / 2)].into_iter().try_for_each(|(start, count)| {
            let cut = |array: &Array| array.narrow(axis, start, count);
            let mut part = self.clone();
            let shared = [&mut part.keys, &mut part.values].into_iter().filter(|_| axis != QUERIES);
            let own = [&mut part.queries, &mut part.ahead]
                .into_iter()
                .chain(&mut part.mask)
                .chain(&mut part.dropout);
            shared.chain(own).for_each(|array| *array = cut(array));
            part.in_parts(axes, &others.iter().map(cut).collect::<Vec<_>>(), work)
        })
    }

    fn scaled(&self) -> Formula {
        Formula::new(F32).then(formula!(|x, scale| x * scale), &[Arg::Previous, self.op.scale.into()])
    }

    /// The softmax of the scores, before dropout.
    fn weights(&self, job: &Job) -> Outcome<Array> {
        let mut epilogue = self.scaled();
        if let Some(mask) = &self.mask {
            let filling = formula!(|score, mask| mask.select(f64::NEG_INFINITY, score));
            let program =
                if self.op.is_mask_filling { filling } else { formula!(|score, mask| score + mask) };
            epilogue = epilogue.then(program, &[Arg::Previous, mask.into()]);
        }
        if self.op.is_causal {
            let program = formula!(|score, ahead| ahead.gt(0.0).select(f64::NEG_INFINITY, score));
            epilogue = epilogue.then(program, &[Arg::Previous, (&self.ahead).into()]);
        }
        let scores = job.temporary(self.scores(), F32)?;
        matmul(job, &self.queries, &self.keys.transposed(), epilogue, &scores)?;
        let kind = if self.op.is_nan_if_blind { Kind::Plain } else { Kind::Attention };
        softmax::forward(job, 4, kind, &scores, &scores).map(|()| scores)
    }

    /// Applies any dropout to `array`, in place.
    fn drop_from(&self, job: &Job, array: &Array) -> Outcome {
        let Some(factors) = &self.dropout else { return Ok(()) };
        map::apply(
            job,
            F32,
            formula!(|x, factor| x * factor),
            &[array.into(), factors.into()],
            std::slice::from_ref(array),
        )
    }
}

fn by_groups(array: &Array, groups: usize) -> Array {
    array.unflatten(1, &[groups, array.shape()[1] / groups])
}

pub fn forward(job: &Job, op: Attention, inputs: &[Array], output: &Array) -> Outcome {
    Problem::new(op, inputs).in_parts(
        QUERIES + 1,
        &[by_groups(output, inputs[1].shape()[1])],
        &|part, outputs| {
            let weights = part.weights(job)?;
            part.drop_from(job, &weights)?;
            matmul(job, &weights, &part.values, Formula::new(F32), &outputs[0])
        },
    )
}

pub fn backward(job: &Job, op: Attention, inputs: &[Array], outputs: &[Array]) -> Outcome {
    let problem = Problem::new(op, inputs);
    let [grad, dq, dk, dv] = [&inputs[inputs.len() - 1], &outputs[0], &outputs[1], &outputs[2]]
        .map(|array| by_groups(array, inputs[1].shape()[1]));
    // Heads that share keys and values each have gradients for them, which are then added up.
    let is_shared = problem.scores()[2] > 1;
    let each = |total: &Array, like: &Array| {
        if is_shared { job.temporary(like.shape(), F32) } else { Ok(total.clone()) }
    };
    let others = [grad, dq, each(&dk, &problem.keys)?, each(&dv, &problem.values)?];
    problem.in_parts(QUERIES, &others, &|part, others| {
        let (grad, weights, slopes) = (&others[0], part.weights(job)?, job.temporary(part.scores(), F32)?);
        matmul(job, grad, &part.values.transposed(), Formula::new(F32), &slopes)?;
        part.drop_from(job, &slopes)?;
        softmax::backward(job, 4, false, &slopes, &weights, &slopes)?;
        part.drop_from(job, &weights)?;
        matmul(job, &slopes, &part.keys, part.scaled(), &others[1])?;
        matmul(job, &slopes.transposed(), &part.queries, part.scaled(), &others[2])?;
        matmul(job, &weights.transposed(), grad, Formula::new(F32), &others[3])
    })?;
    let mut sums = others[2..].iter().zip([dk, dv]).filter(|_| is_shared);
    sums.try_for_each(|(parts, total)| totals::reduce(job, Reduction::Sum, Axes::NONE.with(2), parts, &total))
}

//! Finds attention that is written out, as `softmax(q @ kᵀ * scale + mask) @ v`, and makes it one kernel.

use foldspar_core::op::{Attention, Binary, Map, Op, Reduction, Step};

use super::{Operand, operands};
use crate::compile::graph::{Buffer, Graph, Node, Value};
use crate::ops::identity;
use crate::{DType, Shape, Tensor};

pub(super) fn fuse(graph: &mut Graph<'_>) {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::Softmax { .. })) {
        return;
    }
    let mut writers = vec![None; graph.buffers.len()];
    graph.nodes.iter().enumerate().for_each(|(at, node)| writers[node.outputs[0].buffer] = Some(at));
    let search = Search { graph, writers, readers: graph.readers() };
    let found: Vec<_> = graph.nodes.iter().map(|node| search.attention(node)).collect();
    for (node, found) in std::mem::take(&mut graph.nodes).into_iter().zip(found) {
        match found {
            Some(found) => found.add_to(graph, &node.outputs[0]),
            None => graph.nodes.push(node),
        }
    }
    graph.prune();
}

enum Mask {
    Added(Value),
    /// True where the score becomes minus infinity.
    Hiding(Value),
}

struct Found {
    op: Attention,
    /// `q`, `k` and `v`.
    factors: [Value; 3],
    /// It has the four dimensions of the scores.
    mask: Option<Mask>,
}

impl Found {
    fn add_to(self, graph: &mut Graph<'_>, result: &Value) {
        let shape = self.factors[0].layout.shape.with(3, self.factors[2].layout.shape[3]);
        let mask = self.mask.map(|mask| match mask {
            Mask::Added(terms) => terms,
            Mask::Hiding(hides) => as_floats(graph, hides),
        });
        let inputs = self.factors.into_iter().chain(mask).collect();
        let output = graph.add_node("scaled_dot_product_attention", Op::Attention(self.op), inputs);
        let layout = result.layout.reshape(&shape).expect("a product has no gaps");
        graph.nodes.push(Node::copy(output, Value { layout, ..*result }));
    }
}

/// `hides` in f32, computed once along dimensions that repeat.
fn as_floats(graph: &mut Graph<'_>, hides: Value) -> Value {
    let repeated = (0..4).filter(|&axis| hides.layout.strides[axis] == 0);
    let layout = repeated.fold(hides.layout.clone(), |layout, axis| layout.slice(axis, 0, 1, 1));
    let map =
        Map { program: identity(), compute: DType::F32, output: DType::F32, scalars: Default::default() };
    let terms = graph.add_node("masked_fill", Op::Map(map), vec![Value { layout, ..hides }]);
    Value { layout: terms.layout.expand(&hides.layout.shape).expect("only sizes of 1 differ"), ..terms }
}

/// A map of one step.
enum Simple {
    Binary(Binary, [Operand; 2]),
    Select([Operand; 3]),
}

impl Simple {
    fn of(node: &Node) -> Option<Simple> {
        let Op::Map(map) = &node.op else { return None };
        let (&[result], steps) = (map.program.results(), map.program.steps()) else { return None };
        let leaf = |value: u16| match steps[usize::from(value)] {
            Step::Operand(slot) => Some(operands(map, &node.inputs).swap_remove(slot.into())),
            Step::Constant(number) => Some(Operand::Number(number.into())),
            _ => None,
        };
        let is_exact =
            [map.compute, map.output].iter().all(|dtype| matches!(dtype, DType::F32 | DType::Bool));
        match steps[usize::from(result)] {
            Step::Binary(op, a, b) if is_exact => Some(Simple::Binary(op, [leaf(a)?, leaf(b)?])),
            Step::Select(test, a, b) if is_exact => Some(Simple::Select([leaf(test)?, leaf(a)?, leaf(b)?])),
            _ => None,
        }
    }
}

struct Search<'a> {
    graph: &'a Graph<'a>,
    writers: Vec<Option<usize>>,
    readers: Vec<Vec<usize>>,
}

impl Search<'_> {
    /// The attention that ends in `node`.
    fn attention(&self, node: &Node) -> Option<Found> {
        let (Op::Matmul, [weights, v]) = (&node.op, &node.inputs[..]) else { return None };
        let (queries, keys) = last_two(&weights.layout.shape)?;
        let (softmax, is_guarded) = self.softmax(weights)?;
        let (scores, mask) = self.masked(&softmax.inputs[0])?;
        let (mut product, mut scale) = (scores, 1.0);
        while let Some((unscaled, factor)) = self.scaled(product) {
            (product, scale) = (self.source(&unscaled)?, scale * factor);
        }
        let (Op::Matmul, [q, k]) = (&product.op, &product.inputs[..]) else { return None };
        let shape = mask.as_ref().map_or(&softmax.outputs[0].layout.shape, |(shape, _)| shape);
        let is_alike = |shape: &Shape| last_two(shape) == Some((queries, keys));
        if ![shape, &softmax.outputs[0].layout.shape, &product.outputs[0].layout.shape]
            .into_iter()
            .all(is_alike)
            || [q, k, v].iter().any(|factor| factor.dtype != DType::F32 || factor.bytes() == 0)
        {
            return None;
        }
        let heads = shape.len().checked_sub(3).map_or(1, |axis| shape[axis]);
        let batch = shape.numel() / (heads * queries * keys);
        let stacked = |value: &Value| {
            let (rows, columns) = last_two(&value.layout.shape)?;
            Some(Value { layout: value.layout.reshape(&[batch, heads, rows, columns].into())?, ..*value })
        };
        let mask = match &mask {
            Some((_, Mask::Added(terms))) => Some(Mask::Added(stacked(terms)?)),
            Some((_, Mask::Hiding(hides))) => Some(Mask::Hiding(stacked(hides)?)),
            None => None,
        };
        let [q, k] = [stacked(q)?, stacked(k)?].map(|factor| self.origin(factor, &mut scale));
        let k = Value { layout: k.layout.permute(&[0, 1, 3, 2]), ..k };
        let has_mask = mask.is_some();
        let op = Attention {
            scale,
            is_causal: false,
            has_mask,
            has_dropout: false,
            is_nan_if_blind: !is_guarded,
            is_mask_filling: matches!(mask, Some(Mask::Hiding(_))),
        };
        Some(Found { op, factors: [q, k, stacked(v)?], mask })
    }

    /// The node, past any copies, whose row-major output `value` reads whole and in order.
    fn source(&self, value: &Value) -> Option<&Node> {
        let node = &self.graph.nodes[self.writers[value.buffer]?];
        let output = &node.outputs[0];
        let is_whole =
            [value, output].iter().all(|each| each.layout.is_contiguous()) && value.bytes() == output.bytes();
        match node.copied() {
            _ if !is_whole => None,
            Some(from) => self.source(&from),
            None => Some(node),
        }
    }

    /// The softmax that gives only `weights`, and whether those are zeros for a query that sees no key.
    fn softmax(&self, weights: &Value) -> Option<(&Node, bool)> {
        let only_for = |value: &Value| {
            let is_read_once = |value: &Value| self.readers[value.buffer].len() == 1;
            self.source(value).filter(|node| is_read_once(value) && is_read_once(&node.outputs[0]))
        };
        let last = only_for(weights)?;
        let (softmax, guard) = match Simple::of(last) {
            Some(Simple::Select([Operand::Tensor(test), zero, Operand::Tensor(plain)]))
                if self.is(&zero, 0.0) =>
            {
                let shape = &last.outputs[0].layout.shape;
                let is_per_query = test.layout.shape == shape.with(shape.len().checked_sub(1)?, 1)
                    && plain.layout.shape == *shape;
                (only_for(&plain).filter(|_| is_per_query)?, Some(test))
            }
            _ => (last, None),
        };
        let Op::Softmax { axis, log: false } = softmax.op else { return None };
        let scores = &softmax.inputs[0];
        let is_right = axis + 1 == scores.layout.rank()
            && guard.iter().all(|test| self.blind_of(test).as_ref() == Some(scores));
        is_right.then_some((softmax, guard.is_some()))
    }

    /// The scores for which `test` is `!any(!(scores == -inf))` along the keys, which is how PyTorch decomposes it.
    fn blind_of(&self, test: &Value) -> Option<Value> {
        let equal = |value: &Value, number: f64| match Simple::of(self.source(value)?)? {
            Simple::Binary(Binary::Eq, [Operand::Tensor(x), other]) if self.is(&other, number) => {
                (x.layout.shape == value.layout.shape).then_some(x)
            }
            _ => None,
        };
        let any = self.source(&equal(test, 0.0)?)?;
        let Op::Reduce { reduction: Reduction::Sum, axes, dtype: DType::Bool } = any.op else { return None };
        let seen = &any.inputs[0];
        equal(&equal(seen, 0.0)?, f64::NEG_INFINITY)
            .filter(|_| axes.iter().map(|axis| axis + 1).eq([seen.layout.rank()]))
    }

    /// The node that gives `scores` before any mask, and that mask with the shape that it is broadcast to.
    fn masked(&self, scores: &Value) -> Option<(&Node, Option<(Shape, Mask)>)> {
        let node = self.source(scores)?;
        let shape = &node.outputs[0].layout.shape;
        let expanded = |mask: Value| Some(Value { layout: mask.layout.expand(shape)?, ..mask });
        let (plain, mask) = match Simple::of(node) {
            Some(Simple::Binary(Binary::Add, [Operand::Tensor(plain), Operand::Tensor(terms)]))
                if terms.dtype == DType::F32 =>
            {
                (plain, Mask::Added(expanded(terms)?))
            }
            Some(Simple::Select([Operand::Tensor(hides), fill, Operand::Tensor(plain)]))
                if self.is(&fill, f64::NEG_INFINITY) =>
            {
                (plain, Mask::Hiding(expanded(hides)?))
            }
            _ => return Some((node, None)),
        };
        Some((self.source(&plain).filter(|_| plain.layout.shape == *shape)?, Some((shape.clone(), mask))))
    }

    /// The tensor and the finite, positive number of which `node` gives the product.
    fn scaled(&self, node: &Node) -> Option<(Value, f64)> {
        let (x, factor) = match Simple::of(node)? {
            Simple::Binary(Binary::Mul, [Operand::Tensor(x), Operand::Number(factor)]) => (x, factor.to()),
            Simple::Binary(Binary::Div, [Operand::Tensor(x), Operand::Number(divisor)]) => {
                (x, 1.0 / divisor.to::<f64>())
            }
            _ => return None,
        };
        let is_plain = x.dtype == DType::F32 && x.layout.shape == node.outputs[0].layout.shape;
        (is_plain && (1e-9..1e9).contains(&factor)).then_some((x, factor))
    }

    /// `factor` before any copies and multiplications, whose numbers go to `scale`.
    fn origin(&self, factor: Value, scale: &mut f64) -> Value {
        let earlier = || {
            let node = &self.graph.nodes[self.writers[factor.buffer]?];
            let (from, number) = node.copied().map(|from| (from, 1.0)).or_else(|| self.scaled(node))?;
            Some((factor.relocated(&node.outputs[0], &from)?, number))
        };
        let Some((earlier, number)) = earlier() else { return factor };
        *scale *= number;
        self.origin(earlier, scale)
    }

    /// Whether `operand` is `number` throughout, in every call.
    fn is(&self, operand: &Operand, number: f64) -> bool {
        match operand {
            Operand::Number(given) => given.to::<f64>() == number,
            Operand::Tensor(value) => {
                let Buffer::Constant(storage) = &self.graph.buffers[value.buffer] else { return false };
                let constant = Tensor::from_storage(storage.clone(), value.layout.clone(), value.dtype);
                !constant.is_exposed()
                    && constant.eq(number).and_then(|equal| equal.all()?.item()).unwrap_or(false)
            }
        }
    }
}

fn last_two(shape: &Shape) -> Option<(usize, usize)> {
    shape.last_chunk().map(|&[rows, columns]| (rows, columns))
}
